"""Conformal p-values and thresholds from the scores of normal images."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

INTERVAL = (0.05, 0.95)
ROUNDING = 1e-9


def images_needed(rate: float) -> int:
    """The fewest calibration images that can give a p-value as low as `rate`."""
    return math.ceil(1 / rate - ROUNDING) - 1


def p_values(scores: Tensor, calibration: Tensor) -> Tensor:
    """The chance that a normal image scores as high: (1 + calibration scores at or above) / (1 + n)."""
    return (1 + (calibration >= scores[:, None]).sum(1)).double() / (1 + len(calibration))


def threshold(calibration: Tensor, rate: float) -> float | None:
    """The score above which p <= rate; None if there are too few calibration scores for that rate."""
    allowed = math.floor(rate * (len(calibration) + 1) + ROUNDING)
    return float(calibration.topk(allowed).values[-1]) if allowed else None


def padded(calibration: Tensor, count: int) -> Tensor:
    """At least `count` scores. Images that were set aside stand in at the highest score of those that were kept."""
    return torch.cat([calibration, calibration.amax().expand(max(0, count - len(calibration)))])


@dataclass(frozen=True)
class ExpectedRate:
    """The share of normal images that a threshold flags, with the 90% interval that its calibration leaves."""

    mean: float
    low: float
    high: float
    images: int  # that it was calibrated on
    more_images: int  # that would bring `high` down to twice `mean`

    @classmethod
    def of(cls, mean: float, images: int) -> ExpectedRate:
        """The share of a distribution above an order statistic of a sample follows a beta distribution."""
        from scipy.special import betaincinv

        def quantile(count: int, level: float) -> float:
            return float(betaincinv(mean * (count + 1), max(ROUNDING, 1 - mean) * (count + 1), level))

        enough = images
        while quantile(enough, INTERVAL[1]) > 2 * mean:
            enough += 1 + enough // 20
        return cls(mean, quantile(images, INTERVAL[0]), quantile(images, INTERVAL[1]), images, enough - images)

    def __str__(self) -> str:
        text = (
            f"Expect {self.mean:.1%} of normal images to be flagged "
            f"({self.low:.1%} to {self.high:.1%}, from {self.images} distinct images)."
        )
        advice = f" About {self.more_images} more would keep it under {2 * self.mean:.1%}."
        return text + (advice if self.more_images else "")
