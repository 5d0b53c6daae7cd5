"""Measure the tables of the papers' detectors and the baselines in docs/results.md, on real data.

experiments.yaml says what runs. Pairs whose data is missing, and experiments that are not named, keep their rows.
cts-paper and cvt-paper need a GPU, and run only when they are named.
"""

import json
from pathlib import Path
from typing import Any

import scratch
from doc_tables import Row, update_table

from coreshift.app.projects import TEMPLATE, edit_params, preset
from coreshift.config.params import change, load
from coreshift.config.schema import read_yaml
from coreshift.errors import CoreshiftError
from coreshift.pipeline.pairs.sources import load_recipe
from coreshift.trainer.report.page import published
from coreshift.trainer.report.summary import percent

Metrics = dict[str, dict[str, Any]]  # by pair and detector


def has_data(pair: str, name: str) -> bool:
    """Whether the pair's sources can be listed, as params.yaml now sets them. If not, say that `name` is left out."""
    try:
        load_recipe(pair).list_sources()
    except CoreshiftError as error:
        print(f"Leaving out {name}: {error}")
        return False
    return True


def keep_those_with_data() -> list[str]:
    """Narrow the pairs and far-OOD sets in params.yaml to those whose data is present, and return the pairs."""
    wanted, far_ood = load(), []
    edit_params({"pair.far_ood": []})
    if not (pairs := [pair for pair in wanted.pairs if has_data(pair, pair)]):
        return []
    for name in wanted.pair.far_ood:
        edit_params({"pair.far_ood": [name]})
        far_ood += [name] if has_data(pairs[0], name) else []
    edit_params({"pairs": pairs, "pair.far_ood": far_ood})
    return pairs


def measure(experiment: dict[str, Any]) -> Metrics:
    changes = change(preset(experiment["preset"]) if "preset" in experiment else {}, experiment["params"])
    is_every_pair = changes["pairs"] == "all"
    wanted = [name for name in read_yaml(TEMPLATE / "datasets.yaml") if name != "far_ood"]
    changes["pairs"] = wanted if is_every_pair else changes["pairs"]
    scratch.configure(changes)
    if not (pairs := keep_those_with_data()):
        return {}
    scratch.run("coreshift", "stage", "code")
    for pair in pairs:
        scratch.stages(pair, "segment", "pair", "saliency", "aood")
    scratch.run("coreshift", "train")
    return dict(json.loads(Path("results/metrics.json").read_bytes()))


def rows_by_pair(metrics: Metrics, label: str, columns: dict[str, str]) -> list[Row]:
    """`columns` maps each heading to `test_set.metric`."""
    rows: list[Row] = []
    for pair, detectors in metrics.items():
        for detector, sets in detectors.items():
            cells = [
                percent(sets.get(test, {}), metric, interval=metric == "auroc")
                for test, metric in (column.split(".") for column in columns.values())
            ]
            if set(cells) != {"-"}:
                rows.append([pair, label.format(f"`{detector}`"), *cells])
        for paper, figures in published().get(pair, {}).items():
            aurocs = {f"{test}.auroc": str(value) for test, value in figures.items()}
            if aurocs.keys() & set(columns.values()):
                rows.append([pair, f"*{paper} paper*", *(aurocs.get(column, "-") for column in columns.values())])
    return rows


def main() -> None:
    plan = read_yaml(Path(__file__).with_name("experiments.yaml"))
    usual = [name for name, experiment in plan["experiments"].items() if "preset" not in experiment]
    for name in scratch.enter(scratch.parser(__doc__, "accuracy"), plan["experiments"], usual).names:
        experiment = plan["experiments"][name]
        metrics = measure(experiment)
        for table in experiment.get("tables", ()):
            columns = plan["tables"][table]
            if rows := rows_by_pair(metrics, experiment.get("label", "{}"), columns):
                update_table("results.md", table, ["Pair", "Detector", *columns], rows, keys=2)


if __name__ == "__main__":
    main()
