"""Sharded Zarr v3 stores: the only place where the pipeline and the trainer meet."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec

from coreshift.errors import CoreshiftError
from coreshift.images import Pixels
from coreshift.storage import manifest
from coreshift.storage.atomic import replacing

FORMAT = 2
CHUNK_BYTES = 2**20  # what is read at once
SHARD_BYTES = 2**26  # one file, and what the writer holds in memory

Columns = dict[str, list[Any]]


class RowSet:
    """One named set of a store: uint8 rows, and columns that describe each row.

    A row is a whole image, or one tile of a long or large one. An image's tiles are consecutive rows.
    """

    def __init__(self, array: "zarr.Array[Any]") -> None:
        self.array = array
        self.columns: dict[str, Any] = dict(array.attrs)
        self.columns.setdefault("tile", [0] * len(self))  # format 1 has no tiles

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
        """Yield all rows in order, `size` at a time."""
        block = size * math.ceil(8 * self.array.chunks[0] / size)
        for start in range(0, len(self), block):
            rows = np.asarray(self.array[start : start + block])
            yield from (rows[offset : offset + size] for offset in range(0, len(rows), size))

    def image_rows(self) -> list[range]:
        """The rows of each image."""
        starts = [row for row, tile in enumerate(self.columns["tile"]) if tile == 0]
        return [range(start, end) for start, end in zip(starts, [*starts[1:], len(self)], strict=False)]


class StoreWriter:
    """Adds sets to a store that is being written."""

    def __init__(self, folder: Path, attributes: Mapping[str, Any]) -> None:
        self.group = zarr.create_group(folder, attributes={"format": FORMAT, "sets": [], **attributes})

    def add(self, name: str, shape: tuple[int, ...], rows: Iterable[Pixels], columns: Columns) -> RowSet:
        """Write a set of uint8 rows, one shard at a time. `columns` may fill up while `rows` is read."""
        count, *row_shape = shape
        row_bytes = math.prod(row_shape)
        chunk_rows = max(1, min(count, CHUNK_BYTES // row_bytes))
        shard_rows = chunk_rows * max(1, math.ceil(min(count, SHARD_BYTES // row_bytes) / chunk_rows))
        array = self.group.create_array(
            name,
            shape=shape,
            dtype="uint8",
            chunks=(chunk_rows, *row_shape),
            shards=(shard_rows, *row_shape),
            compressors=BloscCodec(cname="lz4", clevel=3, shuffle="noshuffle"),
            config={"write_empty_chunks": True},  # spares comparing every chunk with zero
        )
        shard = np.empty((shard_rows, *row_shape), np.uint8)
        for index, row in zip(range(count), rows, strict=True):
            place = index % shard_rows
            shard[place] = row
            if place == shard_rows - 1 or index == count - 1:
                array[index - place : index + 1] = shard[: place + 1]
        array.attrs.update(columns)
        self.group.attrs["sets"] = [*self.group.attrs["sets"], name]  # type: ignore[misc]
        return RowSet(array)


@contextmanager
def write_store(path: Path, attributes: Mapping[str, Any]) -> Iterator[StoreWriter]:
    """Write a store, which takes the place of any earlier one once it is whole."""
    with replacing(path) as folder:
        yield StoreWriter(folder, attributes)
        # Zarr reads a missing shard as zeros, so only the manifest can tell that a store is whole.
        manifest.seal(folder, "store", FORMAT)


class Store:
    """A verified store, opened for reading. Index it by the name of a set."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.digest = manifest.verify(path, "store", FORMAT, "Run `dvc repro` or `dvc pull` to restore it.").digest
        self._group = zarr.open_group(path, mode="r")
        self.attributes: dict[str, Any] = dict(self._group.attrs)
        self.sets: list[str] = self.attributes["sets"]

    def __getitem__(self, name: str) -> RowSet:
        array = self._group.get(name)
        if not isinstance(array, zarr.Array):
            raise CoreshiftError(
                f"The store {self.path} has no set `{name}`. It has: {', '.join(self.sets) or 'none'}."
            )
        return RowSet(array)
