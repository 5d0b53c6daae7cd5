"""params.yaml as a whole, and changes to it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, NonNegativeInt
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


def _each_once(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise ValueError("an entry is listed twice. Remove the repeat.")
    return values


class Params(Settings):
    """Every section of params.yaml."""

    pairs: Annotated[list[str], Field(min_length=1), AfterValidator(_each_once)] = Field(default=["digits"])
    detectors: Annotated[list[DetectorName], Field(min_length=1), AfterValidator(_each_once)] = Field(
        default=["core", "cts"]
    )
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1), AfterValidator(_each_once)] = Field(default=[0])
    compute: Compute = Compute()
    pair: PairSettings = PairSettings()
    segment: SegmentSettings = SegmentSettings()
    shift: ShiftSettings = ShiftSettings()
    saliency: SaliencySettings = SaliencySettings()
    aood: AoodSettings = AoodSettings()
    train: Train = Train()
    score: Score = Score()
    report: Report = Report()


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
    """Read the KEY=VALUE arguments of `--set`."""
    changes = {}
    for assignment in assignments:
        try:
            key, value = assignment.split("=", 1)
            changes[key.strip()] = YAML(typ="safe").load(value)
        except ValueError, YAMLError:
            raise CoreshiftError(f"--set {assignment}: write KEY=VALUE with a YAML value, as in seeds=[1].") from None
    return changes


def load() -> Params:
    """The settings of the project in the working folder."""
    params: Params = validate(Params, read_yaml(FILE), FILE)
    return params


def defaults(changes: Mapping[str, Any]) -> Params:
    """The library's defaults with these changes. No project's params.yaml counts."""
    return validate(Params, change({}, changes), "settings")
