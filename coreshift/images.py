"""The one decoder, for the pipeline and for prediction: any ordinary image to 8-bit RGB."""

import io
import math
import os
import warnings
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from coreshift.config.images import Preprocessing
from coreshift.errors import CoreshiftError
from coreshift.files import is_dicom

ImageLike: TypeAlias = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]

MAX_PIXELS = 80_000_000


class UnreadableImageError(CoreshiftError):
    pass


def decode(source: ImageLike, preprocessing: Preprocessing) -> NDArray[np.uint8]:
    """Return the (size, size, 3) array that stores hold and detectors score."""
    size, crop = preprocessing.size, preprocessing.crop
    image = open_rgb(source, preprocessing.bit_depth, at_least=None if crop else 2 * size)
    if crop:
        image = image.crop(central_box(image.size, crop))
    # Pillow rounds after each pass and would choose their order itself. The ONNX graph repeats this one.
    across, down = (Image.Resampling.BICUBIC if side < size else Image.Resampling.BILINEAR for side in image.size)
    return np.asarray(image.resize((size, image.height), across).resize((size, size), down))


def central_box(size: tuple[int, int], side: int) -> tuple[int, int, int, int]:
    width, height = min(side, size[0]), min(side, size[1])
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    return left, top, left + width, top + height


def open_rgb(source: ImageLike, bit_depth: int | None = None, at_least: int | None = None) -> Image.Image:
    """Decode an image upright. With `at_least`, a large JPEG is decoded at no less than that side."""
    try:
        if isinstance(source, np.ndarray):
            return _flatten(_from_array(source, bit_depth))
        if isinstance(source, Image.Image):
            return _from_pillow(source, bit_depth)
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            return _from_file(file, bit_depth, at_least)
    except UnreadableImageError:
        raise
    except UnidentifiedImageError:
        raise UnreadableImageError("not a JPEG, PNG, BMP, TIFF, WebP or DICOM image") from None
    except Image.DecompressionBombError:
        raise UnreadableImageError(f"over the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # decoders raise many kinds of error on damaged files
        raise UnreadableImageError(getattr(error, "strerror", None) or str(error)) from error


def _from_file(file: BinaryIO, bit_depth: int | None, at_least: int | None) -> Image.Image:
    header = file.read(132)
    file.seek(0)
    if is_dicom(header):
        return _flatten(_from_dicom(file, bit_depth))
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(file, formats=("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "JPEG2000", "PPM"))
    _check_size(*image.size)
    if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:
        first = image.size
        image.seek(1)
        _check_frames(2 if image.size == first else 1)  # a smaller second page is a preview
        image.seek(0)
    if image.mode in ("RGB", "RGBA") and any(";16" in str(tile.args) for tile in image.tile):
        return _from_pillow(_deep_colour(file, image, bit_depth), bit_depth)
    if at_least:
        # A scale that does not divide both sides would pad the image, and so shift it.
        scale = math.gcd(8, *image.size, 2 ** (max(1, min(image.size) // at_least).bit_length() - 1))
        image.draft(None, (image.width // scale, image.height // scale))
    return _from_pillow(image, bit_depth)


def _deep_colour(file: BinaryIO, opened: Image.Image, bit_depth: int | None) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour, which turns 12-bit data black."""
    import cv2

    file.seek(0)
    values = np.asarray(cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED))
    image = _from_array(values[..., 2::-1], bit_depth)
    if values.shape[2] == 4:
        image.putalpha(_from_array(values[..., 3], None))
    if opened.format == "PNG":  # OpenCV has already turned a TIFF upright
        image.getexif()[ExifTags.Base.Orientation] = opened.getexif().get(ExifTags.Base.Orientation, 1)
    return image


def _from_pillow(image: Image.Image, bit_depth: int | None) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _from_array(np.asarray(image), bit_depth)
    return _flatten(image)


def _from_dicom(file: BinaryIO, bit_depth: int | None) -> Image.Image:
    from pydicom import dcmread, pixels

    data = dcmread(file)
    _check_size(data.Columns, data.Rows)
    _check_frames(int(data.get("NumberOfFrames") or 1))
    values = data.pixel_array
    if data.PhotometricInterpretation == "PALETTE COLOR":
        return _from_array(pixels.apply_color_lut(values, data), None)
    if data.get("WindowCenter") is not None and data.get("WindowWidth") is not None:
        centre, width = (float(np.ravel(value)[0]) for value in (data.WindowCenter, data.WindowWidth))
        values = ((pixels.apply_modality_lut(values, data) - centre + 0.5) / max(width - 1, 1) + 0.5).clip(0, 1)
    elif data.BitsStored < 16:
        bit_depth = data.BitsStored
    image = _from_array(values, bit_depth)
    return ImageOps.invert(image) if data.PhotometricInterpretation == "MONOCHROME1" else image


def _from_array(values: NDArray[Any], bit_depth: int | None) -> Image.Image:
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    if not values.size or not (values.ndim == 2 or (values.ndim == 3 and values.shape[2] <= 4)):
        raise UnreadableImageError(f"shape {values.shape} is not (height, width) or (height, width, channels)")
    if values.dtype != np.uint8:
        if not np.isfinite(values).all():
            raise UnreadableImageError("some pixels are NaN or infinite")
        low, high = _value_range(values, bit_depth)
        values = ((values.astype(np.float32) - low) * (255 / (high - low))).round().clip(0, 255)
    return Image.fromarray(values.astype(np.uint8, copy=False))


def _value_range(values: NDArray[Any], bit_depth: int | None) -> tuple[float, float]:
    """The values that mean black and white. A 16-bit file does not say how many of its bits are used."""
    low, high = float(values.min()), float(values.max())
    if low < 0 or high > 65535:
        return low, max(high, low + 1)
    if values.dtype.kind in "fb" and high <= 1:
        return 0, 1
    if bit_depth is None:
        widened_from_8_bits = not np.any(values % np.uint16(257))
        bit_depth = 16 if high > 4095 or widened_from_8_bits else 12 if high > 255 else 8
    return 0, 2**bit_depth - 1


def _flatten(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableImageError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels")


def _check_frames(count: int) -> None:
    if count > 1:
        raise UnreadableImageError("it holds several frames; save each frame as a file of its own")
