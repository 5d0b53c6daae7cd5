"""Sharded Zarr v3 stores: the only place where the pipeline and the trainer meet."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec

from coreshift.errors import CoreshiftError
from coreshift.images import Pixels
from coreshift.storage import manifest
from coreshift.storage.atomic import replacing
from coreshift.storage.blocks import block_capacity, cut_blocks, rows_within
from coreshift.storage.prefetch import prefetch

FORMAT = 2
CHUNK_BYTES = 2**20  # what is read at once
REMEDY = "Run `dvc repro` or `dvc pull` to restore it."
SHARD_ROWS = "shard_rows"  # an array's attribute: how many rows each shard holds
BASE = "base"  # a store's attribute: the store beside it, from whose rows its own differ
# Zarr's default pipeline starts a coroutine for each chunk. This one gives the same bytes, half again as fast.
FUSED = {"codec_pipeline.path": "zarr.core.codec_pipeline.FusedCodecPipeline"}

Columns = dict[str, list[Any]]


class RowSet:
    """One named set of a store: uint8 rows, and columns that describe each row.

    A row is a whole image, or one tile of a long or large one. An image's tiles are consecutive rows.
    """

    def __init__(self, array: zarr.Array[Any], sealed: manifest.Manifest, base: RowSet | None) -> None:
        self._array, self._sealed, self._base = array, sealed, base
        self.columns: dict[str, Any] = dict(array.attrs)
        self._is_flat = sealed.format == 1  # (rows, ...), where format 2 has (shards, places, ...)
        shard_rows = [array.shape[0]] if self._is_flat else self.columns.pop(SHARD_ROWS)
        self._starts = np.cumsum([0, *shard_rows])
        self.shape: tuple[int, ...] = (int(self._starts[-1]), *array.shape[1 if self._is_flat else 2 :])
        self.columns.setdefault("tile", [0] * len(self))  # format 1 has no tiles

    def __len__(self) -> int:
        return self.shape[0]

    def take(self, rows: Sequence[int]) -> Pixels:
        """Read runs of consecutive rows as slices, since Zarr's fancy indexing of a shard is some 30 times slower."""
        taken = np.empty((len(rows), *self.shape[1:]), np.uint8)
        shards = (np.searchsorted(self._starts, rows, "right") - 1).tolist()
        for (shard, offset), run in groupby(range(len(rows)), lambda place: (shards[place], rows[place] - place)):
            places = list(run)
            first = places[0] + offset - int(self._starts[shard])
            taken[places[0] : places[-1] + 1] = self._read(shard, slice(first, first + len(places)))
        if self._base is not None:
            taken ^= self._base.take(rows)[:, None]
        return taken

    def read_all(self) -> Pixels:
        return self.take(range(len(self)))

    def _read(self, shard: int, places: slice) -> Any:
        if self._is_flat:
            return self._array[places]
        key = self._array.metadata.encode_chunk_key((shard, *[0] * len(self.shape)))
        self._sealed.check([f"{self._array.path}/{key}"])
        return self._array[shard, places]

    def image_rows(self) -> list[range]:
        """The rows of each image."""
        starts = [row for row, tile in enumerate(self.columns["tile"]) if tile == 0]
        return [range(start, end) for start, end in zip(starts, [*starts[1:], len(self)], strict=False)]


class StoreWriter:
    """Adds sets to a store that is being written."""

    def __init__(self, folder: Path, attributes: Mapping[str, Any]) -> None:
        self.group = zarr.create_group(folder, attributes={"format": FORMAT, "sets": [], **attributes})

    def add(self, name: str, shape: tuple[int, ...], rows: Iterable[Pixels], columns: Columns) -> None:
        """Write a set of uint8 rows, a shard at a time. All columns but `sha256` may fill up as `rows` is read."""
        count, *row_shape = shape
        row_bytes = math.prod(row_shape)
        capacity = block_capacity(count, row_bytes)
        chunk_rows = min(capacity, rows_within(CHUNK_BYTES, row_bytes))
        blocks = cut_blocks(columns["sha256"], capacity)
        with zarr.config.set(FUSED):
            array = self.group.create_array(
                name,
                shape=(len(blocks), capacity, *row_shape),
                dtype="uint8",
                chunks=(1, chunk_rows, *row_shape),
                shards=(1, capacity, *row_shape),
                chunk_key_encoding={"name": "default", "separator": "."},  # or DVC walks five folders a shard
                compressors=BloscCodec(cname="lz4", clevel=3, shuffle="noshuffle"),
                config={"write_empty_chunks": True},  # spares comparing every chunk with zero
            )

        def shards() -> Iterator[tuple[int, Pixels]]:
            remaining = (row for _, row in zip(range(count), rows, strict=True))
            for index, block in enumerate(blocks):
                shard = np.zeros((chunk_rows * math.ceil(len(block) / chunk_rows), *row_shape), np.uint8)
                for place, row in enumerate(islice(remaining, len(block))):
                    shard[place] = row
                yield index, shard
            next(remaining, None)  # lets the rows' maker finish

        def write(numbered: tuple[int, Pixels]) -> None:
            index, shard = numbered
            array[index : index + 1, : len(shard)] = shard[None]

        for _ in prefetch(write, shards(), ahead=1, threads=2):
            pass
        array.update_attributes({**columns, SHARD_ROWS: [len(block) for block in blocks]})
        self.group.attrs["sets"] = [*self.group.attrs["sets"], name]  # type: ignore[misc]


@contextmanager
def write_store(path: Path, attributes: Mapping[str, Any]) -> Iterator[StoreWriter]:
    """Write a store, which takes the place of any earlier one once it is whole."""
    with replacing(path) as folder:
        yield StoreWriter(folder, attributes)
        # Zarr reads a missing shard as zeros, so only the manifest can tell that a store is whole.
        manifest.seal(folder, "store", FORMAT)


class Store:
    """A store, opened for reading. Index it by the name of a set. A shard is hashed when it is first read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._sealed = manifest.read(path, "store", FORMAT, REMEDY)
        self._sealed.check(name for name in self._sealed.files if name.endswith(".json"))
        self.digest = self._sealed.digest
        self._group = zarr.open_group(path, mode="r")
        self.attributes: dict[str, Any] = dict(self._group.attrs)
        self.sets: list[str] = self.attributes["sets"]
        self._opened: dict[str, RowSet] = {}

    def __getitem__(self, name: str) -> RowSet:
        if name not in self.sets:
            raise CoreshiftError(
                f"The store {self.path} has no set `{name}`. It has: {', '.join(self.sets) or 'none'}."
            )
        if name not in self._opened:
            with zarr.config.set(FUSED):
                array: Any = self._group[name]
            self._opened[name] = RowSet(array, self._sealed, self._base(name, array.attrs))
        return self._opened[name]

    def _base(self, name: str, columns: Mapping[str, Any]) -> RowSet | None:
        if BASE not in self.attributes:
            return None
        base = Store(self.path.with_name(self.attributes[BASE]))
        if base[name].columns["pixels"] != columns["base_pixels"]:
            raise CoreshiftError(f"{self.path} was crafted from other images than {base.path}. Run `dvc repro`.")
        return base[name]
