"""The `embed` stage: an encoder's features for every set of a pair."""

import shutil
from collections.abc import Iterable

import torch
from safetensors.torch import load_file

from coreshift.atomic import replacing
from coreshift.devices import Hardware
from coreshift.hashing import digest, file_digest
from coreshift.progress import progress_bar
from coreshift.store import Pixels, Store

from .detectors import DETECTORS, detector_code
from .detectors.base import Encoder, Features, join
from .files import write_tensors
from .runs import Run


def batch_size(hardware: Hardware) -> int:
    return 8 if hardware.device == "cpu" else 128


@torch.no_grad()
def encode(encoder: Encoder, images: Pixels, hardware: Hardware) -> Features:
    """The one way from pixels to features, for evaluation and for prediction."""
    with hardware.autocast():
        features: Features = encoder(torch.tensor(images).to(hardware.device))
    return {name: values.cpu() for name, values in features.items()}


def encode_all(encoder: Encoder, batches: Iterable[Pixels], count: int, hardware: Hardware) -> Features:
    parts = []
    with progress_bar("embed", count, "image") as progress:
        for images in batches:
            parts.append(encode(encoder, images, hardware))
            progress.update(len(images))
    return join(parts)


def load_encoder(run: Run) -> Encoder:
    encoder = DETECTORS[run.detector][0](run.settings, False)
    encoder.load_state_dict(load_file(run.encoder))
    return encoder.eval().to(run.hardware.device)


def embed(run: Run) -> None:
    encoder, hardware = load_encoder(run), run.hardware
    # Detectors and seeds that share a frozen backbone share this key, and so their features.
    identity = (file_digest(run.encoder), run.settings, hardware, detector_code(run.detector))
    with replacing(run.features) as folder:
        folder.mkdir()
        for store in (Store(run.layout.store("train")), Store(run.layout.store("test"))):
            for name in store.sets:
                if images := store[name]:
                    cached = run.compute.cache / "features" / digest(identity, images.columns["pixels"])
                    if not cached.exists():
                        write_tensors(
                            cached,
                            encode_all(encoder, images.batches(batch_size(hardware)), len(images), hardware),
                        )
                    shutil.copyfile(cached, folder / f"{name}.safetensors")
