"""`coreshift stage`, and the one stage that knows both sides: `code`."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path

from coreshift.config.pipeline import AoodSettings
from coreshift.config.schema import choices, section
from coreshift.config.trainer import DetectorName
from coreshift.errors import CoreshiftError
from coreshift.storage.hashing import source_path
from coreshift.storage.layout import CODE, NO_TWINS, TWINS_WANTED
from coreshift.storage.links import borrow, write_links
from coreshift.trainer import stages as trainer

PACKAGES = {"shared": "coreshift", "pipeline": "coreshift.pipeline", "trainer": "coreshift.trainer"}
WEIGHTS = (Path("weights/pipeline"), Path("weights/trainer"))


def code() -> None:
    """Link the source that the other stages depend on, and tell the pipeline whether any detector needs twins."""
    from coreshift.trainer.detectors.base.registry import BUILT_IN, detector_source, find_detector

    chosen: list[str] = section(list[DetectorName], "detectors")
    needs_twins = [find_detector(name).uses_twins for name in chosen]
    links = {name: source_path(package) for name, package in PACKAGES.items()}
    write_links(CODE, links | {f"detectors/{name}": detector_source(name) for name in (*BUILT_IN, *chosen)})
    is_wanted = any(needs_twins) or section(AoodSettings, "aood").always
    TWINS_WANTED.write_text("Twins are wanted.\n" if is_wanted else NO_TWINS)
    for path in (Path(".cache"), *WEIGHTS):
        borrow(path)


def run_stage(name: str, arguments: Sequence[str]) -> None:
    stages: dict[str, Callable[..., None]] = {s.__name__: s for s in (code, *trainer.RUN_STAGES, trainer.report)}
    if name not in stages:  # only now, since a machine that trains need not have the pipeline's packages
        from coreshift.pipeline.stages import STAGES

        stages |= {stage.__name__: stage for stage in STAGES}
    if name not in stages:
        raise CoreshiftError(f"There is no stage `{name}`. {choices(name, stages)}")
    expected = ["PAIR", "DETECTOR", "SEED"][: len(inspect.signature(stages[name]).parameters)]
    if len(arguments) != len(expected):
        raise CoreshiftError(f"Run: coreshift stage {name} {' '.join(expected)}")
    stages[name](*arguments)
