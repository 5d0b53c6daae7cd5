"""Gather the runs' scores into metrics, keyed by pair, detector, test set and metric."""

import csv
import json
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from coreshift.errors import CoreshiftError, bullets
from coreshift.storage.tables import fold, read_rows
from coreshift.trainer.evaluation.metrics import Scored, auroc_difference, summarise

Metrics = dict[str, dict[str, dict[str, dict[str, float]]]]
FURTHER_METRICS = ("linear_probe", "pixel_auroc", "aupro")  # of the standard set, where run.json has them


@dataclass(frozen=True)
class RunResult:
    folder: Path
    details: dict[str, Any]  # run.json; empty for scores that were made elsewhere
    sets: dict[str, Scored]


Results = dict[str, dict[str, list[RunResult]]]  # by pair and detector, one for each seed


def read_run(folder: Path) -> RunResult:
    """What the `score` stage left in a folder."""
    by_set = defaultdict(list)
    with (folder / "scores.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            flag = row["flagged"] == "true" if row["flagged"] else None
            by_set[row["set"]].append((float(row["score"]), row["is_novel"] == "true", row["group"], flag, row["path"]))
    sets = {}
    for name, rows in by_set.items():
        scores, novel, groups, flags, paths = zip(*rows, strict=True)
        flagged = None if flags[0] is None else np.array(flags)
        sets[name] = Scored(np.array(scores), np.array(novel), groups, flagged, paths)
    return RunResult(folder, json.loads((folder / "run.json").read_bytes()), sets)


def read_external(folder: Path, own: dict[str, list[RunResult]]) -> dict[str, list[RunResult]]:
    """Scores made elsewhere: each NAME.csv in `folder`, with the columns set, path and score."""
    known = next(iter(own.values()))[0].sets
    external = {}
    for file in sorted(folder.glob("[!.]*.csv")):
        if file.stem in own:
            raise CoreshiftError(f"{file} has the name of a detector in params.yaml. Rename it.")
        scores: dict[str, dict[Path, float]] = defaultdict(dict)
        for place, row in read_rows(file, ("set", "path", "score")).items():
            if (name := fold(row["set"])) not in known:
                raise CoreshiftError(f"{place}: there is no test set `{name}`. Use one of: {', '.join(known)}.")
            score = _number(row["score"], place)
            scores[name][Path(row["path"])] = max(score, scores[name].get(Path(row["path"]), score))  # of its tiles
        sets = {}
        for name, by_path in scores.items():
            if missing := [path for path in known[name].paths if Path(path) not in by_path]:
                raise CoreshiftError(f"{file} lacks {len(missing)} image(s) of `{name}`:{bullets(missing[:10])}")
            values = np.array([by_path[Path(path)] for path in known[name].paths])
            sets[name] = replace(known[name], scores=values, flagged=None)
        external[file.stem] = [RunResult(folder, {}, sets)]
    return external


def _number(text: str, place: str) -> float:
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise CoreshiftError(f"{place}: the score `{text}` is not a finite number with a decimal point.")


def measure(results: Results, resamples: int) -> Metrics:
    """Each detector also gets its paired difference in AUROC from each one before it, as `auroc_minus_NAME`."""
    metrics: Metrics = {}
    families = defaultdict(list)
    for pair, detectors in results.items():
        metrics[pair] = {}
        for detector, runs in detectors.items():
            sets = {name: summarise(seeds, resamples) for name, seeds in _by_set(runs).items()}
            for earlier in metrics[pair]:
                _add_differences(sets, _by_set(runs), earlier, _by_set(detectors[earlier]), resamples)
            for name in (name for name in FURTHER_METRICS if runs[0].details.get(name) is not None):
                sets["standard"][name] = float(np.mean([run.details[name] for run in runs]))
            metrics[pair][detector] = sets
        if family := next(iter(detectors.values()))[0].details.get("family"):
            families[family].append(metrics[pair])
    for family, members in families.items():
        if len(members) < 2:
            continue
        metrics[f"{family} (mean)"] = {
            detector: {
                name: _mean([member[detector][name] for member in members if name in member[detector]]) for name in sets
            }
            for detector, sets in members[0].items()
            if all(detector in member for member in members)
        }
    return metrics


def _by_set(runs: list[RunResult]) -> dict[str, list[Scored]]:
    return {name: [run.sets[name] for run in runs] for name in runs[0].sets if all(name in run.sets for run in runs)}


def _add_differences(
    sets: dict[str, dict[str, float]],
    own: dict[str, list[Scored]],
    other_name: str,
    other: dict[str, list[Scored]],
    resamples: int,
) -> None:
    key = f"auroc_minus_{other_name}"
    for name in own.keys() & other.keys():
        if "auroc" in sets[name]:
            difference, low, high = auroc_difference(own[name], other[name], resamples)
            sets[name] |= {key: difference, f"{key}_low": low, f"{key}_high": high}


def _mean(members: list[dict[str, float]]) -> dict[str, float]:
    names = [name for name in members[0] if all(f"{name}_low" in member for member in members)]
    return {"pairs": len(members)} | {name: float(np.mean([member[name] for member in members])) for name in names}
