"""Cover an image with square tiles, so that a long or large one is neither squeezed nor shrunk to nothing."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from coreshift.config.images import Preprocessing
from coreshift.images import Pixels
from coreshift.images.formats.raster import UnreadableImageError

OVERLAP_PARTS = 8  # tiles share at least one part in so many, so that a small defect on a seam lies whole in one
SHARPEST_SIZE, SIZE_STEP = 448, 14  # of a tile when looking for defects; the step is DINOv2's patch
MOST_ACROSS = 3
MOST_TILES = 512


class Span(NamedTuple):
    """Evenly spaced tiles along one side of an image, in its own pixels."""

    first: int  # where the first tile starts
    side: int
    tiles: int
    travel: int  # from the first tile's start to the last one's


class Box(NamedTuple):
    """A part of an image, in its own pixels."""

    left: int
    top: int
    right: int
    bottom: int


def central_box(size: tuple[int, int], side: int) -> Box:
    width, height = min(side, size[0]), min(side, size[1])
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    return Box(left, top, left + width, top + height)


def sharp_tiling(short_side: float, least_size: int) -> tuple[int, int]:
    """The tiles' size, and how many span the shorter side, to keep about the resolution of such an image."""
    size = max(least_size, min(SHARPEST_SIZE, SIZE_STEP * round(short_side / SIZE_STEP)))
    return size, min(MOST_ACROSS, max(1, round(short_side / size)))


def tile_spans(
    width: int, height: int, preprocessing: Preprocessing, smaller: Callable[..., Any] = min
) -> tuple[Span, Span]:
    """Where tiles lie across and down an image.

    The ONNX graph traces this with symbolic sizes and its own `smaller`, so it does not branch on a size.
    """
    if crop := preprocessing.crop:
        sides = smaller(crop, width), smaller(crop, height)
        return Span((width - sides[0]) // 2, sides[0], 1, 0), Span((height - sides[1]) // 2, sides[1], 1, 0)
    if (across := preprocessing.tiles) is None:
        return Span(0, width, 1, 0), Span(0, height, 1, 0)
    short = smaller(width, height)
    long = width + height - short
    is_one_tile = smaller(1, 3 * short // (2 * long)) if across == 1 else 0  # a frame up to 3:2, stretched
    square = _divide_up(short * OVERLAP_PARTS, across * OVERLAP_PARTS - (across - 1))

    def span(length: int) -> Span:
        side = square + is_one_tile * (length - square)
        further = _divide_up((length - side) * OVERLAP_PARTS, side * (OVERLAP_PARTS - 1))
        return Span(0, side, 1 + further, length - side)

    return span(width), span(height)


def tile_boxes(image_size: tuple[int, int], preprocessing: Preprocessing) -> list[Box]:
    """The tiles of an image of this (width, height), row by row."""
    across, down = tile_spans(*image_size, preprocessing)
    if (count := across.tiles * down.tiles) > MOST_TILES:
        raise UnreadableImageError(
            "{} x {} makes {} tiles, over the limit of {}".format(*image_size, count, MOST_TILES)
        )
    return [Box(left, top, left + across.side, top + down.side) for top in _starts(down) for left in _starts(across)]


def cut_tiles(image: Image.Image, boxes: list[Box], size: int) -> Pixels:
    """(tiles, size, size, 3)"""
    whole = Box(0, 0, *image.size)
    return np.stack([_resize(image if box == whole else image.crop(box), size) for box in boxes])


def _starts(span: Span) -> list[int]:
    return [span.first + index * span.travel // max(1, span.tiles - 1) for index in range(span.tiles)]


def _divide_up(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor


def _resize(image: Image.Image, size: int) -> Pixels:
    # Pillow rounds after each pass and would choose their order itself. The ONNX graph repeats this one.
    across, down = (Image.Resampling.BICUBIC if side < size else Image.Resampling.BILINEAR for side in image.size)
    return np.asarray(image.resize((size, image.height), across).resize((size, size), down))
