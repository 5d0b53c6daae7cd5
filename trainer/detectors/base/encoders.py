"""The first half of a detector: from pixels to features."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from coreshift.config.images import Preprocessing
from coreshift.config.schema import Settings
from coreshift.config.trainer import LoopSettings
from coreshift.trainer.detectors.base.features import Features

Generators = Sequence[np.random.Generator]  # one for each row, seeded by its pixels
SAMPLE_ROWS = 32  # of the training set, from which an encoder may choose its settings


class Encoder[SettingsT: Settings](nn.Module):
    """A frozen encoder. Only `encode` is required.

    Args:
        settings: the detector's section of `train` in params.yaml.
        pretrained: whether to fetch pretrained weights. It is False when saved ones are about to be loaded.
    """

    # Whether scores from 16-bit products stay within 1% of those in fp32. Distances between pooled features do not.
    embeds_in_16_bits: ClassVar[bool] = False

    def __init__(self, settings: SettingsT, pretrained: bool) -> None:
        super().__init__()
        self.settings = settings

    @classmethod
    def settings_for(cls, settings: SettingsT, preprocessing: Preprocessing, sample: Tensor) -> SettingsT:
        """Fill in what `settings` leaves to the data. `sample` holds a few training images, as `encode` gets them."""
        return settings

    def encode(self, pixels: Tensor) -> Features:
        """Features of (n, 3, size, size) RGB pixels in [0, 1]. A row must not depend on the other images.

        The pixels are laid out channels-last, so use `reshape` in place of `view`.
        """
        raise NotImplementedError

    def encode_for_maps(self, pixels: Tensor) -> Features:
        """Further features that only the scorer's `evidence` needs."""
        return {}

    def augment(self, pixels: Tensor, generators: Generators, count: int) -> Features:
        """Further features of some of the `count` training images, which only the scorer's `fit` needs."""
        return {}

    def condense(self, features: Features, generators: Generators, count: int) -> Features:
        """What the scorer's `fit` needs of `encode`'s features. The model keeps this for all `count` images."""
        return features


class Objective(nn.Module):
    """What the training loop minimises."""

    def forward(self, images: Tensor, twins: Tensor | None, random: torch.Generator) -> dict[str, Tensor]:
        """Named losses for (n, size, size, 3) uint8 images. The loop minimises their sum."""
        raise NotImplementedError

    def rate_factor(self, progress: float) -> float:
        """What multiplies the learning rate, as training goes from 0 to 1."""
        return 1.0

    def after_step(self, progress: float) -> None:
        """Called after each step of the optimiser."""


class TrainedEncoder[SettingsT: LoopSettings](Encoder[SettingsT]):
    """An encoder that the shared loop trains. It has seen the training images, so held-out ones calibrate it."""

    uses_twins: ClassVar[bool] = False  # whether the pipeline must craft A-OOD twins for it

    @classmethod
    def most_images(cls, settings: SettingsT) -> int | None:
        """How many images it trains on, drawn at random from a larger set. None is all of them."""
        return None

    def objective(self, count: int) -> Objective:
        """How to train on `count` images."""
        raise NotImplementedError
