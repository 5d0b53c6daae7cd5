"""Paint a heat map over an image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps


def overlay(image: Image.Image, heat: NDArray[Any]) -> Image.Image:
    """Stretch `heat`, in [0, 1], over the image: clear where it is 0, through yellow to red at 1."""
    levels = Image.fromarray((255 * heat.clip(0, 1)).astype(np.uint8)).resize(image.size, Image.Resampling.BICUBIC)
    colours = ImageOps.colorize(levels, black="yellow", mid="orange", white="red")
    painted = Image.composite(colours, image, levels.point(lambda level: 0.7 * level))
    painted.info.clear()  # the file's own, such as a colour profile for gray
    return painted
