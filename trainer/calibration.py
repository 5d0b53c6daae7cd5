"""Conformal p-values from normal images alone."""

import math
from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

from .detectors.base import Features, Scorer, take

FOLDS = 20


def images_needed(rate: float) -> int:
    return math.ceil(1 / rate - 1e-9) - 1


def p_values(scores: Tensor, calibration: Tensor) -> Tensor:
    """The chance that a normal image scores as high: (1 + calibration scores at or above) / (1 + n)."""
    return (1 + (calibration >= scores[:, None]).sum(1)).double() / (1 + len(calibration))


def threshold(calibration: Tensor, rate: float) -> float | None:
    """The score above which p <= rate; None if there are too few calibration scores for that rate."""
    allowed = math.floor(rate * (len(calibration) + 1) + 1e-9)
    return float(calibration.topk(allowed).values[-1]) if allowed else None


def distinct(copies: Sequence[Hashable]) -> Tensor:
    """The first row of each group of copies, so that a picture counts once."""
    first: dict[Hashable, int] = {}
    for row, name in enumerate(copies):
        first.setdefault(name, row)
    return torch.tensor(list(first.values()), dtype=torch.long)


def cross_fitted(fit: Callable[[Features], Scorer], features: Features, groups: Sequence[Hashable]) -> Tensor:
    """Score each image with a scorer that has seen nothing of its group. Needs two groups or more."""
    numbers = {name: number % FOLDS for number, name in enumerate(dict.fromkeys(groups))}
    folds = torch.tensor([numbers[name] for name in groups])
    scores = torch.empty(len(groups))
    for fold in folds.unique():
        scores[folds == fold] = fit(take(features, folds != fold))(take(features, folds == fold))
    return scores


def has_drifted(mean_p_value: float, count: int, calibration_count: int) -> bool:
    """A rank-sum test at the 0.1% level. The mean p-value must also fall from 0.5 to below 0.3."""
    error = math.sqrt((1 / count + 1 / calibration_count) / 12)
    return mean_p_value < min(0.3, 0.5 - 3.09 * error)
