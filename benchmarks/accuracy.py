"""Rebuild the tables of docs/results.md by running `dvc repro` on real data.

    python benchmarks/accuracy.py DATA_DIR [--work DIR] [EXPERIMENT ...]

experiments.yaml says what runs. Each experiment's metrics are kept in the work folder; name an experiment to
run it again. Pairs whose data is missing are left out.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from coreshift.pipeline.sources import load_recipe
from coreshift.trainer.report import published

from coreshift.config.params import TEMPLATE, change
from coreshift.config.schema import read_yaml
from coreshift.errors import CoreshiftError
from coreshift.projects import COPIED, edit_params, init, preset
from coreshift.summary import percent

HERE = Path(__file__).resolve().parent
PAGE = HERE.parent / "docs" / "results.md"
Experiments = dict[str, dict[str, Any]]


def available(pair: str) -> bool:
    try:
        load_recipe(pair).list_sources()
    except CoreshiftError as error:
        print(f"Leaving out {pair}: {error}")
        return False
    return True


def measure(experiment: dict[str, Any]) -> dict[str, Any]:
    for name in COPIED:
        shutil.copyfile(TEMPLATE / name, name)
    changes = change(preset(experiment["preset"]) if "preset" in experiment else {}, experiment["params"])
    edit_params(changes)
    if not (pairs := [pair for pair in changes["pairs"] if available(pair)]):
        return {}
    edit_params({"pairs": pairs})
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["dvc", "repro"], check=True, env=os.environ | {"PATH": path})
    return dict(json.loads(Path("results/metrics.json").read_bytes()))


def table(name: str, experiments: Experiments, measured: dict[str, Any], columns: dict[str, str]) -> str:
    """`columns` maps each heading to `test_set.metric`."""
    rows: dict[str, list[list[str]]] = {}
    for key, experiment in experiments.items():
        for pair, detectors in measured.get(key, {}).items() if name in experiment["tables"] else ():
            for detector, sets in detectors.items():
                cells = [
                    percent(sets.get(test, {}), metric, interval=metric == "auroc")
                    for test, metric in (column.split(".") for column in columns.values())
                ]
                rows.setdefault(pair, []).append([pair, experiment.get("label", "{}").format(f"`{detector}`"), *cells])
    for pair, lines in rows.items():
        for paper, figures in published().get(pair, {}).items():
            aurocs = {f"{test}.auroc": str(value) for test, value in figures.items()}
            if aurocs.keys() & set(columns.values()):
                lines.append([pair, f"*{paper} paper*", *(aurocs.get(column, "-") for column in columns.values())])
    header = ["Pair", "Detector", *columns]
    lines = [header, ["---"] * len(header), *(line for lines in rows.values() for line in lines)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    plan = read_yaml(HERE / "experiments.yaml")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("experiments", nargs="*")
    parser.add_argument("--work", type=Path, default=Path.home() / ".cache" / "coreshift-accuracy")
    options = parser.parse_intermixed_args()
    if unknown := set(options.experiments) - set(plan["experiments"]):
        parser.error(f"experiments.yaml has no {', '.join(unknown)}")
    data, raw = options.data.resolve(strict=True), options.work / "data" / "raw"
    init(options.work)
    raw.unlink() if raw.is_symlink() else raw.rmdir()
    raw.symlink_to(data)
    os.chdir(options.work)

    measured = {}
    for name, experiment in plan["experiments"].items():
        kept = Path(f"{name}.json")
        if name in options.experiments or not (options.experiments or kept.exists()):
            kept.write_text(json.dumps(measure(experiment)))
        if kept.exists():
            measured[name] = json.loads(kept.read_bytes())
    page = PAGE.read_text()
    for name, columns in plan["tables"].items():
        text = table(name, plan["experiments"], measured, columns)
        page = re.sub(f"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>{text}\n\g<2>", page)
    PAGE.write_text(page)


if __name__ == "__main__":
    main()
