"""Baselines on a frozen backbone's unit-length features: nearest neighbours and Mahalanobis distance."""

from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from coreshift.backbones import Network, resize
from coreshift.config.images import Backbone

from .base import Encoder, Features, Scorer
from .gaussians import covariance, whitening

SMALLEST_CLUSTER = 3


class FrozenEncoder(Encoder):
    def __init__(self, settings: Backbone, pretrained: bool) -> None:
        super().__init__(settings, pretrained)
        self.size, self.network = settings.size, Network(settings, pretrained)

    def encode(self, pixels: Tensor) -> Features:
        return {"encoder": self.network(resize(pixels, self.size))}


class KnnScorer(Scorer):
    """score(x) = the mean cosine distance to the nearest training images."""

    cross_fits = True
    bank: Tensor

    def fit(self, features: Features) -> Self:
        self.keep({"bank": functional.normalize(features["encoder"])})
        return super().fit(features)

    def score(self, features: Features) -> Tensor:
        similarity = functional.normalize(features["encoder"]) @ self.bank.T
        return 1 - similarity.topk(min(self.settings.neighbours, len(self.bank))).values.mean(1)


class MahalanobisScorer(Scorer):
    """score(x) = min over k-means clusters c of (x - mean_c)' covariance_c^-1 (x - mean_c)."""

    cross_fits = True
    means: Tensor  # (clusters, d)
    whiteners: Tensor  # (clusters, d, d)

    def points(self, features: Features) -> Tensor:
        return features["encoder"]

    def fit(self, features: Features) -> Self:
        points = functional.normalize(self.points(features).double())
        labels = torch.from_numpy(cluster(points, self.settings.clusters))
        groups = [points[labels == label] for label in labels.unique()]
        # One or two stray images have no covariance, and must not make their surroundings normal.
        groups = [group for group in groups if len(group) >= SMALLEST_CLUSTER] or [points]
        means = torch.stack([group.mean(0) for group in groups])
        whiteners = torch.stack([whitening(covariance(group - group.mean(0))) for group in groups])
        self.keep({"means": means, "whiteners": whiteners})
        return super().fit(features)

    def score(self, features: Features) -> Tensor:
        points = functional.normalize(self.points(features).double())
        return ((points - self.means[:, None]) @ self.whiteners).square().sum(-1).amin(0).float()


def cluster(points: Tensor, count: int) -> "np.ndarray[tuple[int], np.dtype[np.int32]]":
    if count == 1:
        return np.zeros(len(points), np.int32)
    from sklearn.cluster import KMeans

    return np.asarray(KMeans(min(count, len(points)), n_init=3, random_state=0).fit_predict(points.numpy()))
