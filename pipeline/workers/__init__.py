"""Run a function of one image over many: cached, on threads, on processes or on a Dask cluster."""
