"""Incremental rebuilds, and the growth of each stage's and command's time and memory."""

import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import scratch
from doc_tables import Row
from scratch import RAW, run
from timing import RUNS

from coreshift.pipeline.stages import STAGES as DATA_STAGES
from coreshift.trainer.stages import RUN_STAGES

ENTRY = "bench: {main: {root: data/bench, normal: normal, novel: novel}}"
STAGES = {
    **{stage.__name__: ["bench"] for stage in DATA_STAGES},
    **{stage.__name__: ["bench", "cts", "0"] for stage in RUN_STAGES},
    "report": [],
}
COUNT, CHANGED = 5000, 50
FEWER_FOR_COMMANDS = 50
SMALL = {
    "detectors": ["cts"],
    "compute.memory_gb": 0.01,  # both sizes are streamed
    "pair.size": 64,
    "saliency.size": 64,
    "aood.variants": 2,
    # A whole student, since a shared one reads only its pool.
    "train.cts": {"backbone": "resnet18.tv_in1k", "student": "pretrained", "size": 32, "epochs": 1, "max_steps": None},
}


class Usage(NamedTuple):
    seconds: float
    megabytes: float  # peak resident memory of the largest process


def mosaics(folder: Path, numbers: range, side: int) -> None:
    """Distinct JPEG files, each of four CIFAR photographs."""
    scratch.mosaics(sorted(RAW.glob("cifar10*/**/*.png"))[:4000], side // 2, (2, 2), numbers, folder)


def project(count: int, side: int, changes: dict[str, object]) -> Path:
    scratch.forget()
    scratch.configure({"pairs": ["bench"], **changes}, ENTRY)
    normal, novel = scratch.empty("bench/normal"), scratch.empty("bench/novel")
    mosaics(normal, range(count * 9 // 10), side)
    mosaics(novel, range(count * 9 // 10, count), side)
    return normal


def rebuilds() -> Iterator[Row]:
    """One clean build, and then the median of several changes."""
    yield ["Up to", "Clean build", "After changing 1%", "Share", "Clean push", "Push after it", "Share"]
    for title, detector, target in (("`aood`", "cts", "aood"), ("The report, for `core`", "core", "report")):
        normal = project(COUNT, 256, {"detectors": [detector]})
        clean, everything = run("dvc", "repro", target), sum(_cached_files().values())
        seconds, sent = [], []
        for turn in range(RUNS):
            _change(normal, turn)
            before = _cached_files()
            seconds.append(run("dvc", "repro", target))
            sent.append(sum(size for file, size in _cached_files().items() if file not in before))
        times = [f"{clean:.0f} s", f"{median(seconds):.0f} s", f"{median(seconds) / clean:.0%}"]
        sizes = [f"{everything / 1e6:.0f} MB", f"{median(sent) / 1e6:.0f} MB", f"{median(sent) / everything:.0%}"]
        yield [title, *times, *sizes]


def _change(normal: Path, turn: int) -> None:
    """Remove a third of the changed images, replace a third, and add the rest."""
    third, old, new = CHANGED // 3, turn * CHANGED, COUNT + turn * CHANGED
    for number in range(old, old + 2 * third):
        (normal / f"{number}.jpg").unlink()
    mosaics(normal, range(new, new + CHANGED - third), 256)
    for number in range(third):
        (normal / f"{new + number}.jpg").rename(normal / f"{old + number}.jpg")


def _cached_files() -> dict[Path, int]:
    """The sizes of the files in DVC's cache. `dvc push` sends those that the remote lacks."""
    return {file: file.stat().st_size for file in Path(".dvc/cache/files").glob("*/*/*")}


def growth() -> Iterator[Row]:
    small, large = _usages(COUNT), _usages(10 * COUNT)
    yield ["Stage or command", "Seconds", "Ratio", "Peak MB", "Ratio"]
    for name in small:
        figures = zip(small[name], large[name], strict=True)
        yield [name, *(cell for a, b in figures for cell in (f"{a:.0f}, {b:.0f}", f"{b / a:.1f}"))]


def _usages(count: int) -> dict[str, Usage]:
    """The commands run `core` at its defaults, and so on fewer images than the stages."""
    normal = project(count, 64, SMALL)
    run("coreshift", "stage", "code")
    usages = {f"`{name}`": _usage("coreshift", "stage", name, *arguments) for name, arguments in STAGES.items()}
    files, few = sorted(normal.iterdir()), count // FEWER_FOR_COMMANDS
    seen, unseen = scratch.folder_of("images", files[:few]), files[few : 2 * few]
    halves = scratch.folder_of("unseen/good", unseen[::2]), scratch.folder_of("unseen/bad", unseen[1::2])
    model = f"data/model-{COUNT}"
    for command, *arguments in (
        ("fit", seen, "--out", f"data/model-{count}"),
        ("predict", model, "data/unseen", "--out", "data/ours.csv"),
        ("adapt", model, "data/unseen", "--out", "data/adapted"),
        ("update", model, "--normal", "data/unseen", "--out", "data/updated"),
        ("evaluate", model, "--normal", halves[0], "--novel", halves[1], "--out", "data/evaluated"),
    ):
        usages[f"`coreshift {command}`"] = _usage("coreshift", command, *arguments)
    usages["`coreshift serve`"] = _usage(sys.executable, Path(__file__).with_name("serving.py"), model, "data/unseen")
    return usages


def _usage(*command: object) -> Usage:
    peak = Path("data/megabytes.txt")
    seconds = run(sys.executable, Path(__file__).with_name("peak_memory.py"), peak, *command)
    return Usage(seconds, float(peak.read_text()))
