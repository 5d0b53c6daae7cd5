"""Raw files to Zarr stores: readers, style shifts, splits, saliency and A-OOD crafting."""

import os

# Without this, importing albumentations asks PyPI for its latest version.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
