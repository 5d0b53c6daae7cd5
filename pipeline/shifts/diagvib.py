"""DiagViB-style rendering: a gray shape is given a position, size, hue, lightness and texture.

The factors are the benchmark's definition. They were fixed before any detector ran on it; leave them.
"""

import colorsys
from typing import NamedTuple

import numpy as np
import scipy  # its parts load on first use
from numpy.typing import NDArray
from PIL import Image

from coreshift.images import Pixels


class Environment(NamedTuple):
    x: float  # 0 is the left edge and 1 the right
    y: float
    scale: float  # times 40/128 of the image's side
    hue: float  # degrees
    lightness: tuple[float, float]  # of the texture's dark and bright parts
    texture: str


MAIN = (
    Environment(1 / 2, 1 / 2, 1.0, 0, (0.35, 0.65), "tiles"),
    Environment(1 / 7, 1 / 7, 1.2, 120, (0.2, 0.5), "grain"),
)
UNSEEN = (
    Environment(6 / 7, 1 / 7, 0.69, 240, (0.55, 0.9), "stripes"),
    Environment(1 / 7, 6 / 7, 1.45, 60, (0.1, 0.35), "blotches"),
    Environment(6 / 7, 6 / 7, 0.83, 300, (0.1, 0.35), "bricks"),
    Environment(1 / 2, 6 / 7, 1.45, 180, (0.55, 0.9), "bricks"),
    Environment(6 / 7, 1 / 2, 0.83, 60, (0.55, 0.9), "stripes"),
)


def render(shape: Pixels, unseen: bool, random: np.random.Generator) -> Pixels:
    environments = UNSEEN if unseen else MAIN
    factors = environments[random.integers(len(environments))]
    size = len(shape)
    side = round(size * 40 / 128 * factors.scale * random.uniform(0.95, 1.05))
    alpha = np.asarray(Image.fromarray(shape).resize((side, side), Image.Resampling.BICUBIC)) / 255
    hue = (factors.hue + random.uniform(-15, 15)) / 360 % 1
    dark, bright = (255 * np.array(colorsys.hls_to_rgb(hue, level, 1)) for level in factors.lightness)
    paint = dark + (bright - dark) * _texture(factors.texture, side, size / 128, random)[..., None]
    left, top = (round((at + random.uniform(-1, 1) / 14) * (size - side)) for at in (factors.x, factors.y))
    canvas = np.full((size, size, 3), 128, np.uint8)
    canvas[top : top + side, left : left + side] = (alpha * paint + (1 - alpha) * 128).round()
    return canvas


def _texture(name: str, side: int, unit: float, random: np.random.Generator) -> NDArray[np.float64]:
    y, x = np.mgrid[:side, :side] / unit + random.uniform(0, 16, (2, 1, 1))
    if name == "tiles":
        pattern = (x // 3 + y // 3) % 2
    elif name == "stripes":
        pattern = 0.5 + 0.5 * np.sin(1.2 * (x + y))
    elif name == "bricks":
        pattern = (y % 4 >= 1) & ((x + 4 * (y // 4)) % 8 >= 1)
    else:
        sigma = (0.5, 3.0) if name == "grain" else (2.0, 2.0)
        noise = scipy.ndimage.gaussian_filter(random.normal(size=(side, side)), unit * np.array(sigma))
        pattern = (0.5 + 0.35 * noise / noise.std()).clip(0, 1)
    return np.asarray(pattern, np.float64)
