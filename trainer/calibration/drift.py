"""Tell why a batch has too many flags: a new style, which calls for `adapt`, or new content, which is the job.

Under a new style even the least novel images of a batch differ from the normal ones in light, colour or sharpness.
Among many novel images in the old style, the least novel do not.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from coreshift.images import Pixels

Values = NDArray[np.float32]

STYLE_SIDE = 32  # pixels that are looked at along a tile
# Changes that do not count however alike the normal images are: in level, from 0 to 1, and in log sharpness.
NEGLIGIBLE = np.array([0.02] * 6 + [0.1] * 2, np.float32)
FEWEST_IMAGES = 8
FLAG_DEVIATIONS = 2.3  # binomial; the 1% level
LEAST_NOVEL_SHARE = 0.4
STYLE_SHIFT = 0.65  # deviations of the normal images, beyond what chance gives a median
IQR_PER_DEVIATION = 1.349


@dataclass(frozen=True)
class Drift:
    """A batch with far more flags than the false-alarm rate allows."""

    cause: Literal["style", "content", "unknown"]
    flagged: int
    images: int

    def __str__(self) -> str:
        start = f"{self.flagged} of {self.images} images are flagged"
        if self.cause == "style":
            return (
                f"Drift: {start}, and even the least novel differ from the normal images in light, colour or "
                "sharpness. The flags may overstate novelty. Run `coreshift adapt` on images from this site."
            )
        if self.cause == "content":
            return (
                f"{start}, in the style of the normal images. They are probably novel: review them, and do not adapt."
            )
        return f"{start}. Look at them: if most are normal, the style has changed, and `coreshift adapt` will help."


def style_of(tiles: Pixels) -> Values:
    """An image's dark, middle and bright level, its mean tint and saturation, and its fine and coarse sharpness."""
    step = max(1, tiles.shape[1] // STYLE_SIDE)
    colours = tiles[:, :-1:step, :-1:step] / np.float32(255)
    gray = colours.mean(3)
    tint = (colours.mean((0, 1, 2)) - gray.mean())[[0, 2]]
    saturation = np.ptp(colours, axis=3).mean()
    fine = np.abs(colours - tiles[:, 1::step, 1::step] / np.float32(255)).mean()
    coarse = np.abs(gray[:, 1:, 1:] - gray[:, :-1, :-1]).mean()
    sharpness = np.log(np.array([fine, coarse]) + 1 / 255)
    return np.array([*np.quantile(gray, [0.1, 0.5, 0.9]), *tint, saturation, *sharpness], np.float32)


def find_drift(scores: Values, flagged: int, styles: Values, normal_styles: Values | None, rate: float) -> Drift | None:
    """Judge a batch. `normal_styles` is None for a model of format 1, which cannot tell the cause."""
    count = len(scores)
    by_chance = count * rate + FLAG_DEVIATIONS * math.sqrt(count * rate * (1 - rate))
    if count < FEWEST_IMAGES or flagged <= max(by_chance, 2 * rate * count):
        return None
    if normal_styles is None:
        return Drift("unknown", flagged, count)
    least_novel = styles[np.argsort(scores)[: math.ceil(LEAST_NOVEL_SHARE * count)]]
    return Drift("style" if style_shift(least_novel, normal_styles) > STYLE_SHIFT else "content", flagged, count)


def style_shift(styles: Values, normal_styles: Values) -> float:
    """The largest move of any statistic's median, in deviations of the normal images, less its standard error."""
    low, middle, high = np.quantile(normal_styles, [0.25, 0.5, 0.75], axis=0)
    deviation = (high - low) / IQR_PER_DEVIATION
    error = deviation * math.sqrt(math.pi / 2 * (1 / len(styles) + 1 / len(normal_styles)))
    return float(((np.abs(np.median(styles, 0) - middle) - error) / np.hypot(deviation, NEGLIGIBLE)).max())
