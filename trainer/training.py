"""The `train` stage: from the training stores to an encoder's weights."""

from itertools import islice

import torch

from coreshift import views
from coreshift.backbones import weights_digest
from coreshift.errors import CoreshiftError
from coreshift.hashing import code_digest, digest
from coreshift.store import Store

from . import batches, loop, ranks
from .detectors import DETECTORS, detector_code
from .files import write_csv, write_tensors
from .runs import Run


def train(run: Run) -> None:
    settings, hardware = run.settings, run.hardware
    pair = Store(run.layout.store("train"))
    images = pair["train"]
    torch.manual_seed(run.seed)
    encoder = DETECTORS[run.detector][0](settings, True)
    encoder.prepare(map(torch.from_numpy, islice(images.batches(16), 64)))
    history, checkpoint = [], None
    if objective := encoder.objective(len(images)):
        if len(images) < 2:
            raise CoreshiftError(f"`{run.detector}` needs at least 2 training images. Add more.")
        aood = Store(run.layout.store("aood")) if objective.uses_twins else None
        if aood and aood["train"].columns["sha256"] != images.columns["sha256"]:
            raise CoreshiftError(f"{aood.path} was crafted from other images than {pair.path}. Run `dvc repro`.")
        data = (pair.digest, aood and aood.digest, weights_digest(settings.weights))
        code = (
            detector_code(run.detector),
            code_digest(batches.__name__, loop.__name__, ranks.__name__, views.__name__),
        )
        checkpoint = run.compute.cache / "checkpoints" / digest(run.name, settings, hardware, ranks.count(), data, code)
        source = batches.Batches(
            images,
            aood["train"] if aood else None,
            settings.size,
            settings.batch,
            run.compute.memory_gb * 1e9,
            hardware.device,
        )
        history = loop.descend(objective, source, settings, hardware, run.seed, checkpoint)
    if ranks.own():
        return
    write_tensors(run.encoder, encoder.state_dict())
    write_csv(
        run.results / "loss.csv",
        list(history[0]) if history else ["epoch", "loss"],
        map(dict.values, history),
    )
    if checkpoint:
        checkpoint.unlink(missing_ok=True)
