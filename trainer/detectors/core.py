"""`core`'s encoder: two frozen networks look at the object, in its own style and in many others."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from coreshift.backbones import Network, resize, to_float
from coreshift.config.trainer import CoreTraining
from coreshift.devices import full_precision

from . import focus, interventions
from .base import Encoder, Features

PATCH_DEPTH = 2 / 3
COVERED = 0.75  # the share of training images whose whole object must fit in the crop


class CoreEncoder(Encoder):
    uses = (focus.__name__, interventions.__name__)
    studies = True
    reach: Tensor

    def __init__(self, settings: CoreTraining, pretrained: bool) -> None:
        super().__init__(settings, pretrained)
        self.settings, self.most_images = settings, settings.most_images
        self.main, self.shape = Network(settings, pretrained), Network(settings.shape, pretrained)
        self.register_buffer("reach", torch.tensor(math.inf))

    def prepare(self, batches: Iterable[Tensor]) -> None:
        if "scale" not in self.settings.not_style:
            self.reach = torch.cat([focus.reach_needed(to_float(images)) for images in batches]).quantile(COVERED)

    def encode(self, pixels: Tensor) -> Features:
        with full_precision(pixels):
            box = focus.find_box(pixels, self.reach)
            pixels = focus.crop(pixels, box, self.settings.size)
        semantic, patches = self._main(pixels)
        _, (last,) = self.shape.with_maps(resize(pixels, self.settings.shape.size), [len(self.shape.stages) - 1])
        # The squared norm of the last feature map is a saliency map that needs no backward pass.
        last = last.float()
        shape = (last * last.square().sum(1, keepdim=True)).sum((2, 3))
        return {"semantic": semantic, "shape": functional.normalize(shape), "patches": patches, "box": box}

    def study(self, images: Tensor, generators: Sequence[np.random.Generator], count: int) -> Features:
        """Features of each image in other styles, (n, views, ...), and the mean patch of a blemish on it."""
        settings, chance = self.settings, interventions.Chance(generators, images.device)
        pixels, views = to_float(images, settings.size), []
        for _ in range(min(settings.views, max(1, round(settings.view_budget / count)))):
            with full_precision(pixels):
                view = interventions.reframe(pixels, chance, settings.not_style)
                view = interventions.restyle(view, chance, settings.not_style)
            views.append(self.encode(view))
        with full_precision(pixels):
            view = focus.crop(pixels, focus.find_box(pixels, self.reach), settings.size)
            view, mask = interventions.blemish(view, chance)
            view = interventions.restyle(view, chance, settings.not_style)
        patches = self._main(view)[1].float()
        inside = functional.adaptive_avg_pool2d(mask, math.isqrt(patches.shape[1])).flatten(1)[..., None] ** 2
        with full_precision(pixels):
            features = {f"view_{name}": torch.stack([view[name] for view in views], 1) for name in views[0]}
        return features | {"blemish": (inside * patches).sum(1), "blemish_area": inside.sum(1)}

    def _main(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The unit-length feature of the whole image, and those of its patches: (n, patches, d)."""
        pooled, (middle,) = self.main.with_maps(pixels, [round(PATCH_DEPTH * len(self.main.stages)) - 1], norm=True)
        patches = functional.normalize(middle.float().flatten(2).mT, dim=2)
        # Patches are most of a run's size, and under bf16 they have no more precision than float16 holds.
        return functional.normalize(pooled), patches.half() if torch.is_autocast_enabled(
            pixels.device.type
        ) else patches
