"""What the baselines share: a frozen backbone's pooled feature, and heat maps from its patches."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

from coreshift.config.images import Backbone
from coreshift.config.schema import Settings
from coreshift.nn.backbones import Network, resize
from coreshift.trainer.detectors.base import patches
from coreshift.trainer.detectors.base.encoders import Encoder, Generators
from coreshift.trainer.detectors.base.features import Features
from coreshift.trainer.detectors.base.gaussians import shrink, whitening
from coreshift.trainer.detectors.base.scorers import Scorer

MAP_DEPTH = 0.7  # of the backbone; for a ResNet, layer 3
PATCH_BUDGET = 20_000
PATCH_SHRINKAGE = 0.05


class FrozenEncoder(Encoder[Backbone]):
    """Any timm backbone's pooled feature, as `encoder`."""

    def __init__(self, settings: Backbone, pretrained: bool) -> None:
        super().__init__(settings, pretrained)
        self.network = Network(settings, pretrained)

    def encode(self, pixels: Tensor) -> Features:
        return {"encoder": self.network(resize(pixels, self.settings.size))}

    def encode_for_maps(self, pixels: Tensor) -> Features:
        stage = round(MAP_DEPTH * len(self.network.stages)) - 1
        (maps,) = self.network.maps(resize(pixels, self.settings.size), [stage])
        return {"patches": patches.centred_patches(functional.normalize(maps.flatten(2).mT.float(), dim=2))}

    def augment(self, pixels: Tensor, generators: Generators, count: int) -> Features:
        return patches.sample_patches(self.encode_for_maps(pixels)["patches"], generators, count, PATCH_BUDGET)


class FrozenScorer[SettingsT: Settings](Scorer[SettingsT]):
    """A pooled feature cannot say where a flaw lies, so the heat map is each patch's distance from normal ones."""

    scores_on_gpu = True
    patch_means: Tensor  # (patches, d)
    patch_whitener: Tensor  # (d, d)

    @staticmethod
    def leaving_out(features: Features) -> Callable[[Tensor], Features]:
        return patches.leaving_out_patches(features) if patches.has_patches(features) else Scorer.leaving_out(features)

    def fit(self, features: Features) -> None:
        if patches.has_patches(features):
            self.patch_means, covariance = patches.patch_statistics(features)
            self.patch_whitener = whitening(shrink(covariance, PATCH_SHRINKAGE)).float()

    def evidence(self, features: Features) -> dict[str, Tensor]:
        if not hasattr(self, "patch_means"):  # a model of format 1
            return {}
        distances = patches.log_distances(features["patches"] - self.patch_means, self.patch_whitener)
        return {"patch": patches.as_grid(distances)}
