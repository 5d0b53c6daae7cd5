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
import gpu
import scale
import scratch
import stage_speed
import torch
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


OVERHEADS = {"waiting": waiting, "idle": idle}
SCALING = {"rebuilds": scale.rebuilds, "growth": scale.growth}
GPU = "gpu"


def measure(name: str, device: str) -> None:
    """Write this name's rows into the page."""
    hardware = device + (", bf16" if has_bf16(device) else "")
    if name in COMPARISONS:
        for compared in COMPARISONS[name](Peers(peers_python(), device)):
            update_table(PAGE, f"comparisons {hardware}", HEADER, [compared.row], keys=2)
    elif name in OVERHEADS:
        update_table(PAGE, f"overheads {hardware}", ["What", "Measured"], list(OVERHEADS[name](device)), keys=1)
    elif name == GPU:
        update_table(PAGE, GPU, HEADER, [compared.row for compared in gpu.comparisons()], keys=2)
    else:
        header, *rows = SCALING[name]()
        update_table(PAGE, name, header, rows, keys=1)


def main() -> None:
    parser = scratch.parser(__doc__, "speed")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    options = scratch.enter(parser, [*COMPARISONS, *OVERHEADS, *SCALING, *([GPU] if torch.cuda.is_available() else [])])
    failures = []
    for name in options.names:
        print(f"Measuring {name}, from {time.strftime('%H:%M')}.", flush=True)
        try:
            measure(name, options.device)
        except scratch.CommandFailed as error:  # the other rows are hours of work
            failures.append(f"{name} is not measured: {error}")
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main()
