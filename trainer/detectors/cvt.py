"""CVT: Contrastive Vision Transformer for Self-Supervised Out-of-Distribution Detection.

An online network predicts a momentum network's output for another view, against two queues of earlier
outputs. The score is the smallest Mahalanobis distance to the clusters of the training features.
"""

import copy
import math
from functools import cache
from itertools import pairwise
from typing import Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from coreshift.config.images import Views
from coreshift.config.schema import Share, Side
from coreshift.errors import CoreshiftError
from coreshift.nn.backbones import Network, resize, to_float
from coreshift.nn.devices import full_precision
from coreshift.nn.views import DRAWS, light_views
from coreshift.trainer.detectors import (
    DetectorSpec,
    Features,
    LoopSettings,
    Objective,
    Scorer,
    Settings,
    TrainedEncoder,
)
from coreshift.trainer.detectors.base.gaussians import distance_to_clusters, fit_clusters
from coreshift.trainer.training.ranks import distribute

EMPTY = -1  # the owner of a slot in the queues that holds no key yet


class SecondView(Settings):
    """Where BYOL's second view differs from its first."""

    blur: Share = 0.1
    solarize: Share = 0.2


class CvtTraining(LoopSettings):
    backbone: str = "vit_base_patch14_dinov2.lvd142m"
    size: Side = 168
    epochs: NonNegativeInt = 0  # training that two cores can afford only harms; the preset `cvt-paper` trains
    learning_rate: PositiveFloat = 1e-6
    weight_decay: NonNegativeFloat = 0.1
    temperature: PositiveFloat = 0.5
    momentum: Share = 0.99  # of the target network; rises to 1
    queue: PositiveInt = 4096  # shortened to the training set's size
    hidden: PositiveInt = 4096
    width: PositiveInt | None = None  # of the projector's and predictor's output; None is the encoder's
    views: Views = Views(
        jitter=0.8, brightness=0.4, contrast=0.4, saturation=0.2, hue=0.1, gray=0.2, flip=0.5, blur=1, min_crop=0.08
    )
    second_view: SecondView = SecondView()


class CvtScoring(Settings):
    features: Literal["encoder", "predictor", "ensemble"] = "encoder"
    clusters: PositiveInt = 1


def perceptron(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in pairwise(widths[:-1]):
        layers += [nn.Linear(before, after, bias=False), nn.BatchNorm1d(after), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Linear(widths[-2], widths[-1]))


def info_nce(queries: Tensor, keys: Tensor, queued: Tensor, is_negative: Tensor, temperature: float) -> Tensor:
    """Eq. 1-3 for unit vectors. Each view predicts the other.

    Args:
        queries: (view, n, d), like `keys`.
        queued: (view, length, d).
        is_negative: (n, length), the queued keys that count against each image.
    """
    positive = (queries * keys.flip(0)).sum(-1, keepdim=True)
    negatives = (queries @ queued.flatten(0, 1).T).masked_fill(~is_negative.repeat(1, 2), -torch.inf)
    logits = torch.cat([positive, negatives], -1) / temperature
    return -logits.log_softmax(-1)[..., 0].sum(0).mean()


def fingerprints(images: Tensor) -> Tensor:
    """(n,): a number for each uint8 image that only its exact copies share, but for a rare accident."""
    values = images.flatten(1).long()
    return (values * _fingerprint_weights(values.shape[1], images.device)).sum(1)


@cache
def _fingerprint_weights(count: int, device: torch.device) -> Tensor:
    return torch.randint(2**24, (count,), generator=torch.Generator().manual_seed(0)).to(device)


class Queues(nn.Module):
    """One ring of keys for each view. They start empty."""

    keys: Tensor  # (view, length, d)
    owners: Tensor  # (length,): the fingerprint of each key's image
    position: Tensor

    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.register_buffer("keys", torch.zeros(2, length, width))
        self.register_buffer("owners", torch.full((length,), EMPTY))
        self.register_buffer("position", torch.tensor(0))

    def push(self, keys: Tensor, owners: Tensor) -> None:
        length = len(self.owners)
        keys, owners = keys[:, -length:], owners[-length:]
        slots = (self.position + torch.arange(len(owners), device=keys.device)) % length
        self.keys[:, slots], self.owners[slots] = keys, owners
        self.position.add_(len(owners)).remainder_(length)

    def negatives_of(self, owners: Tensor) -> Tensor:
        """(n, length): true for the slots that hold another image's keys."""
        return (self.owners != EMPTY) & (self.owners != owners[:, None])


class CvtEncoder(TrainedEncoder[CvtTraining]):
    """The online network: a backbone, a projector and a predictor."""

    def __init__(self, settings: CvtTraining, pretrained: bool) -> None:
        super().__init__(settings, pretrained)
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
        outputs = distribute(self._outputs, images, torch.rand(2, len(images), DRAWS, generator=random).transpose(0, 1))
        with full_precision(images):
            queries, keys = (functional.normalize(output.transpose(0, 1), dim=-1) for output in outputs)
            owners = fingerprints(images)
            self.queues.push(keys, owners)  # first, so that the first step has negatives too
            is_negative = self.queues.negatives_of(owners)
            loss = info_nce(queries, keys, self.queues.keys, is_negative, self.settings.temperature)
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


class CvtScorer(Scorer[CvtScoring]):
    """Eq. 4, negated."""

    scores_on_gpu = True
    means: Tensor  # (clusters, d)
    whiteners: Tensor  # (clusters, d, d)

    def fit(self, features: Features) -> None:
        self.means, self.whiteners = fit_clusters(self._points(features), self.settings.clusters)

    def score(self, features: Features) -> Tensor:
        return distance_to_clusters(self._points(features), self.means, self.whiteners)

    def _points(self, features: Features) -> Tensor:
        if self.settings.features == "ensemble":
            return (features["encoder"] + features["predictor"]) / 2
        return features[self.settings.features]


def check_widths(training: CvtTraining, scoring: CvtScoring) -> None:
    if training.width and scoring.features == "ensemble":
        raise CoreshiftError(
            "train.cvt.width: the ensemble needs the encoder's width. Set null, or set score.cvt.features "
            "to predictor or encoder."
        )


DETECTOR = DetectorSpec(CvtEncoder, CvtScorer, CvtTraining, CvtScoring, check_widths)
