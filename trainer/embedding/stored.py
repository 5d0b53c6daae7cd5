"""The `embed` stage, which writes the features of every set of a pair, and the way back from those files."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from coreshift.images import Pixels
from coreshift.progress import progress_bar
from coreshift.storage import manifest
from coreshift.storage.atomic import replacing
from coreshift.storage.hashing import code_digest, digest, file_digest
from coreshift.storage.store import RowSet, Store
from coreshift.storage.tensors import read_tensors, to_bytes
from coreshift.trainer.detectors import Features
from coreshift.trainer.detectors.base.registry import encoder_digest
from coreshift.trainer.embedding.encode import Embedded, Embedder, in_batches, split_by_image
from coreshift.trainer.runs import Run

PART_ROWS = 128  # in a file of features, rounded up to whole images
FORMAT = 1


def embed(run: Run) -> None:
    """Write a folder for each set, with its features in parts."""
    embedder = Embedder(run.load_encoder(), run.hardware)
    training, test = run.training_store, Store(run.layout.store("test"))
    count = training_rows(training)
    # Detectors and seeds that share a frozen backbone share this key, and so their features.
    code = (encoder_digest(run.spec, run.detector), code_digest(__package__))
    identity = digest(file_digest(run.encoder), run.settings, run.hardware, code)
    with replacing(run.features) as folder:
        for store in (training, test):
            for name in store.sets:
                _write_parts(run, folder / name / "plain", store[name], embedder.encode, identity)
                if store is training:
                    augment = partial(embedder.augment, seed=run.seed, count=count)
                    _write_parts(run, folder / name / "augmented", store[name], augment, (identity, run.seed, count))
        manifest.seal(folder, "set of features", FORMAT)
    run.cache.prune()


def training_rows(store: Store) -> int:
    return sum(len(store[name]) for name in store.sets)


class StoredFeatures:
    """A run's features, verified once and read a part at a time."""

    def __init__(self, run: Run) -> None:
        manifest.verify(run.features, "set of features", FORMAT, "Run `dvc repro` or `dvc pull` to restore it.")
        self.folder = run.features

    def images(self, store: Store, name: str) -> Iterator[Embedded]:
        """The images of one of the store's sets, in order."""
        rows, side = store[name], store[name].array.shape[1]
        for part in _parts(rows):
            first = part[0].start
            tiles = rows.take(range(first, part[-1].stop))
            files = (self.folder / name / kind / _file_name(part) for kind in ("plain", "augmented"))
            counts = [len(image) for image in part]
            plain, augmented = (split_by_image(read_tensors(file) if file.exists() else {}, counts) for file in files)
            for index, image in enumerate(part):
                path, copies, group = (rows.columns[column][image.start] for column in ("path", "copies", "group"))
                own_tiles = tiles[image.start - first : image.stop - first]
                yield Embedded(path, (side, side), own_tiles, plain[index], augmented[index], copies, group)


def _write_parts(run: Run, folder: Path, rows: RowSet, compute: Callable[[Pixels], Features], identity: object) -> None:
    """Each part goes through the cache, so that memory stays flat and a stopped run keeps what it finished."""
    folder.mkdir(parents=True)
    with progress_bar(f"embed {folder.parent.name}, {folder.name}", len(rows), "image") as progress:
        for part in _parts(rows):
            own = range(part[0].start, part[-1].stop)
            key = digest(identity, rows.columns["pixels"][own.start : own.stop])
            if (data := run.cache.get(key)) is None:
                data = to_bytes(compute(rows.take(own)))
                run.cache.put(key, data)
            (folder / _file_name(part)).write_bytes(data)
            progress.update(len(own))


def _parts(rows: RowSet) -> Iterator[list[range]]:
    return in_batches(rows.image_rows(), len, PART_ROWS)


def _file_name(part: list[range]) -> str:
    return f"{part[0].start:09}.safetensors"
