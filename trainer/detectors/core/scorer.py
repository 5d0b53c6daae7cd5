"""`core`'s scorer: three heads in closed form.

whole    the log mean cosine distance to the nearest training images, once what a new camera moves is whitened away
patch    the log Mahalanobis distance of the strangest patches from the normal patches at their position
blemish  how far some patches stand out along Fisher's direction from normal patches to crafted blemishes
"""

from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from coreshift.config.images import Preprocessing
from coreshift.trainer.detectors import Features, Scorer
from coreshift.trainer.detectors.base.gaussians import low_rank_whitening, shrink, whiten, whitening
from coreshift.trainer.detectors.base.patches import as_grid, leaving_out_patches, log_distances, patch_statistics
from coreshift.trainer.detectors.base.scorers import Head
from coreshift.trainer.detectors.core.settings import BY_KIND, CoreScoring

SMALLEST_DISTANCE = 1e-5  # below this lies rounding


class CoreScorer(Scorer[CoreScoring]):
    scores_on_gpu = True
    leaving_out = staticmethod(leaving_out_patches)
    style_directions: Tensor  # (r, d): what restyling moves
    bank: Tensor  # (images and views, d), whitened and of unit length
    patch_means: Tensor  # (patches, d)
    patch_covariance: Tensor  # (d, d)
    patch_whitener: Tensor  # (d, d)
    blemish_direction: Tensor  # (d,)

    @classmethod
    def settings_for(cls, settings: CoreScoring, preprocessing: Preprocessing) -> CoreScoring:
        usual = BY_KIND[preprocessing.looking_for]
        weights = usual.weights.model_copy(update=settings.weights.model_dump(exclude_none=True))
        return settings.model_copy(update={"weights": weights, "knee": settings.knee or usual.knee})

    @property
    def heads(self) -> list[Head]:
        # An unseen style raises both distances, so large ones may count for less. It does not raise `blemish`.
        weights, knee = self.settings.weights, self.settings.knee
        return [
            Head("whole", weights.whole or 0, knee),
            Head("patch", weights.patch or 0, knee),
            Head("blemish", weights.blemish or 0),
        ]

    def fit(self, features: Features) -> None:
        settings = self.settings
        images, views = features["whole"], features["view_sample"]
        self.style_directions = low_rank_whitening((views - images[:, None]).flatten(0, 1), settings.style_shrinkage)
        self.bank = self._on_sphere(torch.cat([images, views[:, 0]]))

        self.patch_means, self.patch_covariance = patch_statistics(features)
        self.patch_whitener = whitening(shrink(self.patch_covariance, settings.patch_shrinkage)).float()

        whitener = whitening(shrink(self.patch_covariance, settings.blemish_shrinkage)).float()
        self.blemish_direction = whitener @ functional.normalize(features["blemish"].sum((0, 1)) @ whitener, dim=0)

    def adapted(self, site: Features) -> Self:
        """Move the bank to the site's mean and add the site's images, and blend the site's patch statistics in."""
        share, images = self.settings.site_share, self._on_sphere(site["whole"])
        moved = functional.normalize(self.bank - self.bank.mean(0) + images.mean(0))
        means, covariance = patch_statistics(site)
        covariance = self.patch_covariance.lerp(covariance, share)
        return self.changed(
            {
                "bank": torch.cat([moved, images]),
                "patch_means": self.patch_means.lerp(means, share),
                "patch_whitener": whitening(shrink(covariance, self.settings.patch_shrinkage)).float(),
            }
        )

    def score(self, features: Features) -> Tensor:
        similarity = self._on_sphere(features["whole"]) @ self.bank.T
        nearest = similarity.topk(min(self.settings.neighbours, len(self.bank))).values
        scores = [(1 - nearest.mean(1)).clamp(min=SMALLEST_DISTANCE).log()]
        for values in (maps.flatten(1) for maps in self.evidence(features).values()):
            scores.append(values.topk(min(self.settings.patches, values.shape[1])).values.mean(1))
        return torch.stack(scores, 1)

    def evidence(self, features: Features) -> dict[str, Tensor]:
        offsets = features["patches"].float() - self.patch_means
        blemish = as_grid(offsets @ self.blemish_direction)
        # A blemish spans several patches, so its neighbours count as much as a patch itself.
        around = functional.avg_pool2d(blemish[:, None], 3, 1, 1, count_include_pad=False)[:, 0]
        return {"patch": as_grid(log_distances(offsets, self.patch_whitener)), "blemish": (blemish + around) / 2}

    def _on_sphere(self, whole: Tensor) -> Tensor:
        return functional.normalize(whiten(whole, self.style_directions))
