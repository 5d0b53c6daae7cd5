"""Score files, PIL images and arrays as a stream, in flat memory."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

import numpy as np

from coreshift import copies
from coreshift.errors import CoreshiftError, bullets
from coreshift.hashing import digest
from coreshift.images import ImageLike, UnreadableImageError, decode
from coreshift.store import Pixels

from .calibration import images_needed
from .detectors.base import Features, join
from .embedding import batch_size
from .model import Model

Named = tuple[str, ImageLike]


@dataclass(frozen=True)
class Batch:
    names: list[str]
    images: Pixels
    features: Features


def stream(model: Model, inputs: Iterable[Named], unreadable: list[str]) -> Iterator[Batch]:
    """Decode ahead of the encoder. Unreadable images are named in `unreadable`, and the rest go on."""
    size = batch_size(model.hardware)
    decoded = _decode_ahead(model, inputs, unreadable, 2 * size)
    while chunk := list(islice(decoded, size)):
        images = np.stack([image for _, image in chunk])
        yield Batch([name for name, _ in chunk], images, model.features(images))


def _decode_ahead(
    model: Model, inputs: Iterable[Named], unreadable: list[str], ahead: int
) -> Iterator[tuple[str, Pixels]]:
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        jobs = ((name, pool.submit(decode, source, model.card.preprocessing)) for name, source in inputs)
        queue: deque[tuple[str, Future[Pixels]]] = deque(islice(jobs, ahead))
        while queue:
            name, job = queue.popleft()
            queue.extend(islice(jobs, 1))
            try:
                yield name, job.result()
            except UnreadableImageError as error:
                unreadable.append(f"{name}: {error}")


def strict_stream(model: Model, inputs: Iterable[Named]) -> Iterator[Batch]:
    unreadable: list[str] = []
    yield from stream(model, inputs, unreadable)
    if unreadable:
        raise CoreshiftError(f"{len(unreadable)} image(s) cannot be read. Repair or remove them:{bullets(unreadable)}")


def survey(model: Model, inputs: Iterable[Named]) -> tuple[Features, list[int], str]:
    """A whole set's features, its groups of copies, and a hash of its pixels."""
    parts = []
    prints: list[copies.Fingerprint] = []
    for batch in strict_stream(model, inputs):
        parts.append(batch.features)
        prints += map(copies.fingerprint, batch.images)
    if not prints:
        raise CoreshiftError("No images were given.")
    groups = copies.components(len(prints), copies.links_between_copies(prints))
    return join(parts), groups, digest(sorted(each["exact"].tobytes() for each in prints))


def adapt(model: Model, inputs: Iterable[Named]) -> Model:
    features, groups, pixels = survey(model, inputs)
    rate = model.card.false_alarm_rate
    needed = max(2, images_needed(rate))
    if len(set(groups)) < needed:
        raise CoreshiftError(
            f"A false-alarm rate of {100 * rate:g}% needs {needed} distinct normal images of the new site. There are "
            f"{len(set(groups))}, counting copies once. Add {needed - len(set(groups))} more."
        )
    return model.adapted(features, groups, pixels)
