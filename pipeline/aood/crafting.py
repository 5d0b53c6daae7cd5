"""Craft auxiliary OOD twins: distort an image's core, and leave its style alone."""

import math
import sys
import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from coreshift.config.pipeline import AoodSettings
from coreshift.images import Pixels
from coreshift.pipeline.shifts import corruptions
from coreshift.pipeline.workers.jobs import Arrays, Job
from coreshift.storage.hashing import array_digest, generator

MAX_DRAWS = 10
MIRROR = cv2.BORDER_REFLECT_101
_per_thread = threading.local()


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @property
    def window(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


class Material(NamedTuple):
    image: Pixels
    saliency: Pixels
    outlier_images: list[Pixels]  # one image from aood.folder for each variant, if the method takes them


def most_salient(saliency: Pixels, height: int, width: int) -> Box:
    """The rectangle with the largest sum; among equals, the one nearest the saliency's centre of mass."""
    table = cv2.integral(saliency, sdepth=cv2.CV_64F)
    sums = table[height:, width:] - table[:-height, width:] - table[height:, :-width] + table[:-height, :-width]
    best = np.argwhere(sums == sums.max())
    positions = np.arange(len(saliency)) + 0.5
    centre = np.array([saliency.sum(1) @ positions, saliency.sum(0) @ positions]) / max(table[-1, -1], 1)
    top, left = best[np.square(best + np.array([height, width]) / 2 - centre).sum(1).argmin()]
    return Box(int(top), int(left), height, width)


def _distortions() -> dict[str, Any]:
    """albumentations' transforms keep a random generator, so each thread has its own."""
    if not hasattr(_per_thread, "distortions"):
        if "torch" not in sys.modules:  # albumentations would import it for a transform that is not used here
            sys.modules.setdefault("albumentations.pytorch", None)  # type: ignore[arg-type]
        import albumentations as a

        _per_thread.distortions = {
            "rotation": a.Rotate(limit=(60, 300), border_mode=MIRROR, p=1),
            "elastic": a.ElasticTransform(alpha=1, sigma=6, border_mode=MIRROR, p=1),
            "grid_distortion": a.GridDistortion(num_steps=4, distort_limit=(-0.9, 0.9), border_mode=MIRROR, p=1),
            "shuffle": a.RandomGridShuffle(grid=(3, 3), p=1),
            "zoom": a.Affine(scale=(1.4, 2.2), translate_percent=(-0.15, 0.15), border_mode=MIRROR, p=1),
            "cutout": a.CoarseDropout((1, 3), (0.2, 0.5), (0.2, 0.5), fill="random_uniform", p=1),
        }
    distortions: dict[str, Any] = _per_thread.distortions
    return distortions


def hard_transform(patch: Pixels, name: str, random: np.random.Generator) -> Pixels:
    transform = _distortions().get(name)
    if transform is None:
        return corruptions.corrupt(patch, name, int(random.integers(3, 6)), random)
    if name == "elastic":  # these two are in pixels, and must follow the patch's size
        transform.sigma = max(1.0, len(patch) / 12)
        transform.alpha = 6 * transform.sigma**2
    transform.set_random_seed(int(random.integers(2**31)))
    result: Pixels = transform(image=np.ascontiguousarray(patch))["image"]
    return result


def relative_change(before: Pixels, after: Pixels) -> float:
    """The mean change over the region's own contrast, so that a small or faint object counts in full."""
    planes = np.ascontiguousarray(before.transpose(2, 0, 1), np.float32)
    contrast = np.abs(planes - planes.mean((1, 2), keepdims=True)).mean()
    return float(cv2.norm(before, after, cv2.NORM_L1) / before.size / (contrast + 1))


@dataclass(frozen=True)
class Craft(Job[Material]):
    settings: AoodSettings

    title = "craft"
    code = (__name__, corruptions.__name__, "albumentations", "imagecorruptions-imaug")
    batch_size = 8
    holds_gil = True

    def one(self, item: Material) -> Arrays:
        """Only the twins' regions, as their exclusive or with the image. `changes_of` unpacks them."""
        crafted = self.twins(item)
        regions = [(twin[box.window] ^ item.image[box.window]).ravel() for twin, box in crafted]
        return {"regions": np.concatenate(regions), "boxes": np.array([box for _, box in crafted])}

    def twins(self, item: Material) -> list[tuple[Pixels, Box]]:
        """Each twin, and the region in which it differs from the image."""
        key = array_digest(item.image)
        return [
            self._twin(item, variant, generator(self.settings.seed, "aood", key, variant))
            for variant in range(self.settings.variants)
        ]

    def _twin(self, item: Material, variant: int, random: np.random.Generator) -> tuple[Pixels, Box]:
        method, image = self.settings.method, item.image
        whole = Box(0, 0, len(image), len(image))
        if method in ("folder", "mixup"):
            share = 1 if method == "folder" else random.uniform(0.3, 0.7)
            return (share * item.outlier_images[variant].astype(float) + (1 - share) * image).round().astype(
                np.uint8
            ), whole
        best, largest = (image, whole), -1.0
        for _ in range(MAX_DRAWS):
            box = whole if method == "whole" else self._region(item, random)
            patch = image[box.window]
            if method == "cutpaste":
                patch = image[_anywhere(len(image), box.height, box.width, random).window]
            else:
                for name in random.choice(self.settings.transforms, 2, replace=False):
                    patch = hard_transform(patch, name, random)
            change = relative_change(image[box.window], patch)
            if change > largest:
                twin = image.copy()
                twin[box.window] = patch
                best, largest = (twin, box), change
            if change >= self.settings.min_change:
                break
        return best

    def _region(self, item: Material, random: np.random.Generator) -> Box:
        size = len(item.image)
        area, aspect = random.uniform(*self.settings.area) * size**2, (4 / 3) ** random.uniform(-1, 1)
        height = int(np.clip(round(math.sqrt(area * aspect)), max(4, math.ceil(area / size)), size))
        width = int(np.clip(round(area / height), 4, size))
        if self.settings.method == "core":
            return most_salient(item.saliency, height, width)
        return _anywhere(size, height, width, random)


def changes_of(result: Arrays, side: int) -> Pixels:
    """(variants, side, side, 3): each twin's exclusive or with its image. Outside its region that is zero."""
    boxes = [Box(*box) for box in result["boxes"].tolist()]
    ends = np.cumsum([3 * box.height * box.width for box in boxes])
    changes = np.zeros((len(boxes), side, side, 3), np.uint8)
    for change, box, region in zip(changes, boxes, np.split(result["regions"], ends[:-1]), strict=True):
        change[box.window] = region.reshape(box.height, box.width, 3)
    return changes


def _anywhere(size: int, height: int, width: int, random: np.random.Generator) -> Box:
    return Box(int(random.integers(size - height + 1)), int(random.integers(size - width + 1)), height, width)
