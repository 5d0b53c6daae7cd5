"""The trainer's stages as DVC runs them, and their order. Each reads only the settings that dvc.yaml lists for it."""

from typing import TYPE_CHECKING, Any

from pydantic import NonNegativeInt

from coreshift.config import params
from coreshift.config.compute import Compute
from coreshift.config.images import Precision
from coreshift.config.schema import Settings, section, validate
from coreshift.config.trainer import DetectorName, Rate, Report
from coreshift.storage.layout import EXTERNAL_SCORES, RESULTS, Layout

if TYPE_CHECKING:
    from coreshift.trainer.runs import Run


def train(pair: str, detector: str, seed: str) -> None:
    from torch.distributed import is_torchelastic_launched

    from coreshift.trainer.training import ranks
    from coreshift.trainer.training.train import train

    run = load_run(pair, detector, seed)
    if run.compute.ranks > 1 and run.spec.is_trained and not is_torchelastic_launched():
        ranks.launch(run.compute.ranks, "-m", "coreshift", "stage", "train", pair, detector, seed)
    else:
        with ranks.joined(run.hardware.device):
            train(run)


def embed(pair: str, detector: str, seed: str) -> None:
    from coreshift.trainer.embedding import stored

    stored.embed(load_run(pair, detector, seed))


def score(pair: str, detector: str, seed: str) -> None:
    from coreshift.trainer.evaluation import scoring

    run = load_run(pair, detector, seed)
    settings = _detector_section(run.spec.score_settings, "score", detector)
    rate: float = section(Rate, "score", "false_alarm_rate")
    scoring.score(run, settings, rate, section(NonNegativeInt, "score", "adapt_images"))


def report() -> None:
    from coreshift.trainer.report.page import write_report
    from coreshift.trainer.report.results import read_external, read_run

    detectors: list[str] = section(list[DetectorName], "detectors")
    seeds: list[int] = section(list[int], "seeds")
    pairs: list[str] = section(list[str], "pairs")
    results = {}
    for pair in pairs:
        runs = {name: [read_run(Layout(pair).results / f"{name}-{seed}") for seed in seeds] for name in detectors}
        results[pair] = runs | read_external(EXTERNAL_SCORES / pair, runs)
    write_report(results, section(Report, "report").resamples, RESULTS, with_summary=True)


def load_run(pair: str, detector: str, seed: str) -> Run:
    """A run with its settings from params.yaml."""
    from coreshift.trainer.detectors.base.registry import find_detector
    from coreshift.trainer.runs import Run

    spec = find_detector(validate(DetectorName, detector, params.FILE, "detectors"))
    return Run(
        Layout(pair),
        detector,
        validate(NonNegativeInt, seed, params.FILE, "seeds"),
        _detector_section(spec.train_settings, "train", detector),
        section(Precision, "train", "precision"),
        section(Compute, "compute"),
    )


def _detector_section(kind: type[Settings], stage: str, detector: str) -> Settings:
    keys = (stage, *detector.split("."))
    given: Any = section(Any, *keys)
    return validate(kind, given or {}, params.FILE, *keys)


RUN_STAGES = (train, embed, score)  # for each pair, detector and seed, in this order; then `report`, once
