"""How normal images fare under scorers that have not seen them. A model keeps this, to recalibrate without them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from coreshift.trainer.calibration.drift import style_of
from coreshift.trainer.detectors import Features, Scorer
from coreshift.trainer.detectors.base.features import embedding, join, take
from coreshift.trainer.embedding.encode import Embedded, Embedder, in_batches
from coreshift.trainer.inference.maps import tile_evidence

SCORED_TOGETHER = 32  # tiles


@dataclass(frozen=True)
class Reference:
    """One row for each tile of some images."""

    heads: Tensor  # (rows, heads), as the scorer gives them
    embedding: Tensor  # (rows, d)
    style: Tensor  # (rows, statistics) of the tile's whole image
    image: Tensor  # (rows,): the number of the tile's image, from 0 up

    @property
    def image_count(self) -> int:
        return int(self.image.max()) + 1

    def of_images(self, kept: Tensor) -> Reference:
        """Only the images for which `kept`, (images,), is true."""
        rows = take(vars(self), kept[self.image])
        return Reference(**rows | {"image": rows["image"].unique(return_inverse=True)[1]})

    def extended(self, other: Reference) -> Reference:
        return Reference(**join([vars(self), vars(other) | {"image": other.image + self.image_count}]))


def measure(parts: Iterable[tuple[Scorer[Any], Iterable[Embedded]]]) -> Reference:
    """Score each part's images with its scorer. The images are numbered in the order given."""
    blocks: list[Features] = []
    tile_counts = []
    for scorer, images in parts:
        for batch in in_batches(images, lambda image: len(image.tiles), SCORED_TOGETHER):
            features = join([image.features for image in batch])
            styles = np.concatenate([np.tile(style_of(image.tiles), (len(image.tiles), 1)) for image in batch])
            blocks.append({"heads": scorer(features), "embedding": embedding(features), "style": torch.tensor(styles)})
            tile_counts += [len(image.tiles) for image in batch]
    return Reference(**join(blocks), image=torch.repeat_interleave(torch.tensor(tile_counts)))


class MapSample:
    """The evidence of some unseen normal images. A mask's threshold comes from it."""

    def __init__(self, embedder: Embedder) -> None:
        self.embedder = embedder
        self.images: list[Features] = []

    def add(self, scorer: Scorer[Any], images: Iterable[Embedded]) -> None:
        for image in images:
            number = torch.full((len(image.tiles),), len(self.images))
            self.images.append(tile_evidence(self.embedder, scorer, image) | {"image": number})

    def features(self) -> Features:
        """Each tile's maps by head, and the number of its `image`."""
        return join(self.images) if self.images else {}
