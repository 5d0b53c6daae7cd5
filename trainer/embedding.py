"""The `embed` stage: an encoder's features for every set of a pair."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file

from coreshift.atomic import replacing
from coreshift.devices import Hardware
from coreshift.hashing import digest, file_digest, generator
from coreshift.progress import progress_bar
from coreshift.store import Pixels, RowSet, Store

from .calibration import distinct
from .detectors import DETECTORS, detector_code
from .detectors.base import Encoder, Features, join
from .files import write_tensors
from .runs import Run

PART = 512  # images in a file of features


def batch_size(hardware: Hardware) -> int:
    return 16 if hardware.device == "cpu" else 128


@torch.no_grad()
def encode(encoder: Encoder, images: Pixels, hardware: Hardware) -> Features:
    """The one way from pixels to features, for evaluation and for prediction."""
    with hardware.autocast():
        features: Features = encoder(torch.tensor(images).to(hardware.device))
    return {name: values.cpu() for name, values in features.items()}


def load_encoder(run: Run) -> Encoder:
    encoder = DETECTORS[run.detector][0](run.settings, False)
    encoder.load_state_dict(load_file(run.encoder))
    return encoder.eval().to(run.hardware.device)


def training_rows(encoder: Encoder, images: RowSet) -> list[int]:
    """The rows of `train` or `calibration` that have features. Rows lie in hash order, so the first are a sample."""
    if encoder.most_images is None:
        return list(range(len(images)))
    return list(distinct(images.columns["copies"])[: encoder.most_images].tolist())


def embed(run: Run) -> None:
    encoder, hardware = load_encoder(run), run.hardware
    train, test = (Store(run.layout.store(name)) for name in ("train", "test"))
    training = {name: (images, training_rows(encoder, images)) for name in train.sets if (images := train[name])}
    testing = {name: (images, range(len(images))) for name in test.sets if (images := test[name])}
    count = sum(len(rows) for _, rows in training.values())
    # Detectors and seeds that share a frozen backbone share this key, and so their features.
    identity = (file_digest(run.encoder), run.settings, hardware, detector_code(run.detector))

    def plain(images: RowSet, rows: Sequence[int]) -> Features:
        return encode(encoder, images.take(rows), hardware)

    @torch.no_grad()
    def views(images: RowSet, rows: Sequence[int]) -> Features:
        generators = [generator(run.seed, "study", images.columns["pixels"][row]) for row in rows]
        with hardware.autocast():
            features = encoder.study(torch.from_numpy(images.take(rows)).to(hardware.device), generators, count)
        return {name: values.cpu() for name, values in features.items()}

    with replacing(run.features) as folder:
        for name, (images, rows) in (training | testing).items():
            _write_parts(run, folder / name / "plain", images, rows, plain, identity)
            if encoder.studies and name in training:
                _write_parts(run, folder / name / "views", images, rows, views, (identity, run.seed, count))
    _prune(run.compute.cache, run.compute.cache_gb * 1e9)


def _write_parts(
    run: Run,
    folder: Path,
    images: RowSet,
    rows: Sequence[int],
    compute: Callable[[RowSet, Sequence[int]], Features],
    identity: object,
) -> None:
    """Each part goes through the cache, so that memory stays flat and a stopped run keeps what it finished."""
    folder.mkdir(parents=True)
    size = batch_size(run.hardware)
    with progress_bar(f"embed {folder.parent.name}, {folder.name}", len(rows), "image") as progress:
        for start in range(0, len(rows), PART):
            part = rows[start : start + PART]
            cached = run.compute.cache / "features" / digest(identity, [images.columns["pixels"][row] for row in part])
            if cached.exists():
                cached.touch()
                progress.update(len(part))
            else:
                batches = []
                for batch in (part[first : first + size] for first in range(0, len(part), size)):
                    batches.append(compute(images, batch))
                    progress.update(len(batch))
                write_tensors(cached, join(batches))
            shutil.copyfile(cached, folder / f"{start:09}.safetensors")


def _prune(cache: Path, limit: float) -> None:
    """Drop the least recently used features, and checkpoints of abandoned runs, beyond `limit` bytes."""
    files = {path: path.stat() for name in ("features", "checkpoints") for path in (cache / name).glob("[!.]*")}
    for path, facts in sorted(files.items(), key=lambda item: -item[1].st_mtime):
        limit -= facts.st_size
        if limit < 0:
            path.unlink(missing_ok=True)


def load_features(run: Run, name: str) -> Features:
    kinds = (sorted(folder.iterdir()) for folder in sorted((run.features / name).iterdir()))
    return {key: values for files in kinds for key, values in join([load_file(file) for file in files]).items()}
