"""Fit a scorer to embedded normal images, and calibrate it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from coreshift.config.images import Precision, Preprocessing
from coreshift.config.schema import Settings, validate
from coreshift.trainer.calibration import conformal
from coreshift.trainer.calibration.drift import IQR_PER_DEVIATION
from coreshift.trainer.calibration.fusion import Fusion, fit_fusion
from coreshift.trainer.calibration.reference import MapSample, measure
from coreshift.trainer.detectors import DetectorSpec
from coreshift.trainer.detectors.base.registry import find_detector
from coreshift.trainer.embedding.encode import Embedded, Embedder
from coreshift.trainer.embedding.shelf import Shelf
from coreshift.trainer.fitting.normals import MAPPED_IMAGES, MOST_HELD, Normals
from coreshift.trainer.memory import MOST_THUMBNAILS, Memory, Site, Thumbnails
from coreshift.trainer.model import FORMAT, Card, Model

FEWEST_IMAGES = 10  # however high the false-alarm rate
STRAY_DEVIATIONS = 6  # robust ones above the median. The scores of clean sets have long tails
MOST_STRAYS = 0.1  # of the images; more are a second product


@dataclass(frozen=True)
class Fitted:
    model: Model
    strays: dict[str, float]  # images that were set aside, with their scores, highest first


def distinct_images_needed(spec: DetectorSpec, rate: float) -> int:
    """A frozen encoder calibrates on all its images. A trained one holds at most half of them out."""
    calibrating = conformal.images_needed(rate)
    return max(FEWEST_IMAGES, 2 * calibrating if spec.is_trained else calibrating + 1)


def new_card(
    detector: str,
    training: Settings,
    scoring: Settings,
    preprocessing: Preprocessing,
    precision: Precision,
    seed: int,
    rate: float,
    digest: str,
) -> Card:
    """The card of a model that is about to be fitted to the images with this hash."""
    spec = find_detector(detector)
    if spec.check:
        spec.check(training, scoring)
    return Card(
        detector=detector,
        seed=seed,
        train=training.model_dump(mode="json"),
        score=spec.scorer.settings_for(scoring, preprocessing).model_dump(mode="json"),
        precision=precision,
        preprocessing=preprocessing,
        false_alarm_rate=rate,
        data={"train": digest},
        fitted_in_format=FORMAT,
    )


def fit_model(
    spec: DetectorSpec,
    card: Card,
    embedder: Embedder,
    training: Iterable[Embedded],
    held_out: Iterable[Embedded] | None,
    rows: int,
    keep_thumbnails: bool = True,
) -> Fitted:
    """Fit on `training`, which has `rows` tiles. Without `held_out` images, calibration is cross-fitted."""
    fit = partial(spec.scorer.fitted, validate(spec.score_settings, card.score, "settings"))
    needed = conformal.images_needed(card.false_alarm_rate)
    most_held = MOST_HELD if held_out is None else MOST_THUMBNAILS
    normals = Normals.collect(embedder, training, card.seed, rows, needed, most_held)
    scorer = fit(normals.features)

    calibrating = Shelf.of(held_out or ()).distinct()
    reference, maps = None, MapSample(embedder)
    if calibrating:
        reference = measure([(scorer, calibrating)])
    elif held_out is None and len(set(normals.row_folds)) > 2:
        calibrating = normals.held
        reference = normals.cross_fitted(spec.scorer, fit, maps)

    fusion, calibration, strays = Fusion.identity(scorer.heads), torch.empty(0), Shelf()
    if reference:
        is_stray = find_strays(*fit_fusion(scorer.heads, reference), STRAY_DEVIATIONS, MOST_STRAYS)
        strays = calibrating.where(is_stray)
        if held_out is not None:
            reference = reference.of_images(~is_stray)
            maps.add(scorer, islice(calibrating.where(~is_stray), MAPPED_IMAGES))
        elif strays:
            normals, maps = normals.without(strays), MapSample(embedder)
            scorer = fit(normals.features)
            reference = normals.cross_fitted(spec.scorer, fit, maps)
        fusion, calibration = fit_fusion(scorer.heads, reference)
        calibration = conformal.padded(calibration, min(needed, len(calibrating)))

    thumbnails = Thumbnails.of(normals.held) if keep_thumbnails else None
    memory = Memory(home=Site(normals.features, reference, maps.features(), thumbnails))
    return with_strays(Model(card, embedder, scorer, fusion, calibration, memory), strays)


def find_strays(fusion: Fusion, scores: Tensor, deviations: float, most: float) -> Tensor:
    """(images,): true for the few scores that lie so many robust deviations above the median."""
    if not fusion.is_standardised and scores.min() > 0:
        scores = scores.sqrt()  # most plain scores are squared distances, which lean upwards far more
    low, middle, high = scores.quantile(torch.tensor([0.25, 0.5, 0.75]))
    # Scores lean upwards, so the upper half's spread is the one to go by, unless chance has made it the smaller.
    deviation = max(high - low, 2 * (high - middle)) / IQR_PER_DEVIATION
    if len(scores) < FEWEST_IMAGES or not deviation:
        return torch.zeros(len(scores), dtype=torch.bool)
    highest_kept = scores.topk(int(most * len(scores)) + 1).values[-1]
    return scores > max(middle + deviations * deviation, highest_kept)


def with_strays(model: Model, strays: Iterable[Embedded]) -> Fitted:
    scores = {image.name: float(model.scores([image])) for image in strays}
    return Fitted(model, dict(sorted(scores.items(), key=lambda item: -item[1])))
