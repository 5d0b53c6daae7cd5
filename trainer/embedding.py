"""The `embed` stage: an encoder's features for every set of a pair."""

import shutil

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


def batch_size(hardware: Hardware) -> int:
    return 32 if hardware.device == "cpu" else 128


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
    sets = {name: (train[name], training_rows(encoder, train[name])) for name in train.sets if train[name]}
    count, studied = sum(len(rows) for _, rows in sets.values()), set(sets) if encoder.studies else set()
    sets |= {name: (test[name], list(range(len(test[name])))) for name in test.sets}
    # Detectors and seeds that share a frozen backbone share this key, and so their features.
    identity = (file_digest(run.encoder), run.settings, hardware, detector_code(run.detector))

    @torch.no_grad()
    def compute(images: RowSet, rows: list[int], seed: int | None) -> Features:
        pixels = images.take(rows)
        if seed is None:
            return encode(encoder, pixels, hardware)
        generators = [generator(seed, "study", images.columns["pixels"][row]) for row in rows]
        with hardware.autocast():
            features = encoder.study(torch.from_numpy(pixels).to(hardware.device), generators, count)
        return {name: values.cpu() for name, values in features.items()}

    with replacing(run.features) as folder:
        folder.mkdir()
        for name, seed in [*((name, None) for name in sets), *((name, run.seed) for name in sorted(studied))]:
            (images, rows), size = sets[name], batch_size(hardware)
            pixels = [images.columns["pixels"][row] for row in rows]
            cached = run.compute.cache / "features" / digest(identity, pixels, seed is not None and (seed, count))
            title = name if seed is None else f"{name}-views"
            if not cached.exists():
                parts = []
                with progress_bar(f"embed {title}", len(rows), "image") as progress:
                    for start in range(0, len(rows), size):
                        parts.append(compute(images, rows[start : start + size], seed))
                        progress.update(len(rows[start : start + size]))
                write_tensors(cached, join(parts))
            shutil.copyfile(cached, folder / f"{title}.safetensors")


def load_features(run: Run, name: str) -> Features:
    files = (run.features / f"{title}.safetensors" for title in (name, f"{name}-views"))
    return {key: values for file in files if file.exists() for key, values in load_file(file).items()}
