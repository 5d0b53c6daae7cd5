"""What every reader returns, and the refusals that they share."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coreshift.errors import CoreshiftError

MAX_PIXELS = 80_000_000
INSTALL_FORMATS = 'In coreshift\'s folder, run: pip install ".[formats]"'
HOUNSFIELD = "hounsfield"


class UnreadableImageError(CoreshiftError):
    """The message is the cause. The caller knows the image's name."""


@dataclass(frozen=True)
class Raster:
    """An image before its numbers are turned into brightness."""

    values: NDArray[Any]  # (height, width) or (height, width, 3); NaN where there is no data
    kind: str  # images of one kind share a value range: uint16, int16, float, hounsfield and so on
    declared: tuple[float, float] | None = None  # black and white, if the file itself settles them
    inverted: bool = False  # the lowest value is white
    alpha: NDArray[Any] | None = None
    premultiplied: bool = False
    encoding: str = ""  # the settings of a lossy encoder, which differ between a picture and a recompressed copy


def from_array(values: NDArray[Any]) -> Raster:
    """Take (height, width), or (height, width, channels) with gray or RGB, and then alpha."""
    if not values.size or not (values.ndim == 2 or (values.ndim == 3 and values.shape[2] <= 4)):
        raise UnreadableImageError(f"shape {values.shape} is not (height, width) or (height, width, channels)")
    if values.dtype.kind not in "buif":
        raise UnreadableImageError(f"its pixels are {values.dtype}, not real numbers")
    alpha = None
    if values.ndim == 3:
        alpha = values[..., -1] if values.shape[2] in (2, 4) else None
        values = values[..., :3] if values.shape[2] >= 3 else values[..., 0]
    kind = "float" if values.dtype.kind == "f" else values.dtype.name
    return Raster(values, kind, {"bool": (0, 1), "uint8": (0, 255)}.get(kind), alpha=alpha)


def upright(raster: Raster, orientation: int) -> Raster:
    """Undo a TIFF or EXIF orientation, 1 to 8."""

    def turn(values: NDArray[Any]) -> NDArray[Any]:
        if orientation in (5, 6, 7, 8):
            values = values.swapaxes(0, 1)
        if orientation in (2, 3, 6, 7):
            values = values[:, ::-1]
        return values[::-1] if orientation in (3, 4, 7, 8) else values

    return replace(raster, values=turn(raster.values), alpha=None if raster.alpha is None else turn(raster.alpha))


def without(values: NDArray[Any], no_data: NDArray[np.bool_]) -> NDArray[Any]:
    """`values` with NaN where there is no data."""
    return np.where(no_data, np.nan, values) if no_data.any() else values


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableImageError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels")


def check_frames(count: int) -> None:
    if count > 1:
        raise UnreadableImageError("it holds several frames; save each frame as a file of its own")
