"""Find the image files under a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

# Formats that we cannot decode are listed too, so that such files are reported rather than passed over.
IMAGE_SUFFIXES = frozenset([
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".dcm", ".dicom", ".gif", ".jp2",
    ".ppm", ".pgm", ".avif", ".heic", ".heif", ".jxl", ".dng", ".cr2", ".nef", ".arw",
])  # fmt: skip
CLUTTER = frozenset({"__macosx", "thumbs.db", "dicomdir"})


def is_dicom(header: bytes) -> bool:
    return header[128:132] == b"DICM"


def is_image(path: Path) -> bool:
    """Go by the extension where it names an image format, and by the content otherwise."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    try:
        with path.open("rb") as file:
            if not is_dicom(file.read(132)):
                Image.open(file, formats=("JPEG", "PNG", "BMP", "TIFF", "WEBP"))
    except (Image.DecompressionBombError, PermissionError):
        return True  # the decoder names the cause
    except (OSError, ValueError):
        return False
    return True


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in CLUTTER


def find_images(root: Path, _ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield images in name order. Only names below `root` count as hidden; links are followed."""
    if root.resolve() in _ancestors:
        return
    with os.scandir(root) as listing:
        entries = sorted((entry.name, entry.is_dir()) for entry in listing if not is_clutter(entry.name))
    for name, is_folder in entries:
        if is_folder:
            yield from find_images(root / name, _ancestors | {root.resolve()})
        elif is_image(root / name):
            yield root / name
