"""`core`'s scorer: five closed-form heads, fitted on images in many styles and put on one scale.

semantic, shape, silhouette  log Mahalanobis distance of the whole object's feature
patch                        log cosine distance of the strangest patches to their nearest normal patch
blemish                      how far some patches stand out from the rest along Fisher's direction to crafted blemishes

With each head standardised to z, and d the weighted mean z of the four distances:
score = softplus(FAR asinh(d / FAR) + weight softplus(2 (z_blemish - ALARM)) / 2)
"""

import math
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from . import focus
from .base import Features, Scorer, take
from .gaussians import covariance, whitening

WHOLE = ("semantic", "shape", "silhouette")
HEADS = (*WHOLE, "patch", "blemish")
FOLDS, MOST_HELD_OUT = 4, 40
PATCH_SHRINKAGE = 0.45
FAR = 1.5  # deviations. Beyond this a distance counts for less and less, since an unseen style raises it too
ALARM = 2.5  # deviations. Below this the blemish head is mostly noise
SITE_SHARE = 0.5  # of the covariance, after `adapt`


class CoreScorer(Scorer):
    cross_fits = True
    bank: Tensor  # (patches, d)
    direction: Tensor  # (d,)
    centre: Tensor  # (heads,): each head's mean and deviation on unseen normal images in other styles
    scale: Tensor

    def fit(self, features: Features) -> Self:
        folds, held_out = torch.arange(len(features["box"])) % FOLDS, []
        for fold in folds.unique() if len(folds) > 1 else ():
            rows = torch.nonzero(folds == fold)[:MOST_HELD_OUT, 0]
            views = {name: features[f"view_{name}"][rows].flatten(0, 1)[:MOST_HELD_OUT] for name in (*WHOLE, "patches")}
            held_out.append(self.refitted(take(features, folds != fold)).heads(views))
        heads = torch.cat(held_out or [torch.zeros(1, len(HEADS))])
        self.keep({"centre": heads.mean(0), "scale": heads.std(0, correction=0) + 1e-3})
        self.keep(_fit_heads(features, self.settings.bank))
        return self

    def refitted(self, features: Features) -> Self:
        return self.changed(_fit_heads(features, self.settings.bank))

    def adapted(self, site: Features) -> Self:
        """Take the site's means, blend its covariances in, and add its patches to the bank."""
        patches = site["patches"].flatten(0, 1).float()
        state = {"bank": torch.cat([self.bank, _sample(patches, self.settings.bank // 2)])}
        for name in WHOLE:
            mean = site[name].mean(0)
            blend = self.get_buffer(f"{name}_covariance").lerp(covariance(site[name] - mean, 0), SITE_SHARE)
            state |= {f"{name}_mean": mean, f"{name}_whitener": whitening(blend).float()}
        return self.changed(state)

    def patch_heads(self, patches: Tensor) -> Tensor:
        """(n, patches, 2)"""
        patches = patches.float()
        # A matrix product, which torch computes twice as fast on AMD processors when it is written as a convolution.
        maps, bank = patches[:, :, None].permute(0, 3, 1, 2), self.bank[..., None, None]
        nearest = torch.cat([functional.conv2d(part, bank).amax(1)[..., 0] for part in maps.split(2)])
        along = patches @ self.direction
        # Style moves all of an image's patches alike, and a blemish moves a few.
        return torch.stack([(1 - nearest).clamp(min=1e-4).log(), along - focus.median(along)], 2)

    def heads(self, features: Features) -> Tensor:
        """(n, heads)"""
        whole = [
            ((features[name] - self.get_buffer(f"{name}_mean")) @ self.get_buffer(f"{name}_whitener")).square().sum(1)
            for name in WHOLE
        ]
        local = self.patch_heads(features["patches"])
        strangest = local.topk(min(self.settings.patches, local.shape[1]), 1).values.mean(1)
        return torch.cat([(torch.stack(whole, 1) + 1e-6).log(), strangest], 1)

    def deviations(self, features: Features) -> Tensor:
        return (self.heads(features) - self.centre) / self.scale

    def forward(self, features: Features) -> Tensor:
        return self.fuse(self.deviations(features))

    def fuse(self, deviations: Tensor) -> Tensor:
        weights = deviations.new_tensor([getattr(self.settings.weights, name) for name in HEADS])
        distance = deviations[:, :-1] @ weights[:-1] / (weights[:-1].sum() + 1e-9)
        alarm = weights[-1] * functional.softplus(deviations[:, -1] - ALARM, beta=2)
        return functional.softplus(FAR * torch.asinh(distance / FAR) + alarm)

    def evidence(self, features: Features, size: int) -> Tensor:
        deviations = (self.patch_heads(features["patches"]) - self.centre[-2:]) / self.scale[-2:]
        maps = functional.softplus(deviations).sum(2).unflatten(1, (1, math.isqrt(deviations.shape[1]), -1))
        return focus.uncrop(maps, features["box"], size)[:, 0]


def _fit_heads(features: Features, bank_size: int) -> dict[str, Tensor]:
    state: dict[str, Tensor] = {}
    for name in WHOLE:
        points = torch.cat([features[name], features[f"view_{name}"].flatten(0, 1)])
        spread = covariance(points - points.mean(0))
        state |= {
            f"{name}_mean": points.mean(0),
            f"{name}_covariance": spread,
            f"{name}_whitener": whitening(spread).float(),
        }
    bank = torch.cat([_sample(features[name].flatten(0, -2), bank_size // 2) for name in ("patches", "view_patches")])
    mean, blemish = bank.mean(0), features["blemish"].sum(0) / (features["blemish_area"].sum() + 1e-6)
    whitener = whitening(covariance(bank - mean, PATCH_SHRINKAGE)).float()
    direction = whitener @ functional.normalize((blemish - mean) @ whitener, dim=0)
    return state | {"bank": bank, "direction": direction}


def _sample(rows: Tensor, count: int) -> Tensor:
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:count]].float()
