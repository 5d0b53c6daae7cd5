"""A detector is an encoder, from pixels to features, and a scorer, from features to novelty."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from coreshift.backbones import to_float

Features = dict[str, Tensor]  # every tensor has one row for each image


class Objective(nn.Module):
    """What the training loop descends on."""

    uses_twins = False

    def forward(self, images: Tensor, twins: Tensor | None, random: torch.Generator) -> dict[str, Tensor]:
        """Named losses for a uint8 batch. The loop descends on their sum."""
        raise NotImplementedError

    def rate_factor(self, progress: float) -> float:
        return 1.0

    def after_step(self, progress: float) -> None:
        pass


class Encoder(nn.Module):
    """Built from its `train` settings, with or without pretrained weights."""

    uses: ClassVar[tuple[str, ...]] = ()  # further modules that its features depend on
    trains_on_twins: ClassVar[bool] = False
    studies: ClassVar[bool] = False
    most_images: int | None = None  # if set, only so many distinct training images are embedded

    def __init__(self, settings: Any, pretrained: bool) -> None:
        super().__init__()

    def forward(self, images: Tensor) -> Features:
        """Features of (n, h, w, 3) uint8 images."""
        return self.encode(to_float(images))

    def encode(self, pixels: Tensor) -> Features:
        raise NotImplementedError

    def prepare(self, batches: Iterable[Tensor]) -> None:
        """Measure what the encoder needs to know of the training images."""

    def study(self, images: Tensor, generators: Sequence[np.random.Generator], count: int) -> Features:
        """Further features of some of the `count` training images, for the scorer's fit alone."""
        raise NotImplementedError

    def objective(self, count: int) -> Objective | None:
        """How to train on `count` images; None for a frozen encoder."""
        return None


class Scorer(nn.Module):
    """Built from its `score` settings and fitted in closed form. A higher score is more novel."""

    # A trained encoder has seen the training images, so only held-out ones can calibrate it.
    cross_fits: ClassVar[bool]

    def __init__(self, settings: Any) -> None:
        super().__init__()
        self.settings = settings

    def fit(self, features: Features) -> Self:
        self.keep({f"mean_{name}": values.mean(0) for name, values in features.items()})
        self.keep({f"offset_{name}": torch.zeros_like(values[0]) for name, values in features.items()})
        return self

    def score(self, features: Features) -> Tensor:
        raise NotImplementedError

    def forward(self, features: Features) -> Tensor:
        return self.score({name: values + self.get_buffer(f"offset_{name}") for name, values in features.items()})

    def refitted(self, features: Features) -> Self:
        """A scorer of the same kind, fitted on a part of this one's training set."""
        return type(self)(self.settings).fit(features)

    def adapted(self, site: Features) -> Self:
        """A copy that moves the mean of a new site's normal images onto the training mean."""
        return self.changed(
            {f"offset_{key}": self.get_buffer(f"mean_{key}") - rows.mean(0) for key, rows in site.items()}
        )

    def evidence(self, features: Features, size: int) -> Tensor | None:
        """(n, size, size) maps of where the score comes from, if the scorer knows that itself."""
        return None

    def changed(self, state: dict[str, Tensor]) -> Self:
        """A copy that differs in this state, and shares the rest."""
        scorer = copy.copy(self)
        scorer._buffers = dict(self._buffers)
        scorer.keep(state)
        return scorer

    def keep(self, state: dict[str, Tensor]) -> None:
        for name, value in state.items():
            self.register_buffer(name, value.contiguous())


def take(features: Features, rows: Tensor) -> Features:
    return {name: values[rows] for name, values in features.items()}


def join(parts: list[Features]) -> Features:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
