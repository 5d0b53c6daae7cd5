"""The `train` stage: from the training stores to an encoder's weights."""

from typing import Any

import torch

from coreshift.errors import CoreshiftError
from coreshift.nn.backbones import weights_digest
from coreshift.storage.csv_files import write_csv
from coreshift.storage.hashing import code_digest, digest, generator
from coreshift.storage.store import Store
from coreshift.storage.tensors import write_tensors
from coreshift.trainer.detectors import TrainedEncoder
from coreshift.trainer.detectors.base.registry import encoder_digest
from coreshift.trainer.runs import Run
from coreshift.trainer.training import loop, ranks
from coreshift.trainer.training.batches import Batches


def train(run: Run) -> None:
    """Write the run's encoder and its losses. A frozen encoder is written as it comes."""
    settings = run.settings
    torch.manual_seed(run.seed)
    encoder = run.spec.encoder(settings, True)
    history: loop.History = []
    checkpoint = None
    if isinstance(encoder, TrainedEncoder) and settings.epochs:
        history, checkpoint = _optimise(encoder, run)
    if ranks.own():
        return
    write_tensors(run.encoder, encoder.state_dict())
    header = list(history[0]) if history else ["epoch", "loss"]
    write_csv(run.results / "loss.csv", header, map(dict.values, history))
    if checkpoint:
        run.cache.remove(checkpoint)


def rows_to_train_on(run: Run, count: int) -> list[int]:
    """Of a set of `count` rows, all or as many as the encoder wants, in the set's order."""
    assert issubclass(run.spec.encoder, TrainedEncoder)
    most = run.spec.encoder.most_images(run.given_settings)
    return sorted(generator(run.seed, "rows to train on").permutation(count)[:most].tolist())


def _optimise(encoder: TrainedEncoder[Any], run: Run) -> tuple[loop.History, str]:
    """Return each epoch's losses, and the key of the run's checkpoint."""
    settings, hardware = run.settings, run.hardware
    images = run.training_store["train"]
    if len(images) < 2:
        raise CoreshiftError(f"`{run.detector}` needs at least 2 training images. Add more.")
    rows = rows_to_train_on(run, len(images))
    objective = encoder.objective(len(rows))
    aood = _twins(run) if encoder.uses_twins else None
    data = (run.training_store.digest, aood and aood.digest, weights_digest(settings.weights))
    code = (encoder_digest(run.spec, run.detector), code_digest(__package__))
    checkpoint = digest("checkpoint", run.name, settings, hardware, ranks.count(), data, code)
    twins = aood["train"] if aood else None
    budget = run.compute.memory_gb * 1e9
    batches = Batches(images, twins, rows, settings.size, settings.batch, budget, hardware.device)
    return loop.train(objective, batches, settings, hardware, run.seed, run.cache, checkpoint), checkpoint


def _twins(run: Run) -> Store:
    aood = Store(run.layout.store("aood"))
    if not aood.sets:
        raise CoreshiftError(
            f"`{run.detector}` trains on twins, and {aood.path} was built without any. Run `dvc repro`."
        )
    if aood["train"].columns["sha256"] != run.training_store["train"].columns["sha256"]:
        raise CoreshiftError(
            f"{aood.path} was crafted from other images than {run.training_store.path}. Run `dvc repro`."
        )
    return aood
