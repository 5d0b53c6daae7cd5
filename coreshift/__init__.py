"""Novelty detection from normal images that keeps working under style shift."""

from importlib import import_module
from typing import TYPE_CHECKING

from coreshift.errors import CoreshiftError

if TYPE_CHECKING:
    from coreshift.app.api import Detector
    from coreshift.storage.dataset import StoreDataset

__all__ = ["CoreshiftError", "Detector", "StoreDataset"]
_MODULES = {"Detector": "coreshift.app.api", "StoreDataset": "coreshift.storage.dataset"}


def __getattr__(name: str) -> object:
    """Import on first use, so that the command line starts at once."""
    if name not in _MODULES:
        raise AttributeError(f"module 'coreshift' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
