"""Score the images that a user gives, as a stream in flat memory."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from coreshift.images.inputs import Named
from coreshift.images.tiles import Box, tile_spans
from coreshift.trainer.calibration.drift import Drift, find_drift, style_of
from coreshift.trainer.embedding.encode import Embedded, in_batches
from coreshift.trainer.embedding.given import embed, stream_tiles
from coreshift.trainer.inference.maps import smooth, stitch, tile_evidence
from coreshift.trainer.model import Model

Map = NDArray[np.float32]
FAINTEST_HEAT = 0.25  # of an image that scores like a usual normal one


@dataclass(frozen=True)
class Prediction:
    """The result for one image. `p_value` and `novel` are None if the model has too few calibration images."""

    path: str
    score: float  # higher is more novel
    p_value: float | None  # the chance that a normal image scores as high
    novel: bool | None
    map: Map | None = field(default=None, repr=False)  # (height, width): where the score comes from
    pixel_threshold: float | None = None  # of `map`; None in a model of format 1

    @property
    def mask(self) -> NDArray[np.bool_] | None:
        """(height, width): where the map exceeds what it reaches anywhere in most normal images."""
        return None if self.map is None or self.pixel_threshold is None else self.map > self.pixel_threshold

    @property
    def boxes(self) -> list[Box]:
        """(left, top, right, bottom) around each connected part of the mask. Right and bottom lie just outside it."""
        if (mask := self.mask) is None or not mask.any():
            return []
        from scipy import ndimage

        parts = ndimage.find_objects(ndimage.label(mask, np.ones((3, 3)))[0])
        return [Box(across.start, down.start, across.stop, down.stop) for down, across in parts]


class DriftMonitor:
    """Remembers the last `window` images, or all of them, to judge them as a batch."""

    def __init__(self, model: Model, window: int | None = None) -> None:
        self.model = model
        self.seen: deque[tuple[float, bool, Map]] = deque(maxlen=window)

    def watch(self, results: Iterable[tuple[Embedded, Prediction]]) -> Iterator[tuple[Embedded, Prediction]]:
        """Pass the results on, and remember them."""
        for image, result in results:
            self.seen.append((result.score, bool(result.novel), style_of(image.tiles)))
            yield image, result

    def verdict(self) -> Drift | None:
        if not self.seen or self.model.threshold is None:
            return None
        scores, flags, styles = map(np.array, zip(*self.seen, strict=True))
        site = self.model.memory.current
        normal_styles = site.reference.style.numpy() if site and site.reference else None
        rate = self.model.card.false_alarm_rate if self.model.card.threshold is None else self.model.expected_rate.mean
        return find_drift(scores, int(flags.sum()), styles, normal_styles, rate)


def predict(
    model: Model, inputs: Iterable[Named], unreadable: list[str], with_maps: bool = False
) -> Iterator[tuple[Embedded, Prediction]]:
    """Yield each readable image with its result. The others are named in `unreadable`."""
    preprocessing = model.card.preprocessing
    tiled = stream_tiles(inputs, preprocessing, unreadable, model.embedder.batch_size(preprocessing.size))
    embedded = embed(model.embedder, tiled, preprocessing.size)
    return predict_embedded(model, embedded, with_maps)


def predict_embedded(
    model: Model, images: Iterable[Embedded], with_maps: bool = False
) -> Iterator[tuple[Embedded, Prediction]]:
    rows = model.embedder.batch_size(model.card.preprocessing.size)
    for batch in in_batches(images, lambda image: len(image.tiles), rows):
        scores = model.scores(batch)
        for image, score, p_value, novel in zip(batch, scores.tolist(), *model.verdicts(scores), strict=True):
            located = (image_map(model, image), model.pixel_threshold) if with_maps else (None, None)
            yield image, Prediction(image.name, score, p_value, novel, *located)


def image_map(model: Model, image: Embedded) -> Map:
    """(height, width), at the image's own size."""
    tile_maps = model.tile_maps(tile_evidence(model.embedder, model.scorer, image))
    return stitch(tile_maps, *tile_spans(*image.size, model.card.preprocessing), *image.size).numpy()


def strangest_tile(model: Model, image: Embedded, score: float, side: int) -> tuple[int, Map]:
    """The index of the tile that scores highest, and its (side, side) heat."""
    index = int(model.tile_scores(image.features).argmax()) if len(image.tiles) > 1 else 0
    tile_maps = model.tile_maps(tile_evidence(model.embedder, model.scorer, image))
    return index, as_heat(model, smooth(tile_maps[index], side).numpy(), score)


def as_heat(model: Model, raw_map: Map, score: float) -> Map:
    """A map for the eye, in [0, 1]: zero at its median, and fading for an image below the threshold."""
    step = 1 + raw_map.size // 2**18
    heat = (raw_map - np.median(raw_map.ravel()[::step])).clip(0)
    heat = (heat / (heat.max() + 1e-20)) ** 2
    if (limit := model.threshold) is not None and len(model.calibration):
        usual = float(model.calibration.median())
        heat *= np.clip((score - usual) / max(limit - usual, 1e-9), FAINTEST_HEAT, 1)
    return np.asarray(heat, np.float32)
