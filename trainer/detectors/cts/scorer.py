"""CTS's discrepancy between the teacher's output t and the student's s.

score = (1 - cos(t, s))^(1 - w) * (the squared Mahalanobis distance of t - s from that of training images)^w

The cosine holds what the twins taught. The distance also sees novelty that is unlike any twin.
"""

import torch
from torch import Tensor
from torch.nn import functional

from coreshift.trainer.detectors import Features, Scorer
from coreshift.trainer.detectors.base.features import row_count, take
from coreshift.trainer.detectors.base.gaussians import low_rank_whitening, whiten, whitened_rows
from coreshift.trainer.detectors.cts.settings import CtsScoring

SMALLEST = 1e-12  # keeps the gradient of a power finite


class CtsScorer(Scorer[CtsScoring]):
    scores_on_gpu = True
    usual_difference: Tensor  # (d,)
    directions: Tensor  # (r, d): those in which the training images' differences vary

    def fit(self, features: Features) -> None:
        if self.settings.whitened_share:
            means = {name: values.mean(0, keepdim=True) for name, values in features.items()}
            self.usual_difference = torch.sub(*self._outputs(means))[0]
            differences = torch.sub(*self._outputs(take(features, whitened_rows(row_count(features)))))
            self.directions = low_rank_whitening(differences - self.usual_difference, self.settings.shrinkage)

    def score(self, features: Features) -> Tensor:
        teacher, student = self._outputs(features)
        # For unit vectors this is 1 - cos, without the cancellation near 1.
        cosine_distance = (functional.normalize(teacher) - functional.normalize(student)).square().sum(1) / 2
        if not (share := self.settings.whitened_share):
            return cosine_distance
        whitened_distance = whiten(teacher - student - self.usual_difference, self.directions).square().sum(1)
        score: Tensor = (cosine_distance + SMALLEST) ** (1 - share) * (whitened_distance + SMALLEST) ** share
        return score

    def _outputs(self, features: Features) -> tuple[Tensor, Tensor]:
        teacher, student = (
            torch.cat([features[name], self.settings.head_weight * features[f"{name}_head"]], 1)
            for name in ("teacher", "student")
        )
        return teacher, student
