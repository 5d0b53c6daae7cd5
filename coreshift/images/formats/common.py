"""JPEG, PNG and the other everyday formats, by Pillow, and by imagecodecs where they hold more than 8 bits."""

import warnings
from dataclasses import replace
from importlib.util import find_spec
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from coreshift.images.formats.raster import (
    INSTALL_FORMATS,
    MAX_PIXELS,
    Raster,
    UnreadableImageError,
    check_frames,
    check_size,
    from_array,
    upright,
)

# Formats that run no other program. TGA has no signature, and so comes last.
FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "GIF", "JPEG2000", "PPM", "AVIF", "PCX", "QOI", "SGI", "SUN", "TGA")
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
PNG_DEPTH_OFFSET = 24


def read_common(file: BinaryIO, header: bytes) -> Raster | Image.Image:
    """An image of Pillow's is not decoded yet, and needs the file open until it is."""
    image = _open(file, header)
    check_size(*image.size)
    if image.format != "MPO":  # a camera's JPEG with a preview or a depth map behind it
        check_frames(getattr(image, "n_frames", 1))
    is_deep_png = image.format == "PNG" and header[PNG_DEPTH_OFFSET] == 16
    if not (is_deep_png or image.format == "JPEG2000"):
        return image
    import imagecodecs  # Pillow keeps only the high byte of deep colour, which turns 12-bit data black

    orientation = _orientation(image)
    file.seek(0)
    decode = imagecodecs.png_decode if is_deep_png else imagecodecs.jpeg2k_decode
    return upright(from_array(decode(file.read())), orientation)


def from_pillow(image: Image.Image) -> Raster:
    image.load()
    orientation = _orientation(image)
    if is_deep(image):
        values = np.asarray(image)
        if image.mode == "I" and image.format in ("PNG", "PPM"):  # Pillow widens their 16 bits to 32
            values = values.astype(np.uint16)
    else:
        mode = "RGBA" if image.has_transparency_data else "RGB"
        values = np.asarray(image if image.mode == mode else image.convert(mode))
    return upright(replace(from_array(values), encoding=encoding_of(image)), orientation)


def unless_plain(image: Image.Image) -> Raster | Image.Image:
    """Leave an upright, opaque 8-bit image with Pillow. To an array and back takes nearly as long as decoding."""
    image.load()
    is_opaque_8_bit = image.mode in ("RGB", "L") and not image.has_transparency_data
    return image if is_opaque_8_bit and all(image.size) and _orientation(image) == 1 else from_pillow(image)


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def encoding_of(image: Image.Image) -> str:
    return str(getattr(image, "quantization", ""))


def _open(file: BinaryIO, header: bytes) -> Image.Image:
    formats: tuple[str, ...] = FORMATS
    if header[4:8] == b"ftyp" and header[8:12] in HEIF_BRANDS and b"avif" not in header:
        if not find_spec("pillow_heif"):
            raise UnreadableImageError(f"HEIC needs a decoder. {INSTALL_FORMATS}")
        import pillow_heif

        pillow_heif.register_heif_opener()
        formats = ("HEIF",)
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            return Image.open(file, formats=formats)
    except UnidentifiedImageError:
        raise UnreadableImageError("not a JPEG, PNG, TIFF, DICOM or other image that coreshift reads") from None
    except Image.DecompressionBombError:
        raise UnreadableImageError(f"over the limit of {MAX_PIXELS:,} pixels") from None


def _orientation(image: Image.Image) -> int:
    return int(image.getexif().get(ExifTags.Base.Orientation, 1))
