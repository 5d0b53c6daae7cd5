"""Which numbers mean black and white.

A 16-bit or float file does not say. That is measured once on the training images, and then holds for every image.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coreshift.config.images import Preprocessing, ValueRange
from coreshift.images import Pixels
from coreshift.images.formats.raster import HOUNSFIELD, Raster, UnreadableImageError

ODD_PIXELS = 0.001  # the share of an image, at each end, that may be hot or dead
ODD_IMAGES = 0.05  # the share of a data set, at each end, that may be of another sort
MOST_SAMPLES = 2**18  # pixels of an image that are looked at
FLOAT_SLACK = 0.05  # of the range; resampling and colour conversion overshoot
LEAST_SPAN = 1 / 16  # of a usual range. Data that fills less would lose its detail in 8 bits
CAMERA_RANGES = [(0.0, 2.0**bits - 1) for bits in (8, 10, 12, 14, 16)]
HOUNSFIELD_RANGE = (-1024.0, 3071.0)
NO_DATA = "all its pixels are NaN, infinite or marked as missing"


def to_8_bits(raster: Raster, preprocessing: Preprocessing) -> Pixels:
    """(height, width) or (height, width, 3). What has no data is black, and what is transparent is white."""
    black, white = raster.declared or _value_range(raster, preprocessing)
    is_plain = not raster.inverted and raster.alpha is None
    if is_plain and raster.values.dtype == np.uint8 and (black, white) == (0, 255):
        return raster.values
    precision = np.result_type(raster.values.dtype, np.float32)
    levels = (raster.values.astype(precision).clip(black, white) - black) / (white - black)
    levels = np.nan_to_num(1 - levels if raster.inverted else levels, copy=False)
    if raster.alpha is not None:
        opacity = _opacity(raster.alpha, white)
        opacity = opacity[..., None] if levels.ndim == 3 else opacity
        levels = (levels if raster.premultiplied else levels * opacity) + 1 - opacity
    return np.asarray((255 * levels).round().clip(0, 255), np.uint8)


def extent(raster: Raster) -> ValueRange:
    """The range that an image's values span, without odd pixels and without a value that marks missing data."""
    step = math.ceil(math.sqrt(raster.values.size / MOST_SAMPLES))
    values = raster.values[::step, ::step].astype(np.float64).ravel()
    values = values[np.isfinite(values)]
    if not values.size:
        raise UnreadableImageError(NO_DATA)
    # A no-data value, such as -9999, may fill much of an image. It is always the lowest or the highest.
    inner = values[(values > values.min()) & (values < values.max())]
    is_varied = inner.size and inner.min() < inner.max()
    low, high = np.quantile(inner if is_varied else values, [ODD_PIXELS, 1 - ODD_PIXELS], method="nearest")
    return float(low), float(high)


def common_range(kind: str, extents: Sequence[ValueRange]) -> ValueRange:
    """One range for a data set's images of one kind: the narrowest usual one that fits, or else their own."""
    odd = max(1, int(ODD_IMAGES * len(extents))) if len(extents) >= 5 else 0
    low = sorted(low for low, _ in extents)[odd]
    high = sorted(high for _, high in extents)[-1 - odd]
    for usual in _usual_ranges(kind):
        if _holds(usual, (low, high), kind) and high - low >= LEAST_SPAN * (usual[1] - usual[0]):
            return usual
    # Round ends keep the range, and so every stored image, the same when a few images are added.
    step = 2.0 ** math.floor(math.log2((high - low or abs(high) or 1) / 8))
    return step * math.floor(low / step), step * (math.floor(high / step) + 1)


def _value_range(raster: Raster, preprocessing: Preprocessing) -> ValueRange:
    if preprocessing.ranges is None:
        return _format_1_range(raster, preprocessing.bit_depth)
    if preprocessing.bit_depth and "int" in raster.kind:
        return 0, 2**preprocessing.bit_depth - 1
    if raster.kind in preprocessing.ranges:
        if not np.isfinite(raster.values).any():
            raise UnreadableImageError(NO_DATA)
        return preprocessing.ranges[raster.kind]
    return _range_of_type(raster)


def _range_of_type(raster: Raster) -> ValueRange:
    """For a kind of image that training never saw: its type's range, if the pixels allow no other reading."""
    low, high = extent(raster)
    if raster.kind == HOUNSFIELD:
        return HOUNSFIELD_RANGE
    if raster.kind == "float":
        if _holds((0, 1), (low, high), raster.kind):
            return 0, 1
    else:
        black, white = _limits(raster.kind)
        uses_top_bits = high > white / 4 and (black == 0 or low < black / 4)
        if uses_top_bits or _is_widened(raster):
            return black, white
    raise UnreadableImageError(
        f"its {raster.kind} values, {low:g} to {high:g}, do not say what is white, and no training image was "
        f"{raster.kind}; save it like the training images, or in 8 bits"
    )


def _format_1_range(raster: Raster, bit_depth: int | None) -> ValueRange:
    """Stores and models of format 1 hold no range, so each image has to be judged alone."""
    low, high = extent(raster)
    if raster.kind == "float" and _holds((0, 1), (low, high), raster.kind):
        return 0, 1
    if low < 0 or high > 65535:
        span = high - low  # the ends are the image's own, unless they are far off
        values = raster.values[(raster.values >= low - span) & (raster.values <= high + span)]
        return float(values.min()), max(float(values.max()), low + 1)
    if bit_depth is None:
        bit_depth = 16 if high > 4095 or _is_widened(raster) else 12 if high > 255 else 8
    return 0, 2**bit_depth - 1


def _usual_ranges(kind: str) -> list[ValueRange]:
    if kind == HOUNSFIELD:
        return []
    if kind == "float":
        return [(0, 1), (-1, 1), *CAMERA_RANGES]
    return [*CAMERA_RANGES, _limits(kind)] if kind != "int8" else [_limits(kind)]


def _holds(outer: ValueRange, inner: ValueRange, kind: str) -> bool:
    slack = FLOAT_SLACK * (outer[1] - outer[0]) if kind == "float" else 0
    return outer[0] - slack <= inner[0] and inner[1] <= outer[1] + slack


def _limits(integer_kind: str) -> ValueRange:
    limits = np.iinfo(integer_kind)
    return float(limits.min), float(limits.max)


def _is_widened(raster: Raster) -> bool:
    """Whether 8 bits were scaled up to 16, which makes every value a multiple of 257."""
    return raster.kind == "uint16" and not np.any(raster.values % np.uint16(257))


def _opacity(alpha: NDArray[Any], white: float) -> NDArray[np.float32]:
    """Opaque is 1 or the type's largest value. Some writers scale it like the colours instead."""
    opaque: float = 1 if alpha.dtype.kind in "fb" else np.iinfo(alpha.dtype).max
    if alpha.dtype.itemsize > 1 and 0 < alpha.max() == white:
        opaque = white
    return np.asarray((alpha / opaque).clip(0, 1), np.float32)
