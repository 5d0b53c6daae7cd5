"""Find the image files under a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from coreshift.images.formats.dicom import HEADER_BYTES, is_dicom

# Formats that we cannot decode are listed too, so that such files are refused by name rather than passed over.
IMAGE_SUFFIXES = frozenset([
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".bmp", ".dib", ".gif", ".webp", ".tif", ".tiff", ".btf",
    ".dcm", ".dicom", ".ima", ".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx", ".pnm", ".pbm", ".pgm", ".ppm", ".pfm",
    ".pam", ".tga", ".pcx", ".qoi", ".sgi", ".ras", ".avif", ".heic", ".heif", ".hif", ".jxl", ".jxr", ".psd", ".exr",
    ".hdr", ".dds", ".fits", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".raw", ".svs", ".ndpi",
    ".czi", ".nd2", ".lif", ".lsm", ".nii", ".nii.gz", ".mha", ".nrrd",
])  # fmt: skip
# Formats whose first bytes no other kind of file has.
RECOGNISABLE = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "JPEG2000", "AVIF")
CLUTTER = frozenset({"__macosx", "thumbs.db", "dicomdir"})


def is_image(path: Path) -> bool:
    """Go by the extension where it names an image format, and by the content otherwise.

    What cannot be looked into, such as a dead link, counts as an image, so that the decoder names it with the cause.
    """
    if path.name.lower().endswith(tuple(IMAGE_SUFFIXES)) or not os.path.exists(path):  # noqa: PTH110
        return True
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            if not is_dicom(file.read(HEADER_BYTES)):
                Image.open(file, formats=RECOGNISABLE)
    except Image.DecompressionBombError, PermissionError:
        return True
    except OSError, ValueError:
        return False
    return True


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in CLUTTER


def find_images(root: Path, _ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield images in name order. Only names below `root` count as hidden, and links are followed.

    A folder that cannot be listed is yielded itself, for the decoder to refuse by name.
    """
    if root.resolve() in _ancestors:
        return
    try:
        with os.scandir(root) as listing:
            names = sorted(entry.name for entry in listing if not is_clutter(entry.name))
    except OSError:
        yield root
        return
    for path in (root / name for name in names):
        if os.path.isdir(path):  # noqa: PTH112 (unlike Path.is_dir, this never raises)
            yield from find_images(path, _ancestors | {root.resolve()})
        elif is_image(path):
            yield path
