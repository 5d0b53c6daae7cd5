"""Time coreshift beside its peers, and write the tables of docs/speed.md.

The peers get an environment of their own in the work folder, made from peers/requirements.txt.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any
from unittest.mock import patch

import scratch
from comparisons import TRAINED, Comparisons, Times, peers_python, photographs
from doc_tables import Row, update_table
from scratch import run

from coreshift.app.projects import edit_params
from coreshift.trainer import stages as trainer
from coreshift.trainer.training.batches import Batches

# name: the work, its peer, the compare, its small and large size.
COMPARISONS: dict[str, tuple[str, str, Callable[[Comparisons, int], Times], int, int]] = {
    "saliency": ("Saliency", "pytorch-grad-cam", Comparisons.saliency, 50, 600),
    "cts": ("CTS steps", "A plain loop", partial(Comparisons.train, detector="cts"), 4, 44),
    "cvt": ("CVT steps", "A plain loop", partial(Comparisons.train, detector="cvt"), 4, 44),
    "sam": ("SAM masks", "`SamPredictor`", Comparisons.sam, 2, 12),
    "fit": ("`fit`", "PatchCore", Comparisons.fit, 20, 80),
    "predict": ("`predict`", "The faster of PatchCore and AnomalyDINO", Comparisons.predict, 10, 200),
    "decode": ("Decoding 230 px JPEGs", "A Pillow loop", Comparisons.decode, 100, 4500),
    "decode-large": ("Decoding 12 MP JPEGs", "A Pillow loop", Comparisons.decode_large, 10, 120),
    "craft": ("Crafting twins", "A serial loop", Comparisons.craft, 50, 1000),
}


def comparison_row(comparisons: Comparisons, name: str) -> Row:
    work, peer, compare, few, many = COMPARISONS[name]
    small, large = compare(comparisons, few), compare(comparisons, many)
    cells = [
        f"{count}: {times.ours:.1f} s, {times.peer:.1f} s, **{times.peer / times.ours:.1f}**"
        for count, times in ((few, small), (many, large))
    ]
    further = (large.peer - small.peer) / (large.ours - small.ours)
    return [work, peer, *cells, f"**{further:.1f}**", large.note or "-"]


def waiting(comparisons: Comparisons) -> Iterator[Row]:
    comparisons.stored(photographs(320), {"train.cts": TRAINED["cts"] | {"max_steps": 20}})
    scratch.stages("bench", "saliency", "aood")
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
        yield [f"CTS's wait for {kind} batches", f"{share:.1%} of the time"]


def idle(comparisons: Comparisons) -> Iterator[Row]:
    scratch.configure({"detectors": ["knn"], "compute.device": comparisons.device})
    run("dvc", "repro")
    commands = [("coreshift", "--help"), ("dvc", "repro"), ("dvc", "status")]
    usage, repro, status = map(median, zip(*([run(*c).seconds for c in commands] for _ in range(7)), strict=True))
    yield ["`coreshift --help`", f"{usage:.2f} s"]
    yield ["`dvc repro` with nothing to do", f"{repro:.2f} s, {repro / status:.2f} times `dvc status`"]


def main() -> None:
    others = {"waiting": waiting, "idle": idle}
    parser = scratch.parser(__doc__, "speed")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    options = scratch.enter(parser, [*COMPARISONS, *others])
    comparisons = Comparisons(peers_python(), options.device)
    for name in options.names:
        if name in COMPARISONS:
            header = ["Work", "Peer", "Small", "Large", "Further", "Note"]
            update_table(
                "speed.md", f"comparisons {comparisons.device}", header, [comparison_row(comparisons, name)], keys=1
            )
        else:
            rows = list(others[name](comparisons))
            update_table("speed.md", f"overheads {comparisons.device}", ["What", "Measured"], rows, keys=1)


if __name__ == "__main__":
    main()
