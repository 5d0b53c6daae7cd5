"""`fit`, `adapt` and `update` on the images that a user gives, for the command line and for Python alike."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from coreshift.app.check import check_detectors
from coreshift.app.labels import read_labels
from coreshift.config.images import LookingFor, Preprocessing
from coreshift.config.params import Params, defaults
from coreshift.config.schema import validate
from coreshift.errors import CoreshiftError, bullets
from coreshift.images.decode import content_digest, measure_preprocessing
from coreshift.images.formats.raster import UnreadableImageError
from coreshift.images.inputs import Images, Named, named_images
from coreshift.nn.backbones import to_float
from coreshift.nn.devices import Hardware
from coreshift.progress import with_progress
from coreshift.storage.hashing import digest
from coreshift.trainer.detectors.base.encoders import SAMPLE_ROWS
from coreshift.trainer.detectors.base.registry import find_detector
from coreshift.trainer.embedding.encode import Embedder
from coreshift.trainer.embedding.given import GivenSet, embed, read_set
from coreshift.trainer.fitting import adapt as adapting
from coreshift.trainer.fitting import update as teaching
from coreshift.trainer.fitting.fit import FEWEST_IMAGES, Fitted, distinct_images_needed, fit_model, new_card
from coreshift.trainer.inference.prediction import DriftMonitor, predict_embedded
from coreshift.trainer.model import Model

# What each kind makes `core` count, and what not.
COUNTS_AS_NOVEL = {
    "anything": "another object or structure, a clear flaw, or a part of the wrong colour",
    "objects": "another object, shape or structure",
    "defects": "a local flaw, such as a scratch, crack, stain or missing piece, or a part of the wrong colour",
    "lesions": "a spot or mass that stands out from its surroundings, or another structure",
}
COUNTS_LITTLE = {
    "anything": "tiny or faint flaws, for which there is --looking-for defects",
    "objects": "small flaws",
    "defects": "how the parts are arranged",
    "lesions": "tiny flaws",
}


@dataclass(frozen=True)
class FitOptions:
    detector: str = "core"
    false_alarm_rate: float = 0.05
    settings: Mapping[str, Any] | None = None
    skip_unusable: bool = False
    bit_depth: int | None = None
    looking_for: LookingFor = "anything"
    thumbnails: bool = True


@dataclass
class Outcome:
    """A new model, and what to tell its user."""

    model: Model
    strays: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def fit(normal: Images, novel: Images, options: FitOptions) -> Outcome:
    """Decode, embed, fit and calibrate. Only a trained detector needs stores."""
    params = _params(options)
    detector, rate, seed = params.detectors[0], params.score.false_alarm_rate, params.seeds[0]
    spec, (training, scoring) = find_detector(detector), check_detectors(params)[detector]
    hardware = Hardware.choose(params.compute.device, params.train.precision)

    inputs, warnings = list(named_images(normal)), list[str]()
    size = (
        params.pair.size
        if "size" in params.pair.model_fields_set
        else max(params.pair.size, getattr(training, "size", 0))
    )
    preprocessing = _measure(inputs, size, options)
    given = _read(inputs, preprocessing, options.skip_unusable, warnings)
    labelled = _read(list(named_images(novel)), preprocessing, options.skip_unusable, warnings)
    _refuse_too_few(given, distinct_images_needed(spec, rate), detector, rate)
    _refuse_contradictions(given, labelled)

    held_out = None
    with torch.random.fork_rng(devices=[]):  # this seeds torch, and the caller's own draws must not notice
        torch.manual_seed(seed)
        if spec.is_trained:
            from coreshift.app.training import hold_out, train_encoder

            given, calibrating = hold_out(given, params)
            encoder = train_encoder(given, params, training)
            held_out = list(embed(Embedder(encoder, hardware), calibrating, preprocessing.size))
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

    model = _teach_novel(fitted.model, labelled) if labelled else fitted.model
    notes = [
        f"`{detector}` learnt from {len(given)} normal images"
        + (f" and {len(labelled)} novel ones." if labelled else ".")
    ]
    if detector == "core":
        notes += _what_counts(model)
    if options.thumbnails:
        notes.append("The model holds thumbnails of its images for the review page. --no-thumbnails leaves them out.")
    return _outcome(Fitted(model, fitted.strays), notes, warnings)


def adapt(model: Model, images: Images, skip_unusable: bool = False) -> Outcome:
    warnings: list[str] = []
    given = _read(list(named_images(images)), model.card.preprocessing, skip_unusable, warnings)
    if not given:
        raise CoreshiftError("No images were given.")
    monitor = DriftMonitor(model)
    embedded = embed(model.embedder, with_progress(given, "adapt"), model.card.preprocessing.size)
    watched = (image for image, _ in monitor.watch(predict_embedded(model, embedded)))
    fitted = adapting.adapt(model, watched, given.rows, given.digest)
    drift = monitor.verdict()
    if drift and drift.cause == "content" and drift.flagged > drift.images / 2:
        warnings.append(
            f"These images look mostly novel: {drift.flagged} of {drift.images} are flagged, though they are in the "
            "style that the model knows. The new model takes them for normal. Keep the old one unless they are."
        )
    return _outcome(fitted, [f"Adapted to {len(given)} images.", *_threshold_change(model, fitted.model)], warnings)


def update(
    model: Model,
    normal: Images = (),
    novel: Images = (),
    labels: Sequence[Path] = (),
    false_alarm_rate: float | None = None,
    threshold: float | None = None,
    skip_unusable: bool = False,
) -> Outcome:
    if false_alarm_rate is not None and threshold is not None:
        raise CoreshiftError("Give a false-alarm rate or a threshold, not both.")
    reviewed_normal, reviewed_novel = read_labels(labels)
    inputs = [list(named_images(normal)), reviewed_normal, [*named_images(novel), *reviewed_novel]]
    if any(inputs):
        teaching.teachable_site(model)
    elif false_alarm_rate is None and threshold is None:
        raise CoreshiftError("There is nothing to teach. Give normal or novel images, labels, a rate or a threshold.")
    start, notes, warnings = model, list[str](), list[str]()
    sampled, reviewed, labelled = (_read(each, model.card.preprocessing, skip_unusable, warnings) for each in inputs)

    for given in filter(None, (sampled, reviewed)):
        _refuse_contradictions(given, labelled)
        augment = None if model.memory.site else (model.card.seed, teaching.rows_with(model, given.rows))
        images = embed(model.embedder, with_progress(given, "update"), model.card.preprocessing.size, augment)
        model, calibrated = teaching.add_normals(model, images, given.rows, may_calibrate=given is sampled)
        use = "and calibrated on them" if calibrated else "but did not calibrate on them, as they are no random sample"
        notes.append(f"Learnt {len(given)} normal images, {use}.")
    if labelled:
        model = _teach_novel(model, labelled)
        notes.append(f"Learnt {len(labelled)} novel images.")
    if false_alarm_rate is not None:
        model = with_rate(model, false_alarm_rate)
    if threshold is not None:
        model = model.with_card(threshold=threshold)
    return _outcome(Fitted(model, {}), notes + _threshold_change(start, model), warnings)


def with_rate(model: Model, rate: float) -> Model:
    """The model at another false-alarm rate, if it has enough calibration images for that."""
    model = model.with_card(false_alarm_rate=rate, threshold=None)
    if model.threshold is None:
        raise CoreshiftError(f"{model.no_threshold} Choose a higher rate, or give `update` more normal images.")
    return model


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


def _read(inputs: Sequence[Named], preprocessing: Preprocessing, skip_unusable: bool, warnings: list[str]) -> GivenSet:
    unreadable: list[str] = []
    given = read_set(inputs, preprocessing, unreadable)
    if unreadable and not (skip_unusable and given):
        raise CoreshiftError(
            f"{len(unreadable)} image(s) cannot be used. Repair or remove them, or leave them out with "
            f"--skip-unusable (skip_unusable=True in Python):{bullets(unreadable)}"
        )
    if unreadable:
        warnings.append(f"Skipped as unusable:{bullets(unreadable)}")
    return given


def _refuse_too_few(given: GivenSet, needed: int, detector: str, rate: float) -> None:
    count = len({image.copies for image in given.members})
    if count < needed:
        raise CoreshiftError(
            f"`{detector}` needs {needed} distinct normal images for a false-alarm rate of {100 * rate:g}%. There are "
            f"{count}, counting copies once. Add {needed - count} more"
            + (", or allow a higher rate." if count >= FEWEST_IMAGES else ".")
        )


def _refuse_contradictions(normal: GivenSet, novel: GivenSet) -> None:
    names = {image.pixels: image.named.name for image in normal.members}
    both = [f"{names[image.pixels]} and {image.named.name}" for image in novel.members if image.pixels in names]
    if both:
        raise CoreshiftError(f"The same image is given as normal and as novel. Keep one:{bullets(both)}")


def _teach_novel(model: Model, labelled: GivenSet) -> Model:
    taught = teaching.add_novel(model, embed(model.embedder, labelled, model.card.preprocessing.size))
    return taught.with_card(data=model.card.data | {"taught": digest(model.card.data.get("taught"), labelled.digest)})


def _what_counts(model: Model) -> list[str]:
    kind = model.card.preprocessing.looking_for
    style = (
        "exposure and sharpness" if "colour" in model.card.train["not_style"] else "exposure, sharpness and colour cast"
    )
    return [
        f"Counts as novel: {COUNTS_AS_NOVEL[kind]}.",
        f"Counts for little: the whole image's {style}; {COUNTS_LITTLE[kind]}.",
    ]


def _threshold_change(before: Model, after: Model) -> list[str]:
    is_dropped = before.card.threshold is not None and after.card.threshold is None
    return ["The false-alarm rate takes the place of the threshold that was set by hand."] if is_dropped else []


def _outcome(fitted: Fitted, notes: list[str], warnings: list[str]) -> Outcome:
    model, threshold = fitted.model, fitted.model.threshold
    if threshold is None:
        return Outcome(model, fitted.strays, notes, [*warnings, model.no_threshold])
    rate = f" {model.expected_rate}" if len(model.calibration) else ""
    notes = [*notes, f"Scores above {threshold:.4g} are flagged.{rate}"]
    if fitted.strays:
        lines = (f"{name}: score {score:.4g}, threshold {threshold:.4g}" for name, score in fitted.strays.items())
        warnings = [*warnings, f"These images look novel, and were set aside:{bullets(lines)}"]
    return Outcome(model, fitted.strays, notes, warnings)
