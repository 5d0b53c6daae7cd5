"""The trainer's stages as DVC runs them. Each reads only the settings that dvc.yaml lists for it."""

from pathlib import Path

from pydantic import NonNegativeInt

from coreshift.config.compute import Compute
from coreshift.config.images import Precision
from coreshift.config.schema import section, validate
from coreshift.config.trainer import Descent, DetectorName, Rate, Report, Score, Train, settings_of
from coreshift.layout import Layout

from .runs import Run


def _run(pair: str, detector: str, seed: str) -> Run:
    return Run(
        Layout(pair),
        validate(DetectorName, detector, "params.yaml", "detectors"),
        validate(NonNegativeInt, seed, "params.yaml", "seeds"),
        section(settings_of(Train, detector), "train", detector),
        section(Precision, "train", "precision"),
        section(Compute, "compute"),
    )


def train(pair: str, detector: str, seed: str) -> None:
    from torch.distributed import is_torchelastic_launched

    from . import ranks, training

    run = _run(pair, detector, seed)
    if run.compute.ranks > 1 and isinstance(run.settings, Descent) and not is_torchelastic_launched():
        ranks.launch(run.compute.ranks, "-m", "coreshift", "stage", "train", pair, detector, seed)
    else:
        with ranks.joined(run.hardware.device):
            training.train(run)


def embed(pair: str, detector: str, seed: str) -> None:
    from . import embedding

    embedding.embed(_run(pair, detector, seed))


def score(pair: str, detector: str, seed: str) -> None:
    from . import scoring

    scoring.score(
        _run(pair, detector, seed),
        section(settings_of(Score, detector), "score", detector),
        section(Rate, "score", "false_alarm_rate"),
        section(NonNegativeInt, "score", "adapt_images"),
    )


def report() -> None:
    from .report import write_report
    from .results import read_run

    detectors: list[str] = section(list[DetectorName], "detectors")
    seeds: list[int] = section(list[int], "seeds")
    pairs: list[str] = section(list[str], "pairs")
    results = {
        pair: {name: [read_run(Layout(pair).results / f"{name}-{seed}") for seed in seeds] for name in detectors}
        for pair in pairs
    }
    write_report(results, section(Report, "report").resamples, Path("results"))
