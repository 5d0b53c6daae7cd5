"""CVT: Contrastive Vision Transformer for Self-Supervised Out-of-Distribution Detection.

An online network predicts a momentum network's output for another view, against two queues of earlier
outputs. The score is the smallest Mahalanobis distance to the clusters of the training features.
"""

import copy
import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from coreshift.backbones import Network, resize, to_float
from coreshift.config.trainer import CvtTraining
from coreshift.devices import full_precision
from coreshift.views import DRAWS, light_views

from ..ranks import spread
from .base import Encoder, Features, Objective
from .frozen import MahalanobisScorer


def perceptron(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in pairwise(widths[:-1]):
        layers += [nn.Linear(before, after, bias=False), nn.BatchNorm1d(after), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Linear(widths[-2], widths[-1]))


def info_nce(queries: Tensor, keys: Tensor, negatives: Tensor, temperature: float) -> Tensor:
    """Eq. 1-3 for unit vectors. Queries and keys are (view, n, d); each view predicts the other."""
    positive = (queries * keys.flip(0)).sum(-1, keepdim=True)
    logits = torch.cat([positive, queries @ negatives.T], -1) / temperature
    return -logits.log_softmax(-1)[..., 0].sum(0).mean()


class Queues(nn.Module):
    """One ring of keys for each view."""

    keys: Tensor  # (view, length, d)
    position: Tensor

    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.register_buffer("keys", functional.normalize(torch.randn(2, length, width), dim=-1))
        self.register_buffer("position", torch.tensor(0))

    def push(self, keys: Tensor) -> None:
        length = self.keys.shape[1]
        keys = keys[:, -length:]
        self.keys[:, (self.position + torch.arange(keys.shape[1], device=keys.device)) % length] = keys
        self.position.add_(keys.shape[1]).remainder_(length)


class CvtEncoder(Encoder):
    def __init__(self, settings: CvtTraining, pretrained: bool) -> None:
        super().__init__(settings, pretrained)
        self.settings = settings
        self.network = Network(settings, pretrained)
        self.width = settings.width or self.network.width
        self.projector = perceptron(self.network.width, settings.hidden, settings.hidden, self.width)
        self.predictor = perceptron(self.width, settings.hidden, self.width)

    def encode(self, pixels: Tensor) -> Features:
        encoded = self.network(resize(pixels, self.settings.size))
        return {"encoder": encoded, "predictor": self.predictor(self.projector(encoded)).float()}

    def objective(self, count: int) -> Objective:
        return CvtObjective(self, count)


class CvtObjective(Objective):
    def __init__(self, online: CvtEncoder, count: int) -> None:
        super().__init__()
        self.online, self.settings = online, online.settings
        self.target = copy.deepcopy(nn.Sequential(online.network, online.projector)).requires_grad_(False)
        self.queues = Queues(min(self.settings.queue, count), online.width)
        self.views = (
            self.settings.views,
            self.settings.views.model_copy(update=dict(self.settings.second_view)),
        )

    def forward(self, images: Tensor, twins: Tensor | None, random: torch.Generator) -> dict[str, Tensor]:
        outputs = spread(self._outputs, images, torch.rand(2, len(images), DRAWS, generator=random).transpose(0, 1))
        with full_precision(images):
            queries, keys = (functional.normalize(output.transpose(0, 1), dim=-1) for output in outputs)
            loss = info_nce(queries, keys, self.queues.keys.flatten(0, 1).clone(), self.settings.temperature)
            self.queues.push(keys)
        return {"info_nce": loss}

    def _outputs(self, images: Tensor, draws: Tensor) -> list[Tensor]:
        """The online and the target network's outputs, each (n, view, d)."""
        with full_precision(images):
            pixels = to_float(images)
            views = torch.cat([light_views(pixels, draws[:, index], self.views[index]) for index in range(2)])
        outputs = (self.online.encode(views)["predictor"], self.target(views))
        return [output.float().unflatten(0, (2, -1)).transpose(0, 1) for output in outputs]

    def rate_factor(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2

    @torch.no_grad()
    def after_step(self, progress: float) -> None:
        share = (1 - self.settings.momentum) * self.rate_factor(progress)
        online = [*self.online.network.parameters(), *self.online.projector.parameters()]
        for old, new in zip(self.target.parameters(), online, strict=True):
            old.lerp_(new, share)


class CvtScorer(MahalanobisScorer):
    cross_fits = False

    def points(self, features: Features) -> Tensor:
        if self.settings.features == "ensemble":
            return (features["encoder"] + features["predictor"]) / 2
        return features[self.settings.features]
