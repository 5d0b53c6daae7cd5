"""Time coreshift beside its peers, and write the tables of docs/speed.md.

The peers get an environment of their own in the work folder, made from peers/requirements.txt.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any
from unittest.mock import patch

import detector_speed
import scale
import scratch
import stage_speed
from doc_tables import Row, update_table
from peer_runs import Peers, peers_python
from scratch import photographs, run
from timing import HEADER, Compared

from coreshift.app.projects import edit_params
from coreshift.nn.devices import has_bf16
from coreshift.trainer import stages as trainer
from coreshift.trainer.training.batches import Batches

PAGE = "speed.md"
COMPARISONS: dict[str, Callable[[Peers], Iterator[Compared]]] = {
    "fit": detector_speed.fit,
    "predict": detector_speed.predict,
    "warm": detector_speed.warm,
    "defects": detector_speed.defects,
    "decode": stage_speed.decode,
    "decode-large": stage_speed.decode_large,
    "craft": stage_speed.craft,
    "cts": partial(stage_speed.steps, detector="cts"),
    "cvt": partial(stage_speed.steps, detector="cvt"),
    "saliency": stage_speed.saliency,
    "sam": stage_speed.sam,
}


def waiting(device: str) -> Iterator[Row]:
    stage_speed.store(photographs(320), device, {"train.cts": stage_speed.TRAINED["cts"] | {"max_steps": 20}})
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


def idle(device: str) -> Iterator[Row]:
    scratch.configure({"detectors": ["knn"], "compute.device": device})
    run("dvc", "repro")
    commands = [("coreshift", "--help"), ("dvc", "repro"), ("dvc", "status")]
    usage, repro, status = map(median, zip(*([run(*c) for c in commands] for _ in range(7)), strict=True))
    yield ["`coreshift --help`", f"{usage:.2f} s"]
    yield ["`dvc repro` with nothing to do", f"{repro:.2f} s, {repro / status:.2f} times `dvc status`"]


def main() -> None:
    overheads = {"waiting": waiting, "idle": idle}
    scaling = {"rebuilds": scale.rebuilds, "growth": scale.growth}
    parser = scratch.parser(__doc__, "speed")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    options = scratch.enter(parser, [*COMPARISONS, *overheads, *scaling])
    hardware = options.device + (", bf16" if has_bf16(options.device) else "")
    for name in options.names:
        if name in COMPARISONS:
            for compared in COMPARISONS[name](Peers(peers_python(), options.device)):
                update_table(PAGE, f"comparisons {hardware}", HEADER, [compared.row], keys=2)
        elif name in overheads:
            rows = list(overheads[name](options.device))
            update_table(PAGE, f"overheads {hardware}", ["What", "Measured"], rows, keys=1)
        else:
            header, *rows = scaling[name]()
            update_table(PAGE, name, header, rows, keys=1)


if __name__ == "__main__":
    main()
