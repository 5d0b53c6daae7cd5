"""The one way from pixels to features, for fitting, evaluation and prediction."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from coreshift.images import Pixels
from coreshift.nn.backbones import to_float
from coreshift.nn.devices import Hardware
from coreshift.storage.hashing import array_digest, generator
from coreshift.trainer.detectors import Encoder, Features
from coreshift.trainer.detectors.base.features import join, moved, take

CPU_BATCH, GPU_BATCH, BATCH_SIDE = 16, 128, 224  # tiles of that side; fewer of larger ones


@dataclass(frozen=True)
class Embedded:
    """One image, with a row of features for each of its tiles."""

    name: str
    size: tuple[int, int]  # its own width and height
    tiles: Pixels  # (tiles, side, side, 3)
    features: Features
    augmented: Features = field(default_factory=dict)  # only training images have these
    copies: str = ""  # names its group of copies
    group: str = ""  # names what must stay on one side of a split: its copies and its patient


@dataclass(frozen=True)
class Embedder:
    """An encoder on its hardware, where its features stay."""

    encoder: Encoder[Any]
    hardware: Hardware

    def batch_size(self, side: int) -> int:
        usual = CPU_BATCH if self.hardware.device == "cpu" else GPU_BATCH
        return max(1, min(usual, usual * BATCH_SIDE**2 // side**2))

    def encode(self, tiles: Pixels) -> Features:
        return self._in_batches(tiles, lambda pixels, _: self.encoder.encode(pixels))

    def encode_for_maps(self, tiles: Pixels) -> Features:
        return self._in_batches(tiles, lambda pixels, _: self.encoder.encode_for_maps(pixels))

    def augment(self, tiles: Pixels, seed: int, count: int) -> Features:
        """The encoder's further features for some of a training set's `count` rows."""

        def augment(pixels: Tensor, batch: Pixels) -> Features:
            return self.encoder.augment(pixels, _generators(batch, seed, "augment"), count)

        return self._in_batches(tiles, augment)

    def condense(self, image: Embedded, seed: int, count: int) -> Features:
        """What a scorer is fitted on, for one image of a set of `count` rows."""
        condensed = self.encoder.condense(image.features, _generators(image.tiles, seed, "condense"), count)
        # A copy, since a view would keep the whole batch that it came from in memory.
        return {name: values.clone() for name, values in moved(condensed | image.augmented, "cpu").items()}

    @torch.no_grad()
    def _in_batches(self, tiles: Pixels, compute: Callable[[Tensor, Pixels], Features]) -> Features:
        size, parts = self.batch_size(tiles.shape[1]), []
        for start in range(0, len(tiles), size):
            batch = tiles[start : start + size]
            pixels = to_float(self.hardware.send(torch.tensor(batch)))
            with self.hardware.autocast() if self.encoder.embeds_in_16_bits else nullcontext():
                features = compute(pixels, batch)
            parts.append({name: _without_bf16(values) for name, values in features.items()})
        return join(parts)


def in_batches[T](images: Iterable[T], rows_of: Callable[[T], int], rows: int) -> Iterator[list[T]]:
    """Gather whole images until they have `rows` tiles."""
    batch: list[T] = []
    count = 0
    for image in images:
        batch.append(image)
        count += rows_of(image)
        if count >= rows:
            yield batch
            batch, count = [], 0
    if batch:
        yield batch


def split_by_image(features: Features, tile_counts: Sequence[int]) -> list[Features]:
    ends = np.cumsum(tile_counts).tolist()
    return [take(features, slice(end - count, end)) for count, end in zip(tile_counts, ends, strict=True)]


def _generators(tiles: Pixels, seed: int, purpose: str) -> list[np.random.Generator]:
    return [generator(seed, purpose, array_digest(tile)) for tile in tiles]


def _without_bf16(values: Tensor) -> Tensor:
    return values.float() if values.dtype == torch.bfloat16 else values
