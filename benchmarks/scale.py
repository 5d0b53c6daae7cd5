"""Measure incremental rebuilds, and each stage's growth in time and memory, for docs/speed.md."""

from collections.abc import Iterator
from pathlib import Path

import scratch
from doc_tables import Row, update_table
from scratch import RAW, run

from coreshift.pipeline.stages import STAGES as DATA_STAGES
from coreshift.storage.layout import Layout
from coreshift.storage.store import Store
from coreshift.trainer.stages import RUN_STAGES

ENTRY = "bench: {main: {root: data/bench, normal: normal, novel: novel}}"
STAGES = {
    **{stage.__name__: ["bench"] for stage in DATA_STAGES},
    **{stage.__name__: ["bench", "cts", "0"] for stage in RUN_STAGES},
    "report": [],
}
COUNT, CHANGED = 5000, 50
SMALL = {
    "detectors": ["cts"],
    "compute.memory_gb": 0.01,  # both sizes are streamed
    "pair.size": 64,
    "saliency.size": 64,
    "aood.variants": 2,
    "train.cts": {"size": 32, "epochs": 1, "max_steps": None},
}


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


def incremental() -> Iterator[Row]:
    def build() -> tuple[float, list[str]]:
        seconds = run("dvc", "repro", "aood").seconds
        return seconds, [Store(Layout("bench").store(name)).digest for name in ("train", "test", "saliency", "aood")]

    normal, third = project(COUNT, 256, {}), CHANGED // 3
    build()
    for number in range(2 * third):  # half of these come back changed
        (normal / f"{number}.jpg").unlink()
    mosaics(normal, range(COUNT, COUNT + CHANGED - third), 256)
    for number in range(third):
        (normal / f"{COUNT + number}.jpg").rename(normal / f"{number}.jpg")
    again, stores = build()
    scratch.forget()
    clean, expected = build()
    yield ["Clean build", "After changing 1%", "Share", "Same stores"]
    yield [f"{clean:.0f} s", f"{again:.0f} s", f"{again / clean:.0%}", "yes" if stores == expected else "no"]


def growth() -> Iterator[Row]:
    usages = []
    for count in (COUNT, 10 * COUNT):
        project(count, 64, SMALL)
        usages.append([run("coreshift", "stage", name, *arguments) for name, arguments in STAGES.items()])
    yield ["Stage", "Seconds", "Ratio", "Peak MB", "Ratio"]
    for name, *both in zip(STAGES, *usages, strict=True):
        figures = zip(*both, strict=True)
        yield [f"`{name}`", *(cell for a, b in figures for cell in (f"{a:.0f}, {b:.0f}", f"{b / a:.1f}"))]


def main() -> None:
    benchmarks = {"incremental": incremental, "growth": growth}
    for name in scratch.enter(scratch.parser(__doc__, "scale"), benchmarks).names:
        header, *rows = benchmarks[name]()
        update_table("speed.md", name, header, rows, keys=int(len(rows) > 1))


if __name__ == "__main__":
    main()
