"""Where in an image its score comes from."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from coreshift.images import Pixels
from coreshift.images.tiles import Span
from coreshift.nn.backbones import to_float
from coreshift.trainer.detectors import Features, Scorer
from coreshift.trainer.embedding.encode import Embedded, Embedder

GRADIENT_GRID = 16
SMOOTHING = 0.55  # the deviation of a cell's Gaussian, in cells


def tile_evidence(embedder: Embedder, scorer: Scorer[Any], image: Embedded) -> Features:
    """(tiles, g, g) by head. A scorer that has no map of its own gets the size of its score's gradient."""
    evidence = scorer.maps(image.features | embedder.encode_for_maps(image.tiles))
    return evidence or {"gradient": torch.cat([_gradient(embedder, scorer, tile[None]) for tile in image.tiles])}


def stitch(tile_maps: Tensor, across: Span, down: Span, width: int, height: int) -> Tensor:
    """Blend (tiles, g, g) maps into one smooth (height, width) map. What no tile covers gets the lowest value."""
    cells = tile_maps.shape[-1]
    mosaic = tile_maps.reshape(down.tiles, across.tiles, cells, cells).transpose(1, 2)
    mosaic = mosaic.reshape(down.tiles * cells, across.tiles * cells)
    lowest = mosaic.min()
    return _blending(down, height, cells) @ (mosaic - lowest) @ _blending(across, width, cells).T + lowest


def smooth(tile_map: Tensor, side: int) -> Tensor:
    """One tile's (g, g) map at (side, side)."""
    whole = Span(0, side, 1, 0)
    return stitch(tile_map[None], whole, whole, side, side)


def tile_starts(span: Span) -> Tensor:
    """(tiles,), by arithmetic that the ONNX graph can repeat."""
    indices = torch.arange(span.tiles)
    return span.first + indices * span.travel // indices[-1].clamp(min=1)


def _blending(span: Span, length: int, cells: int) -> Tensor:
    """(length, tiles * cells): each pixel's share of each cell along one side."""
    pitch = torch.ones(span.side).sum() / cells
    starts = tile_starts(span)
    centres = (starts[:, None] + (torch.arange(cells) + 0.5) * pitch).flatten()
    pixels = torch.arange(length)[:, None] + 0.5
    is_covered = (pixels > starts[0]) & (pixels < starts[-1] + span.side)
    exponents = -0.5 * ((pixels - centres) / (SMOOTHING * pitch)) ** 2
    return exponents.clamp(min=-40).softmax(1) * is_covered  # smaller shares would be denormal, and slow


def _gradient(embedder: Embedder, scorer: Scorer[Any], tile: Pixels) -> Tensor:
    pixels = to_float(torch.tensor(tile).to(embedder.hardware.device)).requires_grad_()
    try:
        with torch.enable_grad():
            score = scorer(embedder.encoder.encode(pixels)).sum()
            (gradient,) = torch.autograd.grad(score, pixels)
    except RuntimeError:  # a user's detector that leaves torch has no gradient, and so no map
        gradient = torch.zeros_like(pixels)
    return functional.adaptive_avg_pool2d(gradient.abs().sum(1).cpu(), GRADIENT_GRID)
