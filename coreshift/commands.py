"""What each command does. Each imports only the side that it needs."""

import json
import warnings
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any

from coreshift.cli import STAGES
from coreshift.errors import CoreshiftError, bullets


def fit(normal: Path, out: Path, set: list[str], **options: Any) -> None:
    from coreshift.api import Detector
    from coreshift.config.params import parse_changes
    from coreshift.trainer.model import check_destination

    _require_folder(normal)
    check_destination(out)
    given = {name: value for name, value in options.items() if value is not None}
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(message)
        detector = Detector(settings=parse_changes(set), **given).fit(normal)
    detector.save(out)
    model = detector.model_
    print(
        f"Saved {out}: `{model.card.detector}`, calibrated on {len(model.calibration)} distinct images for a "
        f"false-alarm rate of {100 * model.card.false_alarm_rate:g}%."
    )
    if detector.suspects_:
        lines = (f"{path} (score {score:.3g})" for path, score in detector.suspects_.items())
        print(f"These training images look novel themselves. Remove any that are, and fit again:{bullets(lines)}")


def predict(model: Path, paths: list[Path], out: Path, heatmaps: Path | None) -> None:
    from coreshift.trainer import commands
    from coreshift.trainer.model import Model

    commands.predict(Model.load(model), paths, out, heatmaps)


def evaluate(model: Path, normal: Path, novel: Path, out: Path) -> None:
    from coreshift.config.params import defaults
    from coreshift.trainer import commands
    from coreshift.trainer.model import Model

    _require_folder(normal, novel)
    commands.evaluate(Model.load(model), normal, novel, out, defaults({}).report.resamples)


def adapt(model: Path, normal: Path, out: Path) -> None:
    from coreshift.inputs import named_images
    from coreshift.trainer import prediction
    from coreshift.trainer.model import Model, check_destination

    _require_folder(normal)
    check_destination(out)
    adapted = prediction.adapt(Model.load(model), named_images(normal))
    adapted.save(out)
    print(f"Saved {out}, re-centred and recalibrated on {len(adapted.calibration)} distinct images.")


def export(model: Path, out: Path) -> None:
    from coreshift.trainer.export import export
    from coreshift.trainer.model import Model

    error = export(Model.load(model, "cpu"), out)
    print(f"Wrote {out}. onnxruntime's scores are within {error:.1e} of the model's in fp32, relatively.")


def init(folder: Path) -> None:
    from coreshift import projects

    projects.init(folder)


def check() -> None:
    from coreshift.check import check_project

    print(f"params.yaml, datasets.yaml and the data of {', '.join(check_project().pairs)} are in order.")


def preset(name: str) -> None:
    from coreshift import projects

    projects.edit_params(projects.preset(name))
    print(f"params.yaml now holds the settings of {name}. `git diff params.yaml` shows what changed.")


def train() -> None:
    from coreshift.config.params import load
    from coreshift.trainer import stages

    params = load()
    for pair, detector, seed in product(params.pairs, params.detectors, params.seeds):
        print(f"{pair}: {detector}, seed {seed}", flush=True)
        for step in (stages.train, stages.embed, stages.score):
            step(pair, detector, str(seed))
    stages.report()
    results()


def results() -> None:
    from coreshift.summary import table

    metrics = Path("results/metrics.json")
    if not metrics.exists():
        raise CoreshiftError(f"There is no {metrics} yet. Run `dvc repro`.")
    print(table(json.loads(metrics.read_bytes())))
    print(
        "\nReport          results/report.html"
        f"\nMetrics         {metrics}"
        "\nScores, losses  results/pairs/PAIR/DETECTOR-SEED/"
        "\nContact sheets  results/pairs/PAIR/contact_sheet.png"
        "\nModels          models/PAIR/DETECTOR-SEED/"
    )


def stage(stage: str, arguments: list[str]) -> None:
    expected = 0 if stage == "report" else 1 if STAGES[stage] == "pipeline" else 3
    if len(arguments) != expected:
        raise CoreshiftError(f"Run: coreshift stage {stage} {' '.join(['PAIR', 'DETECTOR', 'SEED'][:expected])}")
    getattr(import_module(f"coreshift.{STAGES[stage]}.stages"), stage)(*arguments)


def _require_folder(*folders: Path) -> None:
    for folder in folders:
        if not folder.is_dir():
            raise CoreshiftError(f"There is no folder {folder}.")
