"""Move a model to a new site, from images of which up to a tenth may be novel."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from coreshift.errors import CoreshiftError
from coreshift.trainer.calibration import conformal
from coreshift.trainer.calibration.fusion import Fusion, fit_fusion, location_and_scale
from coreshift.trainer.calibration.reference import MapSample
from coreshift.trainer.detectors import Scorer
from coreshift.trainer.embedding.encode import Embedded
from coreshift.trainer.fitting.fit import FEWEST_IMAGES, Fitted, find_strays, with_strays
from coreshift.trainer.fitting.normals import Normals
from coreshift.trainer.memory import Memory, Site, Thumbnails
from coreshift.trainer.model import Model

STRAY_DEVIATIONS = 4  # fewer than in `fit`, since here novel images are expected
MOST_STRAYS = 0.15  # of the images


def site_images_needed(model: Model) -> int:
    """A site's few images suffice where the calibration at home can lend its shape."""
    needed = conformal.images_needed(model.card.false_alarm_rate)
    at_home = model.memory.home_reference
    lent = at_home.image_count if at_home else 0
    return max(FEWEST_IMAGES, needed - lent)


def adapt(model: Model, images: Iterable[Embedded], rows: int, digest: str) -> Fitted:
    """Adapt to images that have `rows` tiles in all. They take the place of any earlier site's."""
    needed, home = site_images_needed(model), model.memory.home
    normals = Normals.collect(model.embedder, images, model.card.seed, rows, needed)
    count = len(normals.held)
    if count < needed:
        raise CoreshiftError(
            f"A false-alarm rate of {100 * model.card.false_alarm_rate:g}% needs {needed} distinct images of the new "
            f"site. There are {count}, counting copies once. Add {needed - count} more."
        )
    scorer = home_scorer(model) if model.memory.site else model.scorer

    maps = MapSample(model.embedder)
    reference = normals.cross_fitted(type(scorer), scorer.adapted, maps)
    fusion, scores = fit_fusion(scorer.heads, reference, model.memory.lessons, model.memory.home_reference)
    is_stray = find_strays(fusion, scores, STRAY_DEVIATIONS, MOST_STRAYS)
    strays = normals.held.where(is_stray)
    if strays:
        normals, maps = normals.without(strays), MapSample(model.embedder)
        reference = normals.cross_fitted(type(scorer), scorer.adapted, maps)

    thumbnails = Thumbnails.of(normals.held) if home and home.thumbnails else None
    memory = replace(model.memory, site=Site(normals.features if home else {}, reference, maps.features(), thumbnails))
    fusion, calibration = recalibrate(model, memory)
    card = model.with_card(data=model.card.data | {"adapted": digest}, threshold=None).card
    adapted = Model(card, model.embedder, scorer.adapted(normals.features), fusion, calibration, memory)
    return with_strays(adapted, strays)


def home_scorer(model: Model) -> Scorer[Any]:
    """The scorer without any site. One of format 1 keeps no features, but adapting it replaces the earlier site."""
    home = model.memory.home
    return model.scorer.fitted(model.scorer.settings, home.features) if home else model.scorer


def recalibrate(model: Model, memory: Memory) -> tuple[Fusion, Tensor]:
    """The fusion and the calibration scores that follow from what `memory` holds."""
    heads, at_home = model.scorer.heads, memory.home_reference
    assert memory.current and memory.current.reference
    fusion, scores = fit_fusion(heads, memory.current.reference, memory.lessons, at_home if memory.site else None)
    if memory.site and at_home:
        # The highest of a few scores is a poor threshold. So the site gives the place and the spread, and the many
        # scores at home add the shape of the tail.
        _, home_scores = fit_fusion(heads, at_home, memory.lessons)
        home_centre, home_scale = location_and_scale(home_scores)
        centre, scale = location_and_scale(scores)
        scores = torch.cat([scores, centre + scale * (home_scores - home_centre) / home_scale])
    rate = model.card.false_alarm_rate
    had_enough = memory.site or len(model.calibration) >= conformal.images_needed(rate)  # before strays were set aside
    return fusion, conformal.padded(scores, conformal.images_needed(rate)) if had_enough else scores
