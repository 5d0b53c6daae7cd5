"""The command line. Each command imports only what it needs, so that `--help` is instant."""

import json
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from coreshift.app import process
from coreshift.errors import CoreshiftError

if TYPE_CHECKING:
    from coreshift.app.outcomes import Outcome
    from coreshift.trainer.model import Model

KINDS = ("anything", "objects", "defects", "lesions")
PATH = click.Path(path_type=Path, readable=False)  # the commands name what is wrong with a path
DEVICE = click.option("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps.", show_default=True)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    process.tune()
    try:
        with process.stopping_cleanly():
            cli.main(arguments, "coreshift", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        return process.INTERRUPTED
    except (CoreshiftError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
    except ImportError as error:
        print(f"error: {process.explain_missing(error)}", file=sys.stderr)
    else:
        return 0
    return 1


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
def cli() -> None:
    """Flag novel images, also when the camera, scanner or stain changes."""


def takes_model(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the argument MODEL. It gets a function that loads it, to call once its outputs are checked."""

    @wraps(command)
    def with_loader(model: Path, detector: str | None, device: str = "cpu", **options: Any) -> None:
        def load() -> Model:
            from coreshift.trainer.model import Model

            return Model.load(model, device, detector)

        command(load, **options)

    trust = click.option("--detector", metavar="NAME", help="The module of a model's own detector, which is imported.")
    return click.argument("model", type=PATH)(trust(with_loader))


def folders(name: str, text: str, required: bool = False) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        name, type=PATH, metavar="DIR", multiple=True, required=required, help=f"{text} May be repeated."
    )


model_out = click.option("--out", type=PATH, required=True, metavar="MODEL", help="The folder to write.")
skip_unusable = click.option("--skip-unusable", is_flag=True, help="Name unreadable images, and go on.")


@cli.command()
@click.argument("normal", type=PATH, nargs=-1, required=True, metavar="NORMAL_DIR...")
@model_out
@click.option("--looking-for", type=click.Choice(KINDS), default=KINDS[0], help="The kind of novelty that matters.")
@folders("--novel", "Images known to be novel.")
@click.option("--detector", default="core", metavar="NAME", help="core, cts, cvt, knn, mahalanobis, or your module.")
@click.option("--false-alarm-rate", default=0.05, metavar="R", help="The share of normal images flagged (0.05).")
@click.option("--set", "changes", multiple=True, metavar="KEY=VALUE", help="Change a key of params.yaml.")
@click.option("--bit-depth", type=click.IntRange(8, 16), metavar="BITS", help="The bits that 16-bit files really use.")
@click.option("--thumbnails/--no-thumbnails", default=True, help="Keep small pictures for the review page.")
@skip_unusable
def fit(normal: list[Path], novel: list[Path], out: Path, changes: list[str], **options: Any) -> None:
    """Fit a model to a folder of normal images."""
    from coreshift.app import fitting
    from coreshift.config.params import parse_changes

    _check_before_fitting(out, *normal, *novel)
    _save(fitting.fit(normal, novel, fitting.FitOptions(settings=parse_changes(changes), **options)), out)


@cli.command()
@takes_model
@click.argument("paths", type=PATH, nargs=-1, required=True, metavar="PATH...")
@click.option("--out", type=PATH, metavar="FILE.csv", help="The table of scores; - is standard output.")
@click.option("--heatmaps", type=PATH, metavar="DIR", help="Write an overlay of each image.")
@click.option("--masks", type=PATH, metavar="DIR", help="Write a mask of each image's flaws, and boxes.csv.")
@click.option("--review", type=PATH, metavar="FILE.html", help="Write a page for marking flags as right or wrong.")
@click.option("--summary", type=PATH, metavar="FILE.json", help="Write the counts, and any drift.")
@DEVICE
def predict(load: Callable[[], Model], paths: list[Path], **outputs: Path | None) -> None:
    """Score and flag files and folders."""
    from coreshift.app.predicting import STANDARD_OUTPUT, Outputs, predict_files

    summary = predict_files(load(), paths, Outputs(**outputs))
    print(summary, file=sys.stderr if outputs["out"] == STANDARD_OUTPUT else sys.stdout)
    summary.raise_for_failures()


@cli.command()
@takes_model
@folders("--normal", "More normal images.")
@folders("--novel", "Images known to be novel.")
@click.option("--labels", type=PATH, multiple=True, metavar="FILE.csv", help="The review page's file.")
@click.option("--false-alarm-rate", type=float, metavar="R", help="A new share of normal images to flag.")
@click.option("--threshold", type=float, metavar="SCORE", help="Flag scores above this, whatever the rate.")
@model_out
@skip_unusable
@DEVICE
def update(load: Callable[[], Model], normal: list[Path], novel: list[Path], out: Path, **options: Any) -> None:
    """Teach a saved model, without its training images."""
    from coreshift.app import teaching

    _check_before_fitting(out, *normal, *novel)
    _save(teaching.update(load(), normal, novel, **options), out)


@cli.command()
@takes_model
@click.argument("images", type=PATH, nargs=-1, required=True, metavar="DIR...")
@model_out
@skip_unusable
@DEVICE
def adapt(load: Callable[[], Model], images: list[Path], out: Path, skip_unusable: bool) -> None:
    """Move a model to a new site, from its mostly normal images."""
    from coreshift.app import teaching

    _check_before_fitting(out, *images)
    _save(teaching.adapt(load(), images, skip_unusable), out)


@cli.command()
@takes_model
@folders("--normal", "Normal test images.", required=True)
@folders("--novel", "Novel test images.", required=True)
@click.option("--masks", type=PATH, metavar="DIR", help="True masks of the novel images, for pixel AUROC and AUPRO.")
@click.option("--out", type=PATH, default="results", metavar="DIR", help="Default: results.")
@DEVICE
def evaluate(load: Callable[[], Model], normal: list[Path], novel: list[Path], masks: Path | None, out: Path) -> None:
    """Measure a model on labelled folders."""
    from coreshift.app.evaluating import evaluate
    from coreshift.trainer.report.summary import table

    _require(*normal, *novel)
    print(table(evaluate(load(), normal, novel, out, masks)))
    print(f"\nThe report is {out / 'report.html'}; metrics.json and scores.csv lie beside it.")


@cli.command()
@takes_model
@click.option("--out", type=PATH, required=True, metavar="FILE.onnx")
def export(load: Callable[[], Model], out: Path) -> None:
    """Write a model as one ONNX graph."""
    from coreshift.trainer.inference.export import export

    error = export(load(), out)
    print(f"Wrote {out}. onnxruntime's scores are within {error:.1e} of the model's in fp32, relatively.")


@cli.command()
@takes_model
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@DEVICE
def serve(load: Callable[[], Model], host: str, port: int) -> None:
    """Score images that are posted over HTTP."""
    from coreshift.app.server import serve

    serve(load(), host, port)


@cli.command()
@click.argument("folder", type=PATH, metavar="DIR")
def init(folder: Path) -> None:
    """Make a DVC project for benchmarks."""
    from coreshift.app import projects

    projects.init(folder)


@cli.command()
def check() -> None:
    """Validate a project's YAML files and data."""
    from coreshift.app.check import check_project

    print(f"params.yaml, datasets.yaml and the data of {', '.join(check_project().pairs)} are in order.")


@cli.command()
@click.argument("name")
def preset(name: str) -> None:
    """Write the settings of cts-paper or cvt-paper into params.yaml."""
    from coreshift.app import projects

    projects.edit_params(projects.preset(name))
    print(f"params.yaml now holds the settings of {name}. `git diff params.yaml` shows what changed.")


@cli.command()
@click.pass_context
def train(context: click.Context) -> None:
    """Train, score and report on a project's stores, without DVC or raw images."""
    from coreshift.app.check import check_detectors
    from coreshift.config.params import FILE, load
    from coreshift.trainer import stages

    params = load()
    check_detectors(params, FILE)
    for pair, detector, seed in product(params.pairs, params.detectors, params.seeds):
        print(f"{pair}: {detector}, seed {seed}", flush=True)
        for run_stage in stages.RUN_STAGES:
            run_stage(pair, detector, str(seed))
    stages.report()
    context.invoke(results)


@cli.command()
def results() -> None:
    """Print a project's results."""
    from coreshift.trainer.report.summary import table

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


@cli.command()
@click.argument("name", metavar="STAGE")
@click.argument("arguments", nargs=-1, metavar="[PAIR [DETECTOR SEED]]")
def stage(name: str, arguments: list[str]) -> None:
    """Run one stage, as dvc.yaml does."""
    from coreshift.app.stages import run_stage

    run_stage(name, arguments)


def _require(*paths: Path) -> None:
    for path in paths:
        if not path.exists():
            raise CoreshiftError(f"There is no folder {path}.")


def _check_before_fitting(out: Path, *inputs: Path) -> None:
    from coreshift.trainer.model import check_destination

    _require(*inputs)
    check_destination(out)


def _save(outcome: Outcome, out: Path) -> None:
    outcome.model.save(out)
    print(f"Saved {out}.", *outcome.notes, *outcome.warnings, sep="\n")
