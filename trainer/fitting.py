"""The trainer's stages for one set of normal images, with no YAML and no DVC."""

from collections.abc import Callable
from typing import Any

import torch

from coreshift.config.params import Params
from coreshift.errors import CoreshiftError
from coreshift.layout import Layout
from coreshift.store import Store

from .calibration import images_needed
from .detectors import DETECTORS
from .embedding import embed
from .model import Model
from .runs import Run
from .scoring import fit_model
from .training import train

FEWEST = 10  # distinct images, however high the false-alarm rate
SUSPECT = 3.5  # robust standard deviations above the median score


def derived_settings(params: Params) -> dict[str, Any]:
    """Store images as large as the detector takes them, and hold out what its calibration needs."""
    detector = params.detectors[0]
    largest = max(backbone.size for _, backbone in getattr(params.train, detector).backbones(""))
    return {
        "pair.size": max(params.pair.size, largest),
        "pair.min_calibration": images_needed(params.score.false_alarm_rate),
    }


def fit(params: Params, layout: Layout, craft_twins: Callable[[], None]) -> tuple[Model, dict[str, float]]:
    """Return the model, and the scores of training images that stand out from the rest."""
    detector, rate = params.detectors[0], params.score.false_alarm_rate
    if params.compute.ranks > 1:
        raise CoreshiftError("`fit` trains in one process. To use compute.ranks, make a project with `coreshift init`.")
    encoder, scorer = DETECTORS[detector]
    store = Store(layout.store("train"))
    count = len({name for part in store.sets for name in store[part].columns["copies"]})
    needed = max(FEWEST, images_needed(rate) + 1 if scorer.cross_fits else 2 * images_needed(rate))
    if count < needed:
        raise CoreshiftError(
            f"`{detector}` needs {needed} distinct normal images for a false-alarm rate of {100 * rate:g}%. There are "
            f"{count}, counting copies once. Add {needed - count} more"
            + (", or allow a higher rate." if count >= FEWEST else ".")
        )
    if encoder.trains_on_twins:
        craft_twins()
    run = Run(
        layout,
        detector,
        params.seeds[0],
        getattr(params.train, detector),
        params.train.precision,
        params.compute,
    )
    with torch.random.fork_rng(devices=[]):  # training seeds torch, and the caller's own draws must not notice
        train(run)
        embed(run)
        model, scores = fit_model(run, store, getattr(params.score, detector), rate)
    middle = model.calibration.median()
    # Scores are skewed, and among near-identical parts a small rise is many deviations.
    limit = max(3 * middle, middle + SUSPECT * 1.4826 * torch.median((model.calibration - middle).abs()))
    return model, {path: score for path, score in sorted(scores.items(), key=lambda item: -item[1]) if score > limit}
