"""`mahalanobis`: the squared Mahalanobis distance to the nearest k-means cluster, on a frozen backbone."""

from pydantic import PositiveInt
from torch import Tensor

from coreshift.config.images import Backbone
from coreshift.trainer.detectors import DetectorSpec, Features, Settings
from coreshift.trainer.detectors.base.frozen import FrozenEncoder, FrozenScorer
from coreshift.trainer.detectors.base.gaussians import distance_to_clusters, fit_clusters


class MahalanobisScoring(Settings):
    clusters: PositiveInt = 1


class MahalanobisScorer(FrozenScorer[MahalanobisScoring]):
    means: Tensor  # (clusters, d)
    whiteners: Tensor  # (clusters, d, d)

    def fit(self, features: Features) -> None:
        super().fit(features)
        self.means, self.whiteners = fit_clusters(features["encoder"], self.settings.clusters)

    def score(self, features: Features) -> Tensor:
        return distance_to_clusters(features["encoder"], self.means, self.whiteners)


DETECTOR = DetectorSpec(FrozenEncoder, MahalanobisScorer, Backbone, MahalanobisScoring)
