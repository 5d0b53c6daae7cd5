"""Time coreshift beside its peers, and write the tables of docs/speed.md.

The peers get an environment of their own in the work folder, made from peers/requirements.txt.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import workshop
from coreshift.trainer import stages as trainer
from coreshift.trainer.batches import Batches
from pages import Row, update_table
from races import HERE, Races, Times, photographs
from rivals import compare_accuracy
from workshop import run

from coreshift.projects import edit_params

# name: the work, its peer, the race, its small and large size, and the target.
RACES: dict[str, tuple[str, str, Callable[[Races, int], Times], int, int, str]] = {
    "saliency": ("Saliency", "pytorch-grad-cam", Races.saliency, 50, 600, "8"),
    "cts": ("CTS steps", "A plain loop", partial(Races.train, detector="cts"), 4, 44, "3"),
    "cvt": ("CVT steps", "A plain loop", partial(Races.train, detector="cvt"), 4, 44, "3"),
    "sam": ("SAM masks", "`SamPredictor`", Races.sam, 2, 12, "6"),
    "fit": ("`fit`", "PatchCore", Races.fit, 20, 80, "10"),
    "predict": ("`predict`", "The faster of PatchCore and AnomalyDINO", Races.predict, 10, 200, "8"),
    "decode": ("Decoding 230 px JPEGs", "A Pillow loop", Races.decode, 100, 4500, "0.9 a core"),
    "decode-large": ("Decoding 12 MP JPEGs", "A Pillow loop", Races.decode_large, 10, 120, "1.8 a core"),
    "craft": ("Crafting twins", "A serial loop", Races.craft, 50, 1000, "0.9 a core"),
}


def race_row(races: Races, name: str) -> Row:
    work, peer, race, few, many, target = RACES[name]
    small, large = race(races, few), race(races, many)
    cells = [
        f"{count}: {times.ours:.1f} s, {times.peer:.1f} s, **{times.peer / times.ours:.1f}**"
        for count, times in ((few, small), (many, large))
    ]
    further = (large.peer - small.peer) / (large.ours - small.ours)
    return [work, peer, *cells, f"**{further:.1f}**", target, large.note or "-"]


def waiting(races: Races) -> Iterator[Row]:
    races.stored(photographs(320), {"train.cts.max_steps": 20})
    workshop.stages("bench", "saliency", "aood")
    epoch, marks = Batches.epoch, []

    def timed(*arguments: Any) -> Iterator[Any]:
        asked = time.perf_counter()
        for batch in epoch(*arguments):
            marks.append((asked, time.perf_counter()))
            yield batch
            asked = time.perf_counter()

    for kind, memory in (("resident", 4), ("streamed", 1e-6)):
        edit_params({"compute.memory_gb": memory})
        marks.clear()
        with patch.object(Batches, "epoch", timed):
            trainer.train("bench", "cts", "0")
        share = sum(given - asked for asked, given in marks) / (marks[-1][1] - marks[0][0])
        yield [f"CTS's wait for {kind} batches", f"{share:.1%} of the time", "Under 5%"]


def idle(races: Races) -> Iterator[Row]:
    workshop.configure({"detectors": ["knn"], "compute.device": races.device})
    run("dvc", "repro")
    commands = [("coreshift", "--help"), ("dvc", "repro"), ("dvc", "status")]
    usage, repro, status = map(median, zip(*([run(*c).seconds for c in commands] for _ in range(7)), strict=True))
    yield ["`coreshift --help`", f"{usage:.2f} s", "0.3 s"]
    yield ["`dvc repro` with nothing to do", f"{repro:.2f} s, {repro / status:.2f} times `dvc status`", "1.2 times"]


def peers_python(folder: Path) -> Path:
    python = folder.absolute() / "bin" / "python"
    if not (folder / "installed").exists():
        run(sys.executable, "-m", "venv", folder)
        run(python, "-m", "pip", "install", "--quiet", "-r", HERE / "peers" / "requirements.txt")
        run(python, "-m", "pip", "install", "--quiet", "--force-reinstall", "--no-deps", "opencv-python-headless")
        (folder / "installed").touch()
    return python


def main() -> None:
    others = {"waiting": waiting, "idle": idle}
    parser = workshop.parser(__doc__, "speed")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    options = workshop.enter(parser, [*RACES, *others, "auroc"])
    races = Races(peers_python(Path(".peers")), options.device)
    for name in options.names:
        if name in RACES:
            header = ["Work", "Peer", "Small", "Large", "Further", "Target", "Note"]
            update_table("speed.md", f"races {races.device}", header, [race_row(races, name)], keys=1)
        elif name in others:
            rows = list(others[name](races))
            update_table("speed.md", f"overheads {races.device}", ["What", "Measured", "Target"], rows, keys=1)
        else:
            names, *rows = compare_accuracy(races)
            update_table("speed.md", "auroc", names, rows, keys=1)


if __name__ == "__main__":
    main()
