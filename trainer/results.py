"""Gather the runs' scores into metrics, keyed by pair, detector, test set and metric."""

import csv
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .metrics import Scored, summarise

Metrics = dict[str, dict[str, dict[str, dict[str, float]]]]


@dataclass(frozen=True)
class RunResult:
    folder: Path
    details: dict[str, Any]
    sets: dict[str, Scored]


Results = dict[str, dict[str, list[RunResult]]]  # by pair and detector, one for each seed


def read_run(folder: Path) -> RunResult:
    by_set = defaultdict(list)
    with (folder / "scores.csv").open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        for row in csv.DictReader(file):
            by_set[row["set"]].append(row)
    sets = {
        name: Scored(
            np.array([float(row["score"]) for row in rows]),
            np.array([row["is_novel"] == "true" for row in rows]),
            [row["group"] for row in rows],
            np.array([row["flagged"] == "true" for row in rows]) if rows[0]["flagged"] else None,
        )
        for name, rows in by_set.items()
    }
    return RunResult(folder, json.loads((folder / "run.json").read_bytes()), sets)


def measure(results: Results, resamples: int) -> Metrics:
    metrics: Metrics = {}
    families = defaultdict(list)
    for pair, detectors in results.items():
        metrics[pair] = {}
        for detector, runs in detectors.items():
            sets = {name: summarise([run.sets[name] for run in runs], resamples) for name in runs[0].sets}
            if runs[0].details.get("linear_probe") is not None:
                sets["standard"]["linear_probe"] = float(np.mean([run.details["linear_probe"] for run in runs]))
            metrics[pair][detector] = sets
        if family := runs[0].details.get("family"):
            families[family].append(metrics[pair])
    for family, members in families.items():
        if len(members) < 2:
            continue
        metrics[f"{family} (mean)"] = {
            detector: {
                name: _mean([member[detector][name] for member in members if name in member[detector]]) for name in sets
            }
            for detector, sets in members[0].items()
        }
    return metrics


def _mean(members: list[dict[str, float]]) -> dict[str, float]:
    names = [name for name in members[0] if all(f"{name}_low" in member for member in members)]
    return {"pairs": len(members)} | {name: float(np.mean([member[name] for member in members])) for name in names}
