"""What lies on disk: Zarr stores, manifests, tables, the cache, and the paths of a project."""
