"""`fit` on the images that a user gives, for the command line and for Python alike."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from coreshift.app.check import check_detectors
from coreshift.app.given_sets import read_given, refuse_contradictions
from coreshift.app.outcomes import Outcome, outcome_of, what_counts
from coreshift.app.teaching import teach_novel
from coreshift.config.images import Backbone, LookingFor, Preprocessing
from coreshift.config.params import Params, defaults
from coreshift.config.schema import Settings, validate
from coreshift.errors import CoreshiftError
from coreshift.images.decode import content_digest, measure_preprocessing
from coreshift.images.formats.raster import UnreadableImageError
from coreshift.images.inputs import Images, Named, named_images
from coreshift.nn.backbones import to_float
from coreshift.nn.devices import Hardware
from coreshift.progress import with_progress
from coreshift.trainer.detectors.base.encoders import SAMPLE_ROWS
from coreshift.trainer.detectors.base.registry import find_detector
from coreshift.trainer.embedding.encode import Embedder
from coreshift.trainer.embedding.given import GivenSet, embed
from coreshift.trainer.fitting.fit import FEWEST_IMAGES, Fitted, distinct_images_needed, fit_model, new_card
from coreshift.trainer.model import Model


@dataclass(frozen=True)
class FitOptions:
    """The arguments of `Detector`, which describes them."""

    detector: str = "core"
    false_alarm_rate: float = 0.05
    settings: Mapping[str, Any] | None = None
    skip_unusable: bool = False
    bit_depth: int | None = None
    looking_for: LookingFor = "anything"
    thumbnails: bool = True


def fit(normal: Images, novel: Images, options: FitOptions) -> Outcome:
    """Decode, embed, fit and calibrate. Only a trained detector needs stores."""
    params = _params(options)
    detector, rate, seed = params.detectors[0], params.score.false_alarm_rate, params.seeds[0]
    spec, (training, scoring) = find_detector(detector), check_detectors(params)[detector]
    hardware = Hardware.choose(params.compute.device, params.train.precision)

    inputs, warnings = list(named_images(normal)), list[str]()
    preprocessing = _measure(inputs, _tile_size(params, training), options)
    given = read_given(inputs, preprocessing, options.skip_unusable, warnings)
    labelled = read_given(list(named_images(novel)), preprocessing, options.skip_unusable, warnings)
    _refuse_too_few(given, distinct_images_needed(spec, rate), detector, rate)
    refuse_contradictions(given, labelled)

    held_out = None
    with torch.random.fork_rng(devices=[]):  # this seeds torch, and the caller's own draws must not notice
        torch.manual_seed(seed)
        if spec.is_trained:
            from coreshift.app.training import hold_out, train_encoder

            given, calibrating = hold_out(given, params)
            encoder = train_encoder(given, params, training)
            held_out = embed(Embedder(encoder, hardware), calibrating, preprocessing.size)
        else:
            sample = to_float(torch.from_numpy(given.first_tiles(SAMPLE_ROWS)))
            settings = spec.encoder.settings_for(training, preprocessing, sample)
            encoder = spec.encoder(settings, True).eval().to(hardware.device)
        embedder = Embedder(encoder, hardware)
        card = new_card(
            detector, encoder.settings, scoring, preprocessing, params.train.precision, seed, rate, given.digest
        )
        images = embed(embedder, with_progress(given, "fit"), preprocessing.size, (seed, given.rows))
        fitted = fit_model(spec, card, embedder, images, held_out, given.rows, options.thumbnails)

    model = teach_novel(fitted.model, labelled) if labelled else fitted.model
    return outcome_of(Fitted(model, fitted.strays), _notes(model, len(given), len(labelled), options), warnings)


def _notes(model: Model, normal: int, novel: int, options: FitOptions) -> list[str]:
    detector = model.card.detector
    notes = [f"`{detector}` learnt from {normal} normal images" + (f" and {novel} novel ones." if novel else ".")]
    if detector == "core":
        notes += what_counts(model)
    elif options.looking_for != "anything":
        notes.append("Only `core` weights its heads by the kind of novelty. For others, `defects` sets the tiles.")
    if options.thumbnails:
        notes.append("The model holds thumbnails of its images for the review page. --no-thumbnails leaves them out.")
    return notes


def _tile_size(params: Params, training: Settings) -> int:
    """As large as the detector takes its images, unless `pair.size` was given."""
    if "size" in params.pair.model_fields_set or not isinstance(training, Backbone):
        return params.pair.size
    return max(params.pair.size, training.size)


def _params(options: FitOptions) -> Params:
    own = {"detectors": [options.detector], "score.false_alarm_rate": options.false_alarm_rate}
    params = defaults(own | dict(options.settings or {}))
    if len(params.detectors) > 1 or len(params.seeds) > 1 or params.compute.ranks > 1:
        raise CoreshiftError("`fit` makes one model in one process. For more, make a project with `coreshift init`.")
    return params


def _measure(inputs: Sequence[Named], size: int, options: FitOptions) -> Preprocessing:
    given = {"size": size, "bit_depth": options.bit_depth, "tiles": 1, "looking_for": options.looking_for}
    hashed = []
    for _, source in inputs:
        with suppress(UnreadableImageError):  # it is named when it is decoded
            hashed.append((content_digest(source), source))
    return measure_preprocessing(hashed, validate(Preprocessing, given, "settings"))


def _refuse_too_few(given: GivenSet, needed: int, detector: str, rate: float) -> None:
    count = len({image.copies for image in given.members})
    if count < needed:
        raise CoreshiftError(
            f"`{detector}` needs {needed} distinct normal images for a false-alarm rate of {100 * rate:g}%. There are "
            f"{count}, counting copies once. Add {needed - count} more"
            + (", or allow a higher rate." if count >= FEWEST_IMAGES else ".")
        )
