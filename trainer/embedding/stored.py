"""The `embed` stage, which writes the features of every set of a pair, and the way back from those files."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from safetensors.torch import load

from coreshift.images import Pixels
from coreshift.progress import progress_bar
from coreshift.storage import manifest
from coreshift.storage.atomic import replacing
from coreshift.storage.blocks import block_capacity, cut_blocks
from coreshift.storage.cache import Cache
from coreshift.storage.hashing import code_digest, digest, file_digest
from coreshift.storage.store import REMEDY, RowSet, Store
from coreshift.storage.tensors import read_tensors, to_bytes
from coreshift.trainer.detectors import Features
from coreshift.trainer.detectors.base.features import join, moved
from coreshift.trainer.detectors.base.registry import encoder_digest
from coreshift.trainer.embedding.encode import Embedded, Embedder, in_batches, split_by_image
from coreshift.trainer.runs import Run

FORMAT = 1
BATCHES_TOGETHER = 8  # that are read and embedded in one go
EXACT_ROWS = 1024  # a larger training set's size is rounded


def embed(run: Run) -> None:
    """Write a folder for each set, with its features in parts."""
    embedder = Embedder(run.load_encoder(), run.hardware)
    training, test = run.training_store, Store(run.layout.store("test"))
    count = training_rows(training)
    # Detectors and seeds that share a frozen backbone share this key, and so their features.
    code = (encoder_digest(run.spec, run.detector), code_digest(__package__))
    identity = digest(file_digest(run.encoder), run.settings, run.hardware, code)
    batch_size = embedder.batch_size(run.preprocessing.size)
    plain = CachedFeatures(embedder.encode, identity, batch_size, run.cache)
    augment = partial(embedder.augment, seed=run.seed, count=count)
    augmented = CachedFeatures(augment, digest(identity, run.seed, count), batch_size, run.cache)
    with replacing(run.features) as folder:
        for store in (training, test):
            for name in store.sets:
                _write_parts(folder / name / "plain", store[name], plain)
                if store is training:
                    _write_parts(folder / name / "augmented", store[name], augmented)
        manifest.seal(folder, "set of features", FORMAT)
    run.cache.prune()


def training_rows(store: Store) -> int:
    """The number of rows that share an encoder's budgets. If it were exact, one more image would change all others."""
    count = sum(len(store[name]) for name in store.sets)
    return count if count <= EXACT_ROWS else 1 << round(math.log2(count))


@dataclass(frozen=True)
class CachedFeatures:
    """Features by image, so that only new images are embedded, and a stopped run keeps what it finished."""

    compute: Callable[[Pixels], Features]
    identity: str  # of all that they depend on but the pixels
    batch_size: int
    cache: Cache

    def of(self, rows: RowSet, title: str) -> Iterator[Features]:
        """Each image's features, in order."""
        pixels = rows.columns["pixels"]
        keys = {image: digest(self.identity, pixels[image.start : image.stop]) for image in rows.image_rows()}
        missing = dict.fromkeys(image for image, key in keys.items() if key not in self.cache)
        groups = in_batches(missing, len, BATCHES_TOGETHER * self.batch_size)
        fresh = (features for images in groups for features in self._computed(rows, images))
        with progress_bar(title, len(missing), "image") as progress:
            for image, key in keys.items():
                if image not in missing and (kept := self.cache.get(key)):
                    yield load(kept)
                    continue
                # An image that was not missing has since been pruned, or is damaged.
                features = next(fresh) if image in missing else self._computed(rows, [image])[0]
                self.cache.put(key, to_bytes(features))
                progress.update()
                yield features

    def _computed(self, rows: RowSet, images: list[range]) -> list[Features]:
        tiles = rows.take([row for image in images for row in image])
        # Kernels are chosen by batch size. Full batches make an image's features the same beside any others.
        padding = tiles[:1].repeat(-len(tiles) % self.batch_size, 0)
        features = moved(self.compute(np.concatenate([tiles, padding])), "cpu")
        return split_by_image(features, [len(image) for image in images])


class StoredFeatures:
    """A run's features, verified once and read a part at a time."""

    def __init__(self, run: Run) -> None:
        manifest.verify(run.features, "set of features", FORMAT, REMEDY)
        self.folder, self.device = run.features, run.hardware.device

    def images(self, store: Store, name: str) -> Iterator[Embedded]:
        """The images of one of the store's sets, in order."""
        rows, side = store[name], store[name].shape[1]
        for part in _parts(rows):
            first = part[0].start
            tiles = rows.take(range(first, part[-1].stop))
            files = (self.folder / name / kind / _file_name(part) for kind in ("plain", "augmented"))
            counts = [len(image) for image in part]
            plain, augmented = (split_by_image(self._read(file), counts) for file in files)
            for index, image in enumerate(part):
                path, copies, group = (rows.columns[column][image.start] for column in ("path", "copies", "group"))
                own_tiles = tiles[image.start - first : image.stop - first]
                yield Embedded(path, (side, side), own_tiles, plain[index], augmented[index], copies, group)

    def _read(self, file: Path) -> Features:
        return moved(read_tensors(file), self.device) if file.exists() else {}


def _write_parts(folder: Path, rows: RowSet, features: CachedFeatures) -> None:
    folder.mkdir(parents=True)
    by_image = features.of(rows, f"embed {folder.parent.name}, {folder.name}")
    for part in _parts(rows):
        if joined := join(list(islice(by_image, len(part)))):
            (folder / _file_name(part)).write_bytes(to_bytes(joined))


def _parts(rows: RowSet) -> list[list[range]]:
    """The images in each file, cut like the store's shards."""
    images = rows.image_rows()
    keys = [rows.columns["sha256"][image.start] for image in images]
    image_bytes = math.prod(rows.shape[1:]) * max(map(len, images), default=1)
    return [images[block.start : block.stop] for block in cut_blocks(keys, block_capacity(len(images), image_bytes))]


def _file_name(part: list[range]) -> str:
    return f"{part[0].start:09}.safetensors"
