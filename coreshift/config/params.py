"""params.yaml as a whole, and the packaged defaults."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, NonNegativeInt, model_validator
from ruamel.yaml import YAML, YAMLError

from coreshift.config.compute import Compute
from coreshift.config.pipeline import (
    AoodSettings,
    PairSettings,
    SaliencySettings,
    SegmentSettings,
    ShiftSettings,
)
from coreshift.config.schema import Settings, read_yaml, validate
from coreshift.config.trainer import DetectorName, Report, Score, Train
from coreshift.errors import CoreshiftError

FILE = Path("params.yaml")
TEMPLATE = Path(__file__).parents[1] / "project"


def _each_once(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise ValueError("an entry is listed twice. Remove the repeat.")
    return values


class Params(Settings):
    pairs: Annotated[list[str], Field(min_length=1), AfterValidator(_each_once)]
    detectors: Annotated[list[DetectorName], Field(min_length=1), AfterValidator(_each_once)]
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1), AfterValidator(_each_once)]
    compute: Compute
    pair: PairSettings
    segment: SegmentSettings
    shift: ShiftSettings
    saliency: SaliencySettings
    aood: AoodSettings
    train: Train
    score: Score
    report: Report

    @model_validator(mode="after")
    def _ensemble_fits(self) -> Self:
        if self.train.cvt.width and self.score.cvt.features == "ensemble":
            raise ValueError(
                "train.cvt.width: the ensemble needs the encoder's width. Set null, or set score.cvt.features "
                "to predictor or encoder."
            )
        return self


def change(data: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Apply changes in place. A key may be a dotted path, and a mapping changes only the keys that it holds."""
    for path, value in changes.items():
        key, _, rest = path.partition(".")
        if rest:
            value = {rest: value}
        if isinstance(value, Mapping):
            data[key] = change(data[key] if isinstance(data.get(key), dict) else {}, value)
        else:
            data[key] = value
    return data


def parse_changes(assignments: Iterable[str]) -> dict[str, Any]:
    changes = {}
    for assignment in assignments:
        try:
            key, value = assignment.split("=", 1)
            changes[key.strip()] = YAML(typ="safe").load(value)
        except (ValueError, YAMLError):
            raise CoreshiftError(f"--set {assignment}: write KEY=VALUE with a YAML value, as in seeds=[1].") from None
    return changes


def load() -> Params:
    params: Params = validate(Params, read_yaml(FILE), FILE)
    return params


def defaults(changes: Mapping[str, Any]) -> Params:
    return validate(Params, change(read_yaml(TEMPLATE / FILE), changes), "settings")
