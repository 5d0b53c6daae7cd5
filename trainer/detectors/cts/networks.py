"""CTS's teacher and student, in two forms: whole networks as in the paper, or small layers on one frozen trunk."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from coreshift.nn.backbones import Network
from coreshift.nn.devices import full_precision
from coreshift.trainer.detectors.base import focus
from coreshift.trainer.detectors.cts.settings import CtsTraining

WHOLE_DEPTHS = (0.25, 0.5, 0.75)  # for a ResNet, layers 1 to 3
TRUNK_DEPTHS = (0.5, 0.75)
INPUT_DEVIATION = 1 / 3  # of each coordinate that the small layers get
FIRST_OUTPUT_SCALE = 0.1  # the student starts near zero, so that its random start is soon outweighed


class Output(NamedTuple):
    layers: Tensor  # (n, d)
    head: Tensor  # (n, 2): what the binary head appends to them
    logits: Tensor  # (n, 2)

    @classmethod
    def of(cls, layers: Tensor, logits: Tensor, settings: CtsTraining) -> Output:
        head = functional.normalize(logits) if settings.head == "unit" else logits
        scale = 0 if settings.head == "none" else settings.head_scale
        return cls(layers, scale * head, logits)

    @property
    def joined(self) -> Tensor:
        return torch.cat([self.layers, self.head], 1)


class WholeNetwork(nn.Module):
    """A backbone with a binary head. Its output is three layers, each pooled and of unit length."""

    def __init__(self, settings: CtsTraining, pretrained: bool) -> None:
        super().__init__()
        self.settings = settings
        self.network = Network(settings, pretrained)
        self.head = nn.Linear(self.network.width, 2)

    def forward(self, pixels: Tensor) -> Output:
        pooled, maps = self.network.with_maps(pixels, self.network.stages_at(WHOLE_DEPTHS))
        with full_precision(pixels):
            layers = [functional.normalize(layer.mean((2, 3)).float()) for layer in maps]
            return Output.of(torch.cat(layers, 1), self.head(pooled), self.settings)


class Trunk(nn.Module):
    """A frozen backbone: two layers pooled over the object, and its own pooled feature, each of unit length."""

    centre: Tensor  # (width,): the mean of normal images, which would otherwise dominate every cosine
    radius: Tensor  # their mean distance from it

    def __init__(self, settings: CtsTraining, pretrained: bool) -> None:
        super().__init__()
        self.settings = settings
        self.network = Network(settings, pretrained).requires_grad_(False)
        self.stages = self.network.stages_at(TRUNK_DEPTHS)
        self.width = self.network.width + sum(self.network.stages[stage]["num_chs"] for stage in self.stages)
        self.register_buffer("centre", torch.zeros(self.width))
        self.register_buffer("radius", torch.tensor(1.0))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.standardise(self.features(pixels))

    def features(self, pixels: Tensor) -> Tensor:
        if self.settings.silhouette:
            with full_precision(pixels):
                pixels = focus.enlarged_silhouette(pixels, self.settings.size)
        pooled, maps = self.network.with_maps(pixels, self.stages, norm=True)
        with full_precision(pixels):
            parts = [*(self._pool_object(layer.float()) for layer in maps), pooled]
            return torch.cat([functional.normalize(part) for part in parts], 1)

    def standardise(self, features: Tensor) -> Tensor:
        return (features - self.centre) / self.radius

    def centre_on(self, normal_features: Tensor) -> None:
        self.centre.copy_(normal_features.mean(0))
        self.radius.copy_((normal_features - self.centre).norm(dim=1).mean().clamp(min=1e-6))

    def _pool_object(self, layer: Tensor) -> Tensor:
        patches = layer.flatten(2).mT
        return focus.pool(patches, focus.object_weights(patches, self.settings.object_focus))


class TrunkTeacher(nn.Module):
    """The trunk's features as they are, and a binary head."""

    def __init__(self, settings: CtsTraining, width: int) -> None:
        super().__init__()
        self.settings = settings
        self.head = nn.Linear(width, 2)
        self.gain = INPUT_DEVIATION * math.sqrt(width)

    def forward(self, features: Tensor) -> Output:
        with full_precision(features):
            return Output.of(self.layers(features), self.head(self.gain * features), self.settings)

    def layers(self, features: Tensor) -> Tensor:
        return features


class TrunkStudent(TrunkTeacher):
    """Rebuilds the trunk's features through a bottleneck, which can pass only what training showed it."""

    def __init__(self, settings: CtsTraining, width: int) -> None:
        super().__init__(settings, width)
        self.narrow = nn.Linear(width, settings.hidden)
        self.widen = nn.Linear(settings.hidden, width)
        with torch.no_grad():
            self.widen.weight.mul_(FIRST_OUTPUT_SCALE)
            self.widen.bias.zero_()

    def layers(self, features: Tensor) -> Tensor:
        return functional.normalize(self.widen(functional.gelu(self.narrow(self.gain * features))))
