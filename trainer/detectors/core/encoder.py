"""`core`'s encoder: one pass of a frozen vision transformer gives the whole image's feature and each patch's."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from coreshift.config.images import Preprocessing
from coreshift.errors import CoreshiftError
from coreshift.nn.backbones import resize
from coreshift.nn.devices import full_precision
from coreshift.nn.transformer import Transformer
from coreshift.trainer.detectors import Encoder, Features
from coreshift.trainer.detectors.base import focus
from coreshift.trainer.detectors.base.encoders import Generators
from coreshift.trainer.detectors.base.patches import centred_patches, sample_patches
from coreshift.trainer.detectors.core import augmentations
from coreshift.trainer.detectors.core.settings import CoreTraining

DARKEST = 0.1  # added to a colour before its logarithm, since the hue of near-black is noise


class CoreEncoder(Encoder[CoreTraining]):
    """Gives `whole`, (n, d), and `patches`, (n, patches, d)."""

    embeds_in_16_bits = True

    def __init__(self, settings: CoreTraining, pretrained: bool) -> None:
        super().__init__(settings, pretrained)
        self.network = Transformer(settings, pretrained)
        if pretrained and not 0 <= self.blocks[0] < self.blocks[1]:
            raise CoreshiftError(
                f"train.core.backbone must be a plain vision transformer of six blocks or more, and "
                f"`{settings.backbone}` is not. Other networks fit the detectors knn and mahalanobis."
            )

    @property
    def blocks(self) -> list[int]:
        """The early, the middle and the last block."""
        return self.network.blocks_at(self.settings.early_depth, self.settings.middle_depth, 1)

    @classmethod
    def settings_for(cls, settings: CoreTraining, preprocessing: Preprocessing, sample: Tensor) -> CoreTraining:
        size = max(settings.size, preprocessing.size) if preprocessing.looking_for == "defects" else settings.size
        silhouette = settings.silhouette
        if silhouette is None:
            may_zoom = "scale" not in settings.not_style and preprocessing.looking_for != "defects"
            silhouette = may_zoom and focus.show_small_objects(sample)
        cost = (size / settings.size) ** 2  # of a pass at the raised size
        budgets = {name: math.ceil(getattr(settings, name) / cost) for name in ("view_budget", "blemish_budget")}
        return settings.model_copy(update={"size": size, "silhouette": silhouette, **budgets})

    def encode(self, pixels: Tensor) -> Features:
        pixels = resize(pixels, self.settings.size)
        (_, early), (_, middle), (class_token, final) = self.network(pixels, self.blocks)
        with full_precision(pixels):
            weights = focus.object_weights(middle, self.settings.object_focus)
            pooled = (focus.pool(patches, weights) for patches in (final, middle))
            whole = [functional.normalize(part) for part in (class_token, *pooled)]
            patches = self._patches(early, middle, pixels)
        if self.settings.silhouette:
            whole += [self.settings.silhouette_weight * part for part in self._silhouette(pixels)]
        # Patches are most of a run's size, and under bf16 they have no more precision than float16 holds.
        is_bf16 = torch.is_autocast_enabled(pixels.device.type)
        return {"whole": torch.cat(whole, 1), "patches": patches.half() if is_bf16 else patches}

    def condense(self, features: Features, generators: Generators, count: int) -> Features:
        patches = sample_patches(features["patches"], generators, count, self.settings.patch_budget)
        return {"whole": features["whole"], **patches}

    def augment(self, pixels: Tensor, generators: Generators, count: int) -> Features:
        """Features of each image under other cameras and lights, and the summed patches of a blemish on some."""
        settings = self.settings
        pixels = resize(pixels, settings.size)
        random = augmentations.BatchRandom(generators, pixels.device)
        views = []
        for _ in range(min(settings.most_views, max(1, round(settings.view_budget / count)))):
            views.append(self.encode(self._restyle(pixels, random)))
        patches = sample_patches(views[0]["patches"], generators, count, settings.patch_budget, "view_patch")
        whole = torch.stack([view["whole"] for view in views], 1)
        return {"view_sample": whole, **patches, "blemish": self._blemishes(pixels, generators, count, views[0])}

    def _restyle(self, pixels: Tensor, random: augmentations.BatchRandom) -> Tensor:
        with full_precision(pixels):
            return augmentations.change_camera(pixels, random, keep_colour="colour" in self.settings.not_style)

    def _blemishes(self, pixels: Tensor, generators: Generators, count: int, view: Features) -> Tensor:
        """(n, 1, d): how far crafted blemishes move the patches under them, summed; zero for an image with none."""
        per_image = self.settings.blemish_budget / count
        amounts = [math.floor(min(per_image, self.settings.most_views) + each.random()) for each in generators]
        rows = [row for row, amount in enumerate(amounts) for _ in range(amount)]
        sums = torch.zeros_like(view["patches"][:, :1], dtype=torch.float32)
        if not rows:
            return sums
        random = augmentations.BatchRandom([generators[row] for row in rows], pixels.device)
        with full_precision(pixels):
            blemished, masks = augmentations.add_blemish(pixels[rows], random)
        blemished = self._restyle(blemished, random)
        (_, early), (_, middle) = self.network(blemished, self.blocks[:2])
        with full_precision(pixels):
            # Less the view's patches, which takes out what is particular to a position.
            changes = self._patches(early, middle, blemished) - view["patches"][rows]
            inside = functional.adaptive_avg_pool2d(masks, math.isqrt(changes.shape[1])).flatten(2) ** 2
            # Not a matrix product, whose last bits would depend on the image's place in the batch.
            moved = (inside.mT * changes).sum(1, keepdim=True)
            return sums.index_add_(0, torch.tensor(rows, device=pixels.device), moved)

    def _patches(self, early: Tensor, middle: Tensor, pixels: Tensor) -> Tensor:
        """(n, patches, d + 3). A transformer's blocks share one basis, so their outputs can be added."""
        texture = functional.normalize(functional.normalize(early, dim=2) + functional.normalize(middle, dim=2), dim=2)
        # A cast adds the same to every patch's log colour, which centring takes out. A part's own colour stays.
        colours = functional.avg_pool2d(pixels, self.network.patch_side)
        log_colours = (colours + DARKEST).log().flatten(2).mT
        hues = log_colours - log_colours.mean(2, keepdim=True)
        return centred_patches(torch.cat([texture, self.settings.colour_weight * hues], 2))

    def _silhouette(self, pixels: Tensor) -> list[Tensor]:
        """Unit features of the object's outline, enlarged. It needs no detail, so it is seen at half the size."""
        with full_precision(pixels):
            outline = focus.enlarged_silhouette(pixels, self.settings.size // 2)
        (_, middle), (class_token, final) = self.network(outline, self.blocks[1:])
        return [functional.normalize(part) for part in (class_token, final.mean(1), middle.mean(1))]
