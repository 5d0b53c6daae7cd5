"""Sharded Zarr v3 stores: the only place where the pipeline and the trainer meet."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numcodecs import Blosc
from numpy.typing import NDArray
from zarr.codecs import BloscCodec, BytesCodec, ShardingCodec

from coreshift import manifest
from coreshift.atomic import replacing
from coreshift.errors import CoreshiftError

FORMAT = 1
CHUNK_BYTES = 2**20
SHARD_BYTES = 2**27
MAX_SHARDS = 32

Pixels = NDArray[np.uint8]
Columns = dict[str, list[Any]]


class StoreWriter:
    def __init__(self, folder: Path, attributes: Mapping[str, Any]) -> None:
        self.folder = folder
        self.group = zarr.create_group(folder, attributes={"format": FORMAT, "sets": [], **attributes})

    def add(self, name: str, shape: tuple[int, ...], rows: Iterable[Pixels], columns: Columns) -> "RowSet":
        """Write a set of uint8 rows, one chunk at a time. `columns` may fill up while `rows` is read."""
        count, *row_shape = shape
        row_bytes = math.prod(row_shape)
        chunk = max(1, min(count, CHUNK_BYTES // row_bytes))
        per_shard = math.ceil(min(max(count, 1), max(SHARD_BYTES // row_bytes, count / MAX_SHARDS)) / chunk)
        codecs = (BytesCodec(), BloscCodec(cname="lz4", clevel=3, shuffle="noshuffle"))
        array = self.group.create_array(
            name,
            shape=shape,
            dtype="uint8",
            chunks=(per_shard * chunk, *row_shape),
            serializer=ShardingCodec(chunk_shape=(chunk, *row_shape), codecs=codecs, index_codecs=[BytesCodec()]),
            compressors=None,
        )
        chunks = enumerate(_chunks(rows, count, np.empty((chunk, *row_shape), np.uint8)))
        for number, shard in groupby(chunks, lambda item: item[0] // per_shard):
            file = self.folder / name / array.metadata.encode_chunk_key((number, *[0] * len(row_shape)))
            _write_shard(file, (data for _, data in shard), per_shard)
        array.attrs.update(columns)
        self.group.attrs["sets"] = [*self.group.attrs["sets"], name]  # type: ignore[misc]
        return RowSet(array)


def _chunks(rows: Iterable[Pixels], count: int, buffer: Pixels) -> Iterator[bytes]:
    for index, row in zip(range(count), rows, strict=True):
        filled = index % len(buffer) + 1
        buffer[filled - 1] = row
        if filled == len(buffer) or index == count - 1:
            buffer[filled:] = 0
            yield Blosc("lz4", 3, Blosc.NOSHUFFLE).encode(buffer)


def _write_shard(path: Path, chunks: Iterable[bytes], slots: int) -> None:
    """The chunks, then each one's offset and length. Zarr's own writer holds a whole shard, of gigabytes, in memory."""
    index = np.full((slots, 2), 2**64 - 1, "<u8")  # all ones: no chunk
    path.parent.mkdir(parents=True)
    with path.open("wb") as file:
        for slot, data in enumerate(chunks):
            index[slot] = file.tell(), file.write(data)
        file.write(index.tobytes())


@contextmanager
def write_store(path: Path, attributes: Mapping[str, Any]) -> Iterator[StoreWriter]:
    with replacing(path) as folder:
        yield StoreWriter(folder, attributes)
        # Zarr reads a missing shard as zeros, so only the manifest can tell that a store is whole.
        manifest.seal(folder, "store", FORMAT)


class RowSet:
    """One named set of a store: uint8 rows, and columns that describe each row."""

    def __init__(self, array: "zarr.Array[Any]") -> None:
        self.array = array
        self.columns: dict[str, Any] = dict(array.attrs)

    def __len__(self) -> int:
        return self.array.shape[0]

    def take(self, rows: Sequence[int]) -> Pixels:
        """Read runs of consecutive rows as slices, since Zarr's fancy indexing of a shard is some 30 times slower."""
        taken = np.empty((len(rows), *self.array.shape[1:]), np.uint8)
        for offset, run in groupby(range(len(rows)), lambda place: rows[place] - place):
            places = list(run)
            first, end = places[0], places[-1] + 1
            taken[first:end] = self.array[first + offset : end + offset]
        return taken

    def batches(self, size: int) -> Iterator[Pixels]:
        block = size * math.ceil(8 * self.array.chunks[0] / size)
        for start in range(0, len(self), block):
            rows = np.asarray(self.array[start : start + block])
            yield from (rows[offset : offset + size] for offset in range(0, len(rows), size))


class Store:
    """A verified store, opened for reading."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.digest = manifest.verify(path, "store", FORMAT, "Run `dvc repro` or `dvc pull` to restore it.")
        self._group = zarr.open_group(path, mode="r")
        self.attributes: dict[str, Any] = dict(self._group.attrs)
        self.sets: list[str] = self.attributes["sets"]

    def __getitem__(self, name: str) -> RowSet:
        array = self._group.get(name)
        if not isinstance(array, zarr.Array):
            raise CoreshiftError(f"The store {self.path} has no set `{name}`.")
        return RowSet(array)
