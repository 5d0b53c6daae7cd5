"""Zarr stores to fitted detectors, scores, metrics and the report."""
