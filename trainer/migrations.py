"""What only models of format 1 need: the settings that they lack, and their `core`, which cannot be fitted again.

That `core`'s five heads are each standardised to z. With d the weighted mean z of the four distances:
score = softplus(FAR asinh(d / FAR) + weight softplus(2 (z_blemish - ALARM)) / 2)
"""

import math
from typing import ClassVar, Self

import torch
from torch import Tensor
from torch.nn import functional

from coreshift.config.images import Backbone
from coreshift.nn.backbones import Network
from coreshift.nn.devices import full_precision
from coreshift.trainer.detectors import DetectorSpec, Encoder, Features, Scorer, Settings
from coreshift.trainer.detectors.base import focus
from coreshift.trainer.detectors.base.gaussians import shrunk_covariance, whitening

# By detector: the values of later `score` settings at which a model scores as it did.
IMPLIED_SCORING: dict[str, dict[str, float]] = {"cts": {"whitened_share": 0}}

DEPTHS = (5 / 12, 8 / 12, 10 / 12, 1)  # two blocks for the patches, and two for the whole object
FINAL_SHARE = 0.6
SEMANTIC_WINDOW, SHAPE_WINDOW = 0.13, 0.4  # twice the variance, where the crop runs from -1 to 1
WHOLE = ("semantic", "shape", "silhouette")
HEADS = (*WHOLE, "patch", "blemish")
FAR, ALARM = 1.5, 2.5  # deviations
SITE_SHARE = 0.5  # of the covariance, after `adapt`


class Training(Backbone):
    rejects_unknown_keys: ClassVar[bool] = False  # those that only fitting read
    shape: Backbone


class Scoring(Settings):
    weights: dict[str, float]
    bank: int
    patches: int


class CroppingEncoder(Encoder[Training]):
    """Two frozen networks look at a crop around the object."""

    reach: Tensor

    def __init__(self, settings: Training, pretrained: bool) -> None:
        super().__init__(settings, pretrained)
        self.main = Network(settings, pretrained)
        self.shape = Network(settings.shape, pretrained)
        self.blocks = [round(depth * len(self.main.stages)) - 1 for depth in DEPTHS]
        self.register_buffer("reach", torch.tensor(math.inf))

    def encode(self, pixels: Tensor) -> Features:
        with full_precision(pixels):
            box = focus.find_box(pixels, self.reach)
            pixels = focus.crop(pixels, box, self.settings.size)
            close_reach = torch.where(self.reach.isinf(), self.reach, focus.CLOSE_REACH)
            close = focus.crop(pixels, focus.find_box(pixels, close_reach), self.settings.shape.size)
            both = torch.cat([close, focus.silhouette(close).expand_as(close)])
        (last,) = self.shape.maps(both, [len(self.shape.stages) - 1])
        shape, silhouette = _centre_pooled(last, SHAPE_WINDOW).unflatten(0, (2, -1)).unbind()
        early, middle, late, final = self.main.maps(pixels, self.blocks, norm=True)
        semantic = [_centre_pooled(late, SEMANTIC_WINDOW), FINAL_SHARE * _centre_pooled(final, SEMANTIC_WINDOW)]
        early, middle = (functional.normalize(maps.flatten(2).mT.float(), dim=2) for maps in (early, middle))
        patches = functional.normalize(early + middle, dim=2)
        patches = patches.half() if torch.is_autocast_enabled(patches.device.type) else patches
        whole = {"semantic": torch.cat(semantic, 1), "shape": shape, "silhouette": silhouette}
        return whole | {"patches": patches, "box": box}


class FiveHeadScorer(Scorer[Scoring]):
    bank: Tensor  # (patches, d)
    direction: Tensor  # (d,)
    centre: Tensor  # (heads,)
    scale: Tensor

    def score(self, features: Features) -> Tensor:
        offsets = {name: features[name] - self.get_buffer(f"{name}_mean") for name in WHOLE}
        whole = [(offsets[name] @ self.get_buffer(f"{name}_whitener")).square().sum(1) for name in WHOLE]
        local = self._patch_heads(features["patches"])
        strangest = local.topk(min(self.settings.patches, local.shape[1]), 1).values.mean(1)
        deviations = (torch.cat([(torch.stack(whole, 1) + 1e-6).log(), strangest], 1) - self.centre) / self.scale

        weights = deviations.new_tensor([self.settings.weights[name] for name in HEADS])
        distance = deviations[:, :-1] @ weights[:-1] / (weights[:-1].sum() + 1e-9)
        alarm = weights[-1] * functional.softplus(deviations[:, -1] - ALARM, beta=2)
        return functional.softplus(FAR * torch.asinh(distance / FAR) + alarm)

    def adapted(self, site: Features) -> Self:
        """Take the site's means, blend its covariances in, and put its patches in place of any earlier site's."""
        patches = site["patches"].flatten(0, 1).float()
        order = torch.randperm(len(patches), generator=torch.Generator().manual_seed(0))
        state = {"bank": torch.cat([self.bank[: self.settings.bank], patches[order[: self.settings.bank // 2]]])}
        for name in WHOLE:
            mean = site[name].mean(0)
            covariance = shrunk_covariance((site[name] - mean).double(), 0)
            blend = self.get_buffer(f"{name}_covariance").lerp(covariance, SITE_SHARE)
            state |= {f"{name}_mean": mean, f"{name}_whitener": whitening(blend).float()}
        return self.changed(state)

    def evidence(self, features: Features) -> dict[str, Tensor]:
        deviations = (self._patch_heads(features["patches"]) - self.centre[-2:]) / self.scale[-2:]
        side = math.isqrt(deviations.shape[1])
        maps = functional.softplus(deviations).sum(2).unflatten(1, (1, side, side))
        # Put the crop's map back in its place, with zeros around it.
        box, size = features["box"], 4 * side
        inverse = torch.cat([-box[:, :2], torch.ones_like(box[:, 2:])], 1) / box[:, 2:]
        framed = functional.pad(focus.stretch(maps, size), [1] * 4)
        return {"patch": functional.avg_pool2d(focus.crop(framed, inverse * size / (size + 2), size), 2)[:, 0]}

    def _patch_heads(self, patches: Tensor) -> Tensor:
        """(n, patches, 2)"""
        patches = patches.float()
        nearest = (patches @ self.bank.T).amax(2)
        along = patches @ self.direction
        return torch.stack([(1 - nearest).clamp(min=1e-4).log(), along - focus.median(along)], 2)


def _centre_pooled(maps: Tensor, window: float) -> Tensor:
    """The unit-length mean of (n, c, h, w) maps under a Gaussian window."""
    along = focus.positions(maps.shape[-1], maps) * (maps.shape[-1] / max(1, maps.shape[-1] - 1))
    return functional.normalize((maps.float() * torch.exp(-(along[:, None] ** 2 + along**2) / window)).sum((2, 3)))


CORE = DetectorSpec(CroppingEncoder, FiveHeadScorer, Training, Scoring)
