"""Synthetic style shifts. Normal and novel images get the same treatment."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from coreshift.images import Pixels
from coreshift.pipeline.shifts import corruptions, diagvib
from coreshift.pipeline.workers.jobs import Arrays, Job
from coreshift.storage.hashing import generator

PASTE_SCALE = 0.9


class Original(NamedTuple):
    tiles: Pixels  # only a corruption meets more than one
    sha256: str
    restyled: bool
    extra: Pixels | None  # the object's mask, or the photograph to paste on


@dataclass(frozen=True)
class Restyle(Job[Original]):
    shift: str
    severity: int
    colours: tuple[tuple[int, int, int], ...]
    seed: int

    title = "shift"
    code = (__name__, diagvib.__name__, corruptions.__name__, "pillow", "imagecorruptions-imaug")

    def one(self, item: Original) -> Arrays:
        random = generator(self.seed, "shift", item.sha256, item.restyled)
        return {"tiles": np.stack([self._shifted(tile, item, random) for tile in item.tiles])}

    def _shifted(self, image: Pixels, item: Original, random: np.random.Generator) -> Pixels:
        if self.shift == "diagvib":
            return diagvib.render(image, item.restyled, random)
        if not item.restyled:
            return image
        if item.extra is None:
            return corruptions.corrupt(image, self.shift, self.severity, random)
        if self.shift == "paste":
            return shrink_and_paste(image, item.extra)
        colour = np.array(self.colours[random.integers(len(self.colours))], np.uint8)
        return np.where(item.extra[..., None] > 0, image, colour)


def shrink_and_paste(image: Pixels, photograph: Pixels) -> Pixels:
    side = round(PASTE_SCALE * len(image))
    canvas = Image.fromarray(photograph)
    canvas.paste(
        Image.fromarray(image).resize((side, side), Image.Resampling.BILINEAR),
        ((len(image) - side) // 2,) * 2,
    )
    return np.asarray(canvas)
