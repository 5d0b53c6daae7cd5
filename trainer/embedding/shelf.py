"""Embedded images that are needed again later: the first ones in memory, and the rest in a temporary file."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import BinaryIO, NamedTuple

import torch
from safetensors.torch import load

from coreshift.storage.temporary import temporary_file
from coreshift.storage.tensors import to_bytes
from coreshift.trainer.detectors.base.features import moved
from coreshift.trainer.embedding.encode import Embedded

IN_MEMORY_BYTES = 100_000_000
TILES = "/tiles"  # stored beside the features, under a name that none of them has


class Filed(NamedTuple):
    """An image whose tiles and features are in the file."""

    rest: Embedded
    device: torch.device
    start: int
    length: int


class Keeper:
    """Keeps each image where there is room."""

    def __init__(self) -> None:
        self.total_bytes = 0

    @cached_property
    def file(self) -> BinaryIO:
        return temporary_file(self)

    def put(self, image: Embedded) -> Embedded | Filed:
        self.total_bytes += image.tiles.nbytes + sum(values.nbytes for values in image.features.values())
        if self.total_bytes <= IN_MEMORY_BYTES:
            return image
        start = self.file.seek(0, os.SEEK_END)
        length = self.file.write(to_bytes(image.features | {TILES: torch.tensor(image.tiles)}))
        rest = replace(image, tiles=image.tiles[:0].copy(), features={})
        return Filed(rest, next(iter(image.features.values())).device, start, length)

    def get(self, entry: Embedded | Filed) -> Embedded:
        if isinstance(entry, Embedded):
            return entry
        self.file.seek(entry.start)
        tensors = load(self.file.read(entry.length))
        tiles = tensors.pop(TILES).numpy()
        return replace(entry.rest, tiles=tiles, features=moved(tensors, entry.device))


@dataclass(frozen=True)
class Shelf:
    """Images in order, without their augmented features. Iterating gives one at a time."""

    entries: list[Embedded | Filed] = field(default_factory=list)
    keeper: Keeper = field(default_factory=Keeper)

    @classmethod
    def of(cls, images: Iterable[Embedded]) -> Shelf:
        shelf = cls()
        for image in images:
            shelf.add(image)
        return shelf

    def add(self, image: Embedded) -> None:
        self.entries.append(self.keeper.put(replace(image, augmented={})))

    @property
    def copies(self) -> list[str]:
        """Each image's group of copies, without reading the file."""
        return [(entry.rest if isinstance(entry, Filed) else entry).copies for entry in self.entries]

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Embedded]:
        return map(self.keeper.get, self.entries)

    def at(self, places: Iterable[int]) -> Shelf:
        """The images at these places, in that order."""
        return Shelf([self.entries[place] for place in places], self.keeper)

    def where(self, chosen: Iterable[object]) -> Shelf:
        """The images for which `chosen` is true."""
        return self.at(place for place, is_chosen in enumerate(chosen) if is_chosen)

    def distinct(self) -> Shelf:
        """One image of each group of copies."""
        return self.at({copies: place for place, copies in enumerate(self.copies)}.values())
