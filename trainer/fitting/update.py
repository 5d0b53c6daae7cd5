"""Teach a fitted model more normal images and labelled novel ones, without its training images."""

import math
from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from coreshift.errors import CoreshiftError
from coreshift.trainer.calibration.fusion import Lessons, location_and_scale
from coreshift.trainer.calibration.reference import Reference, measure
from coreshift.trainer.detectors.base.features import embedding, join, row_count
from coreshift.trainer.embedding.encode import Embedded
from coreshift.trainer.fitting.adapt import home_scorer, recalibrate
from coreshift.trainer.fitting.fit import FEWEST_IMAGES
from coreshift.trainer.fitting.normals import Normals
from coreshift.trainer.memory import Memory, Site, Thumbnails
from coreshift.trainer.model import Model

FAIR_SAMPLE_LEVEL = 0.05  # of the tests that new normal images are a random sample
# Calibration scores come from scorers that lacked a fold, and so run a little higher than those of new normal images.
CROSS_FITTING_GAP = 0.1  # between the two distribution functions
SAME_IMAGE = 0.999  # the cosine of two labelled images' offsets


def teachable_site(model: Model) -> tuple[Site, Reference]:
    """Where the model is used, if it has what teaching needs."""
    site = model.memory.current
    if not model.memory.home or not site:
        raise CoreshiftError(
            "This model was fitted in format 1, which keeps too little of its training images to learn from more. "
            "Fit it again. Its false-alarm rate or threshold can be changed as it is."
        )
    if not site.reference:
        raise CoreshiftError("This model has no calibration images, which teaching needs. Run `coreshift adapt` first.")
    return site, site.reference


def rows_with(model: Model, new_rows: int) -> int:
    """How many tiles the current site has, with so many more."""
    return row_count(teachable_site(model)[0].features) + new_rows


def add_normals(model: Model, images: Iterable[Embedded], new_rows: int, may_calibrate: bool) -> tuple[Model, bool]:
    """Widen what the model takes for normal. Also return whether the images joined the calibration.

    They join it only if they look like a random sample. Images that were picked for their flags, or for having none,
    would move the threshold away from the rate.
    """
    site, reference = teachable_site(model)
    normals = Normals.collect(model.embedder, images, model.card.seed, rows_with(model, new_rows), 0)
    calibrates = may_calibrate and _is_fair_sample(model, torch.cat([model.scores([image]) for image in normals.held]))
    if calibrates:
        reference = reference.extended(measure([(model.scorer, normals.held)]))
    features = join([site.features, normals.features])
    thumbnails = site.thumbnails and Thumbnails.of(normals.held, site.thumbnails)
    site = Site(features, reference, site.maps, thumbnails)
    memory = replace(model.memory, site=site) if model.memory.site else replace(model.memory, home=site)
    scorer = home_scorer(replace(model, memory=memory))
    scorer = scorer.adapted(features) if memory.site else scorer
    return _recalibrated(replace(model, scorer=scorer), memory), calibrates


def add_novel(model: Model, images: Iterable[Embedded]) -> Model:
    """Weight the heads by how well they see these images, and add a discriminant towards them."""
    _, reference = teachable_site(model)
    centre, scale = location_and_scale(reference.heads)
    normal_mean = reference.embedding.mean(0)
    parts = [vars(model.memory.lessons)] if model.memory.lessons else []
    for image in images:
        # Each head's highest tile is its evidence, but the embedding is that of the tile that scores highest.
        deviations = (model.scorer(image.features).amax(0) - centre) / scale
        offset = embedding(image.features)[model.tile_scores(image.features).argmax()] - normal_mean
        # A table of labels that has grown since the last update holds the earlier images again.
        if not any((functional.cosine_similarity(part["offsets"], offset[None]) > SAME_IMAGE).any() for part in parts):
            parts.append({"deviations": deviations[None], "offsets": offset[None]})
    return _recalibrated(model, replace(model.memory, lessons=Lessons(**join(parts))))


def _recalibrated(model: Model, memory: Memory) -> Model:
    """Scores have changed their meaning, so a threshold that was set by hand gives way to the rate."""
    fusion, calibration = recalibrate(model, memory)
    return replace(model.with_card(threshold=None), fusion=fusion, calibration=calibration, memory=memory)


def _is_fair_sample(model: Model, scores: Tensor) -> bool:
    from scipy import stats

    if len(scores) < FEWEST_IMAGES:
        return False
    gap = stats.ks_2samp(scores, model.calibration).statistic - CROSS_FITTING_GAP
    effective_count = 1 / (1 / len(scores) + 1 / len(model.calibration))
    tests: list[float] = [stats.kstwobign.sf(gap * math.sqrt(effective_count))]
    if model.threshold is not None:
        flagged = [int((each > model.threshold).sum()) for each in (scores, model.calibration)]
        counts = [[flagged[0], len(scores) - flagged[0]], [flagged[1], len(model.calibration) - flagged[1]]]
        tests.append(stats.fisher_exact(counts).pvalue)
    return min(tests) > FAIR_SAMPLE_LEVEL
