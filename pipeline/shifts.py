"""Synthetic style shifts. Normal and novel images get the same treatment."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from coreshift.hashing import generator
from coreshift.store import Pixels

from . import corruptions, diagvib
from .workers import Arrays, Job

PASTE_SCALE = 0.9


class Original(NamedTuple):
    image: Pixels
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
        image, sha256, restyled, extra = item
        random = generator(self.seed, "shift", sha256, restyled)
        if self.shift == "diagvib":
            image = diagvib.render(image, restyled, random)
        elif restyled and extra is None:
            image = corruptions.corrupt(image, self.shift, self.severity, random)
        elif extra is not None and self.shift == "paste":
            image = shrink_and_paste(image, extra)
        elif extra is not None:
            colour = np.array(self.colours[random.integers(len(self.colours))], np.uint8)
            image = np.where(extra[..., None] > 0, image, colour)
        return {"image": image}


def shrink_and_paste(image: Pixels, photograph: Pixels) -> Pixels:
    side = round(PASTE_SCALE * len(image))
    canvas = Image.fromarray(photograph)
    canvas.paste(
        Image.fromarray(image).resize((side, side), Image.Resampling.BILINEAR),
        ((len(image) - side) // 2,) * 2,
    )
    return np.asarray(canvas)
