"""What `fit`, `adapt` and `update` tell their user about the new model."""

from dataclasses import dataclass, field

from coreshift.errors import bullets
from coreshift.trainer.fitting.fit import Fitted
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


@dataclass
class Outcome:
    """A new model, and what to tell its user."""

    model: Model
    strays: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def outcome_of(fitted: Fitted, notes: list[str], warnings: list[str]) -> Outcome:
    """Add the threshold, the rate to expect, and the images that were set aside."""
    model, threshold = fitted.model, fitted.model.threshold
    if threshold is None:
        return Outcome(model, fitted.strays, notes, [*warnings, model.no_threshold])
    rate = f" {model.expected_rate}" if len(model.calibration) else ""
    notes = [*notes, f"Scores above {threshold:.4g} are flagged.{rate}"]
    if fitted.strays:
        lines = (f"{name}: score {score:.4g}, threshold {threshold:.4g}" for name, score in fitted.strays.items())
        warnings = [*warnings, f"These images look novel, and were set aside:{bullets(lines)}"]
    return Outcome(model, fitted.strays, notes, warnings)


def what_counts(model: Model) -> list[str]:
    """What a `core` model takes for novel, and what not."""
    kind = model.card.preprocessing.looking_for
    style = (
        "exposure and sharpness" if "colour" in model.card.train["not_style"] else "exposure, sharpness and colour cast"
    )
    return [
        f"Counts as novel: {COUNTS_AS_NOVEL[kind]}.",
        f"Counts for little: the whole image's {style}; {COUNTS_LITTLE[kind]}.",
    ]
