"""Novelty detection from normal images that keeps working under style shift."""

from typing import TYPE_CHECKING

from coreshift.errors import CoreshiftError

if TYPE_CHECKING:
    from coreshift.api import Detector

__all__ = ["CoreshiftError", "Detector"]


def __getattr__(name: str) -> object:
    """Load `Detector` on first use, so that the command line starts at once."""
    if name != "Detector":
        raise AttributeError(f"module 'coreshift' has no attribute {name!r}")
    from coreshift.api import Detector

    return Detector
