"""`knn`: the mean cosine distance to the nearest training images, on a frozen backbone."""

from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

from coreshift.config.images import Backbone
from coreshift.trainer.detectors import DetectorSpec, Features, Settings
from coreshift.trainer.detectors.base.frozen import FrozenEncoder, FrozenScorer


class KnnScoring(Settings):
    neighbours: PositiveInt = 2


class KnnScorer(FrozenScorer[KnnScoring]):
    bank: Tensor  # (images, d), of unit length

    def fit(self, features: Features) -> None:
        super().fit(features)
        self.bank = functional.normalize(features["encoder"])

    def score(self, features: Features) -> Tensor:
        units = functional.normalize(features["encoder"])
        nearest = (units @ self.bank.T).topk(min(self.settings.neighbours, len(self.bank))).indices
        # Half the squared distance is 1 - cosine, without the rounding that swamps that for very similar images.
        return (units[:, None] - self.bank[nearest]).square().sum(2).mean(1) / 2


DETECTOR = DetectorSpec(FrozenEncoder, KnnScorer, Backbone, KnnScoring)
