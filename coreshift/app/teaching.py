"""`adapt` and `update` on the images that a user gives, for the command line and for Python alike."""

from collections.abc import Sequence
from pathlib import Path

from coreshift.app.given_sets import read_given, refuse_contradictions
from coreshift.app.labels import read_labels
from coreshift.app.outcomes import Outcome, outcome_of
from coreshift.errors import CoreshiftError
from coreshift.images.inputs import Images, named_images
from coreshift.progress import with_progress
from coreshift.storage.hashing import digest
from coreshift.trainer.embedding.given import GivenSet, embed
from coreshift.trainer.fitting import adapt as adapting
from coreshift.trainer.fitting import update as updating
from coreshift.trainer.fitting.fit import Fitted
from coreshift.trainer.inference.prediction import DriftMonitor, predict_embedded
from coreshift.trainer.model import Model


def adapt(model: Model, images: Images, skip_unusable: bool = False) -> Outcome:
    """Move a model to the site of these images, and say if they look mostly novel."""
    warnings: list[str] = []
    given = read_given(list(named_images(images)), model.card.preprocessing, skip_unusable, warnings)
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
    return outcome_of(fitted, [f"Adapted to {len(given)} images.", *_threshold_change(model, fitted.model)], warnings)


def update(
    model: Model,
    normal: Images = (),
    novel: Images = (),
    labels: Sequence[Path] = (),
    false_alarm_rate: float | None = None,
    threshold: float | None = None,
    skip_unusable: bool = False,
) -> Outcome:
    """Teach the normal images, then the novel ones, and then set the rate or the threshold."""
    if false_alarm_rate is not None and threshold is not None:
        raise CoreshiftError("Give a false-alarm rate or a threshold, not both.")
    reviewed_normal, reviewed_novel = read_labels(labels)
    inputs = [list(named_images(normal)), reviewed_normal, [*named_images(novel), *reviewed_novel]]
    if any(inputs):
        updating.teachable_site(model)
    elif false_alarm_rate is None and threshold is None:
        raise CoreshiftError("There is nothing to teach. Give normal or novel images, labels, a rate or a threshold.")
    start, notes, warnings = model, list[str](), list[str]()
    sampled, reviewed, labelled = (
        read_given(each, model.card.preprocessing, skip_unusable, warnings) for each in inputs
    )

    for given in filter(None, (sampled, reviewed)):
        refuse_contradictions(given, labelled)
        augment = None if model.memory.site else (model.card.seed, updating.rows_with(model, given.rows))
        images = embed(model.embedder, with_progress(given, "update"), model.card.preprocessing.size, augment)
        model, calibrated = updating.add_normals(model, images, given.rows, may_calibrate=given is sampled)
        use = "and calibrated on them" if calibrated else "but did not calibrate on them, as they are no random sample"
        notes.append(f"Learnt {len(given)} normal images, {use}.")
    if labelled:
        model = teach_novel(model, labelled)
        notes.append(f"Learnt {len(labelled)} novel images.")
    if false_alarm_rate is not None:
        model = with_rate(model, false_alarm_rate)
    if threshold is not None:
        model = model.with_card(threshold=threshold)
    return outcome_of(Fitted(model, {}), notes + _threshold_change(start, model), warnings)


def with_rate(model: Model, rate: float) -> Model:
    """The model at another false-alarm rate, if it has enough calibration images for that."""
    model = model.with_card(false_alarm_rate=rate, threshold=None)
    if model.threshold is None:
        raise CoreshiftError(f"{model.no_threshold} Choose a higher rate, or give `update` more normal images.")
    return model


def teach_novel(model: Model, labelled: GivenSet) -> Model:
    """The model with these images learnt as novel, and their hash on its card."""
    taught = updating.add_novel(model, embed(model.embedder, labelled, model.card.preprocessing.size))
    return taught.with_card(data=model.card.data | {"taught": digest(model.card.data.get("taught"), labelled.digest)})


def _threshold_change(before: Model, after: Model) -> list[str]:
    is_dropped = before.card.threshold is not None and after.card.threshold is None
    return ["The false-alarm rate takes the place of the threshold that was set by hand."] if is_dropped else []
