"""Show where an image's score comes from."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from coreshift.backbones import to_float
from coreshift.config.images import Preprocessing
from coreshift.errors import CoreshiftError
from coreshift.images import central_box, open_rgb
from coreshift.overlays import overlay
from coreshift.store import Pixels

from .detectors.base import Features
from .model import Model


def heat_maps(model: Model, images: Pixels, features: Features) -> NDArray[np.float32]:
    """(n, size, size) in [0, 1], fading for images below the threshold.

    A scorer that has no map of its own gets the smoothed size of its score's gradient.
    """
    size = images.shape[1]
    if (evidence := model.scorer.evidence(features, size)) is not None:
        maps = gaussian_filter(evidence.numpy(), (0, size / 64, size / 64))
    else:
        pixels = to_float(torch.tensor(images).to(model.hardware.device)).requires_grad_()
        total = model.scorer({name: values.cpu() for name, values in model.encoder.encode(pixels).items()}).sum()
        maps = gaussian_filter(torch.autograd.grad(total, pixels)[0].abs().sum(1).cpu(), (0, size / 24, size / 24))
    maps = (maps - np.median(maps, (1, 2), keepdims=True)).clip(0)
    maps /= maps.max((1, 2), keepdims=True) + 1e-20
    if (limit := model.threshold) is not None:
        usual = float(model.calibration.median())
        maps *= ((model.scorer(features).numpy() - usual) / max(limit - usual, 1e-9)).clip(0.25, 1)[:, None, None]
    return np.asarray(maps, np.float32)


class Overlays:
    """Writes each input's overlay at its own size, under the input's path with .png added."""

    def __init__(self, folder: Path, inputs: Sequence[Path], preprocessing: Preprocessing) -> None:
        self.folder, self.preprocessing = folder, preprocessing
        for path in inputs:
            if folder.resolve().is_relative_to(path.resolve()):
                raise CoreshiftError(
                    f"--heatmaps {folder} lies in the input {path}, where overlays would be scored next time. "
                    "Choose another folder."
                )
        self.root = os.path.commonpath([_absolute(path if path.is_dir() else path.parent) for path in inputs])

    def write(self, source: Path, heat: NDArray[np.float32]) -> None:
        image, crop = open_rgb(source, self.preprocessing.bit_depth), self.preprocessing.crop
        box = central_box(image.size, crop or max(image.size))
        image.paste(overlay(image.crop(box), heat), box)
        target = self.folder / f"{_absolute(source).relative_to(self.root)}.png"
        target.parent.mkdir(parents=True, exist_ok=True)
        image.save(target, compress_level=1)


def _absolute(path: Path) -> Path:
    """Without `..`, and without following links, which would scatter a folder's overlays."""
    return Path(os.path.normpath(path.absolute()))
