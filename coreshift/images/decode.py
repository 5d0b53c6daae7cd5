"""The one decoder, for the pipeline and for prediction: any image to tiles of 8-bit RGB."""

import io
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from coreshift.config.images import Preprocessing, ValueRange
from coreshift.images import Pixels, levels
from coreshift.images.formats import common, dicom, tiff
from coreshift.images.formats.raster import Raster, UnreadableImageError, from_array
from coreshift.images.tiles import cut_tiles, sharp_tiling, tile_boxes
from coreshift.storage.hashing import array_digest, digest, file_digest
from coreshift.storage.prefetch import prefetch

type ImageLike = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]

MEASURED_IMAGES = 64  # of a training set, for its value range and its size


@dataclass(frozen=True)
class Decoded:
    """An image as detectors see it."""

    image: Image.Image  # upright RGB, at its own size
    tiles: Pixels  # (tiles, size, size, 3)
    encoding: str


def decode(source: ImageLike, preprocessing: Preprocessing) -> Decoded:
    """Decode in full, so that a file, its array and the ONNX graph all give the same tiles."""
    found = _read(source, common.unless_plain)
    if isinstance(found, Raster):
        image, encoding = Image.fromarray(levels.to_8_bits(found, preprocessing)), found.encoding
    else:
        image, encoding = found, common.encoding_of(found)
    image = image if image.mode == "RGB" else image.convert("RGB")
    boxes = tile_boxes(image.size, preprocessing)
    return Decoded(image, cut_tiles(image, boxes, preprocessing.size), encoding)


def read_raster(source: ImageLike) -> Raster:
    """Read a file by its content, whatever its extension. Raises `UnreadableImageError` with the cause."""
    return _read(source, common.from_pillow)


def content_digest(source: ImageLike) -> str:
    """The SHA-256 of a file, or a hash of an image in memory."""
    if isinstance(source, bytes):
        return digest(source)
    if not isinstance(source, str | os.PathLike):
        return array_digest(source if isinstance(source, np.ndarray) else read_raster(source).values)
    try:
        _open(Path(source)).close()
        return file_digest(Path(source))
    except OSError as error:
        raise UnreadableImageError(error.strerror) from error


def measure_preprocessing(training: Iterable[tuple[str, ImageLike]], given: Preprocessing) -> Preprocessing:
    """Complete `given` with what the training images, each with its content hash, say of the data set.

    That is the value range of each kind of deep image and, when looking for defects, the tiles' size and number.
    The sample goes by hash, so names and order do not count.
    """
    by_hash = dict(training)
    sample = [by_hash[key] for key in sorted(by_hash)[:MEASURED_IMAGES]]
    extents, short_sides = defaultdict(list), []
    for short_side, kind, extent in filter(None, prefetch(_measure, sample, ahead=4)):
        short_sides.append(short_side)
        if extent:
            extents[kind].append(extent)
    measured: dict[str, Any] = {"ranges": {kind: levels.common_range(kind, extents[kind]) for kind in sorted(extents)}}
    if given.looking_for == "defects" and short_sides:
        size, across = sharp_tiling(given.crop or median(short_sides), given.size)
        measured |= {"size": size, "tiles": given.tiles and across}
    return Preprocessing.model_validate(given.model_dump() | measured)


def _measure(source: ImageLike) -> tuple[int, str, ValueRange | None] | None:
    """An image's shorter side, its kind, and the extent of its values if it declares no range."""
    try:
        found = _read(source, lambda image: common.from_pillow(image) if common.is_deep(image) else image)
        if not isinstance(found, Raster):
            return min(found.size), "uint8", None  # its header says all that, so it is not decoded
        return min(found.values.shape[:2]), found.kind, None if found.declared else levels.extent(found)
    except UnreadableImageError:
        return None  # it is named when it is decoded


def _read[Taken](source: ImageLike, take: Callable[[Image.Image], Taken]) -> Raster | Taken:
    """`take` gets the images that Pillow reads, while their file is open."""
    try:
        if isinstance(source, np.ndarray):
            return from_array(source)
        if isinstance(source, Image.Image):
            return take(source)
        if not isinstance(source, bytes | str | os.PathLike):
            raise UnreadableImageError(f"a {type(source).__name__} is not a path, an image, an array or a tensor")
        with io.BytesIO(source) if isinstance(source, bytes) else _open(Path(source)) as file:
            found = _read_file(file)
            return found if isinstance(found, Raster) else take(found)
    except UnreadableImageError:
        raise
    except Exception as error:  # decoders raise many kinds of error on damaged files
        raise UnreadableImageError(getattr(error, "strerror", None) or f"it is damaged: {error}") from error


def _open(path: Path) -> BinaryIO:
    if path.is_file():
        return path.open("rb")
    if path.is_symlink() and not path.exists():
        raise UnreadableImageError(f"it is a link to {path.readlink()}, which is missing")
    if path.is_dir():
        raise UnreadableImageError("it is a folder that cannot be listed")
    if path.exists():
        raise UnreadableImageError("it is not an ordinary file")
    return path.open("rb")  # which raises the system's own reason


def _read_file(file: BinaryIO) -> Raster | Image.Image:
    header = file.read(dicom.HEADER_BYTES)
    file.seek(0)
    if dicom.is_dicom(header):
        return dicom.read_dicom(file)
    if header.startswith(tiff.MAGIC):
        return tiff.read_tiff(file)
    return common.read_common(file, header)
