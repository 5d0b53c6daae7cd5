"""`core`'s encoder: two frozen networks look at the object, in its own style and in many others."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from coreshift.backbones import Network, to_float
from coreshift.config.trainer import CoreTraining
from coreshift.devices import full_precision
from coreshift.errors import CoreshiftError

from . import focus, interventions
from .base import Encoder, Features

DEPTHS = (5 / 12, 8 / 12, 10 / 12, 1)  # two blocks for the patches, and two for the whole object
FINAL_SHARE = 0.6
SEMANTIC_WINDOW, SHAPE_WINDOW = 0.13, 0.4  # twice the variance, where the crop runs from -1 to 1
CLOSE_REACH = 2.4  # spreads; the close crop may cut off the object's rim, and with it most clutter
COVERED = 0.75  # the share of training images whose whole object must fit in the crop


class CoreEncoder(Encoder):
    uses = (focus.__name__, interventions.__name__)
    studies = True
    reach: Tensor

    def __init__(self, settings: CoreTraining, pretrained: bool) -> None:
        super().__init__(settings, pretrained)
        self.settings, self.most_images = settings, settings.most_images
        self.main, self.shape = Network(settings, pretrained), Network(settings.shape, pretrained)
        self.blocks = [round(depth * len(self.main.stages)) - 1 for depth in DEPTHS]
        if len({stage["num_chs"] for stage in self.main.stages}) > 1 or len(set(self.blocks)) < len(DEPTHS):
            raise CoreshiftError(
                f"train.core.backbone must be a plain vision transformer of six blocks or more, and "
                f"`{settings.backbone}` is not. Other networks fit train.core.shape.backbone."
            )
        self.register_buffer("reach", torch.tensor(math.inf))

    def prepare(self, batches: Iterable[Tensor]) -> None:
        if "scale" not in self.settings.not_style:
            self.reach = torch.cat([focus.reach_needed(to_float(images)) for images in batches]).quantile(COVERED)

    def encode(self, pixels: Tensor) -> Features:
        with full_precision(pixels):
            box = focus.find_box(pixels, self.reach)
            pixels = focus.crop(pixels, box, self.settings.size)
            close_reach = torch.where(self.reach.isinf(), self.reach, CLOSE_REACH)
            close = focus.crop(pixels, focus.find_box(pixels, close_reach), self.settings.shape.size)
            both = torch.cat([close, focus.silhouette(close).expand_as(close)])
        (last,) = self.shape.maps(both, [len(self.shape.stages) - 1])
        shape, silhouette = centre_pooled(last, SHAPE_WINDOW).unflatten(0, (2, -1)).unbind()
        early, middle, late, final = self.main.maps(pixels, self.blocks, norm=True)
        semantic = [centre_pooled(late, SEMANTIC_WINDOW), FINAL_SHARE * centre_pooled(final, SEMANTIC_WINDOW)]
        whole = {"semantic": torch.cat(semantic, 1), "shape": shape, "silhouette": silhouette}
        return whole | {"patches": patch_features(early, middle), "box": box}

    def study(self, images: Tensor, generators: Sequence[np.random.Generator], count: int) -> Features:
        """Features of each image in other styles, (n, views, ...), and the summed patches of blemishes on it."""
        settings, chance = self.settings, interventions.Chance(generators, images.device)
        pixels, views = to_float(images, settings.size), []
        for _ in range(min(settings.views, max(1, round(settings.view_budget / count)))):
            with full_precision(pixels):
                view = interventions.reframe(pixels, chance, settings.not_style)
                view = interventions.restyle(view, chance, settings.not_style)
            views.append(self.encode(view))
        with full_precision(pixels):
            features = {f"view_{name}": torch.stack([view[name] for view in views], 1) for name in views[0]}
            pixels = focus.crop(pixels, focus.find_box(pixels, self.reach), settings.size)
        blemishes = [self._blemish(pixels, chance) for _ in range(math.ceil(len(views) / 2))]
        total, area = (torch.stack(parts).sum(0) for parts in zip(*blemishes, strict=True))
        return features | {"blemish": total, "blemish_area": area}

    def _blemish(self, pixels: Tensor, chance: interventions.Chance) -> tuple[Tensor, Tensor]:
        with full_precision(pixels):
            view, mask = interventions.blemish(pixels, chance)
            view = interventions.restyle(view, chance, self.settings.not_style)
        early, middle = self.main.maps(view, self.blocks[:2], norm=True)
        inside = functional.adaptive_avg_pool2d(mask, early.shape[-1]).flatten(1)[..., None] ** 2
        return (inside * patch_features(early, middle)).sum(1), inside.sum(1)


def centre_pooled(maps: Tensor, window: float) -> Tensor:
    """The unit-length mean of (n, c, h, w) maps under a Gaussian window, since the crop has centred the object."""
    along = focus.positions(maps.shape[-1], maps) * (maps.shape[-1] / max(1, maps.shape[-1] - 1))
    return functional.normalize((maps.float() * torch.exp(-(along[:, None] ** 2 + along**2) / window)).sum((2, 3)))


def patch_features(early: Tensor, middle: Tensor) -> Tensor:
    """(n, patches, d), of unit length. A transformer's blocks share one basis, so their outputs can be added."""
    early, middle = (functional.normalize(maps.flatten(2).mT.float(), dim=2) for maps in (early, middle))
    patches = functional.normalize(early + middle, dim=2)
    # Patches are most of a run's size, and under bf16 they have no more precision than float16 holds.
    return patches.half() if torch.is_autocast_enabled(patches.device.type) else patches
