"""A set of normal images in bounded memory, and their scores under scorers that have not seen them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch

from coreshift.trainer.calibration.reference import MapSample, Reference, measure
from coreshift.trainer.detectors import Features, Scorer
from coreshift.trainer.detectors.base.features import join, take
from coreshift.trainer.embedding.encode import Embedded, Embedder
from coreshift.trainer.embedding.shelf import Shelf

FOLDS = 10
MOST_HELD, MOST_HELD_BYTES = 5000, 1e9  # of the images that calibrate, unless the rate needs more
JOINED_TOGETHER = 256  # images; many small tensors take more memory than one large one
MAPPED_IMAGES = 40  # that calibrate a mask's threshold


@dataclass(frozen=True)
class Normals:
    features: Features  # condensed, of every image
    row_copies: list[str]  # each row's group of copies
    row_folds: list[int]
    held: Shelf  # distinct images with all their features, fold by fold
    held_folds: list[int]

    @classmethod
    def collect(
        cls, embedder: Embedder, images: Iterable[Embedded], seed: int, rows: int, needed: int, most: int = MOST_HELD
    ) -> Normals:
        """Read a stream of images that have `rows` tiles in all. At least `needed` are held, if there are so many."""
        blocks, parts, row_copies, row_folds = [], [], [], []
        folds: dict[str, int] = {}
        held = Shelf()
        held_folds: dict[str, int] = {}  # by group of copies
        for image in images:
            parts.append(embedder.condense(image, seed, rows))
            if len(parts) == JOINED_TOGETHER:
                blocks.append(join(parts))
                parts.clear()
            row_copies += [image.copies] * len(image.tiles)
            row_folds += [folds.setdefault(image.group, len(folds) % FOLDS)] * len(image.tiles)
            has_room = len(held) < needed or (len(held) < most and held.keeper.total_bytes < MOST_HELD_BYTES)
            if has_room and image.copies not in held_folds:
                held.add(image)
                held_folds[image.copies] = folds[image.group]
        own_folds = list(held_folds.values())
        by_fold = held.at(sorted(range(len(held)), key=lambda place: own_folds[place]))
        return cls(join(blocks + parts), row_copies, row_folds, by_fold, sorted(own_folds))

    def without(self, strays: Shelf) -> Normals:
        """The set less these images and their copies."""
        names = set(strays.copies)
        rows = [row for row, name in enumerate(self.row_copies) if name not in names]
        kept = [index for index, name in enumerate(self.held.copies) if name not in names]
        return Normals(
            take(self.features, torch.tensor(rows)),
            [self.row_copies[row] for row in rows],
            [self.row_folds[row] for row in rows],
            self.held.at(kept),
            [self.held_folds[index] for index in kept],
        )

    def cross_fitted(
        self, kind: type[Scorer[Any]], fit: Callable[[Features], Scorer[Any]], maps: MapSample | None = None
    ) -> Reference:
        """Score each held image with a scorer that has seen nothing of its group. Needs two groups or more."""
        folds, without = torch.tensor(self.row_folds), kind.leaving_out(self.features)

        def parts() -> Iterator[tuple[Scorer[Any], Shelf]]:
            for fold in sorted(set(self.held_folds)):
                scorer = fit(without(folds == fold))
                images = self.held.where(own == fold for own in self.held_folds)
                if maps:
                    maps.add(scorer, islice(images, MAPPED_IMAGES // FOLDS))
                yield scorer, images

        return measure(parts())
