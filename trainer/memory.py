"""What a model keeps of its images, so that it can be taught, adapted and reviewed without them."""

import io
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from coreshift.trainer.calibration.fusion import Lessons
from coreshift.trainer.calibration.reference import Reference
from coreshift.trainer.detectors import Features
from coreshift.trainer.detectors.base.features import embedding
from coreshift.trainer.embedding.encode import Embedded

MOST_THUMBNAILS, THUMBNAIL_SIDE, THUMBNAIL_QUALITY = 500, 160, 75


@dataclass(frozen=True)
class Thumbnails:
    """Small pictures of normal tiles, to show beside a flagged image."""

    embedding: Tensor  # (thumbnails, d), of unit length
    jpeg: Tensor  # (thumbnails, bytes), padded with zeros

    @classmethod
    def of(cls, images: Iterable[Embedded], earlier: Thumbnails | None = None) -> Thumbnails:
        tiles = (pair for image in images for pair in zip(image.tiles, embedding(image.features), strict=True))
        files, embeddings = [], []
        for tile, row in islice(tiles, MOST_THUMBNAILS):
            files.append(torch.frombuffer(bytearray(thumbnail(Image.fromarray(tile))), dtype=torch.uint8))
            embeddings.append(row)
        rows = functional.normalize(torch.stack(embeddings)).half()
        if earlier:
            files, rows = [*files, *earlier.jpeg], torch.cat([rows, earlier.embedding])
        return cls(rows[:MOST_THUMBNAILS], pad_sequence(files[:MOST_THUMBNAILS], batch_first=True))

    def nearest(self, row: Tensor) -> int:
        return int((self.embedding.float() @ row).argmax())

    def file(self, index: int) -> bytes:
        return bytes(self.jpeg[index].numpy()).rstrip(b"\0")


@dataclass(frozen=True)
class Site:
    """The normal images of one place: the training images, or those that the model was adapted to."""

    features: Features  # condensed; empty where the model is of format 1
    reference: Reference | None  # None if no image was held out
    maps: Features  # the evidence of some reference images
    thumbnails: Thumbnails | None


@dataclass(frozen=True)
class Memory:
    home: Site | None = None  # None in a model of format 1
    site: Site | None = None
    lessons: Lessons | None = None

    @property
    def current(self) -> Site | None:
        """Where the model is used."""
        return self.site or self.home

    @property
    def home_reference(self) -> Reference | None:
        return self.home.reference if self.home else None

    def to_tensors(self) -> dict[str, Tensor]:
        """Flat, with names such as `home/reference/heads`."""
        return _flatten(self)

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Memory:
        def part(prefix: str) -> Features:
            return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

        def site(name: str) -> Site | None:
            reference, thumbnails = part(f"{name}/reference/"), part(f"{name}/thumbnails/")
            if not part(f"{name}/"):
                return None
            return Site(
                part(f"{name}/features/"),
                Reference(**reference) if reference else None,
                part(f"{name}/maps/"),
                Thumbnails(**thumbnails) if thumbnails else None,
            )

        return cls(site("home"), site("site"), Lessons(**lessons) if (lessons := part("lessons/")) else None)


def thumbnail(image: Image.Image, side: int = THUMBNAIL_SIDE) -> bytes:
    """A JPEG file of the image with this longer side."""
    scale = side / max(image.size)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    file = io.BytesIO()
    image.resize(size, reducing_gap=2).save(file, "JPEG", quality=THUMBNAIL_QUALITY)
    return file.getvalue()


def _flatten(value: object, prefix: str = "") -> dict[str, Tensor]:
    if value is None or isinstance(value, Tensor):
        return {} if value is None else {prefix.removesuffix("/"): value}
    parts = value if isinstance(value, dict) else vars(value)
    return {name: tensor for key, part in parts.items() for name, tensor in _flatten(part, f"{prefix}{key}/").items()}
