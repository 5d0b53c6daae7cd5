"""Decode and embed the images that a user gives, as a stream in flat memory."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from coreshift.config.images import Preprocessing
from coreshift.errors import CoreshiftError, bullets
from coreshift.images import Pixels, copies
from coreshift.images.decode import decode
from coreshift.images.fingerprints import Fingerprint, Fingerprints, fingerprint
from coreshift.images.formats.raster import UnreadableImageError
from coreshift.images.inputs import Named
from coreshift.progress import with_progress
from coreshift.storage.hashing import digest
from coreshift.storage.prefetch import prefetch
from coreshift.trainer.embedding.encode import Embedded, Embedder, in_batches, split_by_image

DECODED_AHEAD = 32  # images
KEPT_BYTES = 250_000_000  # of a set's tiles, between decoding and embedding


@dataclass(frozen=True)
class Tiled:
    """A decoded image, without its full-size pixels."""

    name: str
    size: tuple[int, int]
    tiles: Pixels
    copies: str = ""


@dataclass(frozen=True)
class Member:
    """A readable image of a set."""

    named: Named
    pixels: str  # the hash of its tiles
    tile_count: int
    kept: Tiled | None  # None where memory ran out, and the image is decoded again
    copies: str = ""  # names its group of copies


@dataclass(frozen=True)
class GivenSet:
    """Images in the order of their pixels' hashes, so that names and order do not count. Iterating gives tiles."""

    members: list[Member]
    preprocessing: Preprocessing

    def __len__(self) -> int:
        return len(self.members)

    def __iter__(self) -> Iterator[Tiled]:
        def tiled(member: Member) -> Tiled:
            return replace(member.kept or tile(member.named, self.preprocessing), copies=member.copies)

        return prefetch(tiled, self.members, DECODED_AHEAD)

    @property
    def rows(self) -> int:
        return sum(member.tile_count for member in self.members)

    @property
    def digest(self) -> str:
        return digest([member.pixels for member in self.members])

    def only(self, copies: Collection[str]) -> GivenSet:
        return replace(self, members=[member for member in self.members if member.copies in copies])

    def first_tiles(self, count: int) -> Pixels:
        return np.stack(list(islice((each for image in self for each in image.tiles), count)))


def read_set(inputs: Sequence[Named], preprocessing: Preprocessing, unreadable: list[str]) -> GivenSet:
    """Decode a whole set and find its copies. Unreadable images are named in `unreadable`."""

    def read(named: Named) -> tuple[Member, Fingerprint]:
        decoded = decode(named.source, preprocessing)
        parts = fingerprint(decoded)
        tiled = Tiled(named.name, decoded.image.size, decoded.tiles)
        return Member(named, parts["exact"].tobytes().hex(), len(tiled.tiles), tiled), parts

    found, prints, room = [], Fingerprints(), KEPT_BYTES
    for member, parts in _readable(read, with_progress(inputs, "decode"), unreadable, DECODED_AHEAD):
        room -= member.tile_count * 3 * preprocessing.size**2
        found.append(member if room >= 0 else replace(member, kept=None))
        prints.add(member.pixels, parts)
    found.sort(key=lambda member: member.pixels)
    groups = copies.group_copies(prints, [member.pixels for member in found]) if found else []
    names: dict[int, str] = {}
    members = [
        replace(member, copies=names.setdefault(group, member.pixels[:16]))
        for member, group in zip(found, groups, strict=True)
    ]
    return GivenSet(members, preprocessing)


def stream_tiles(
    inputs: Iterable[Named], preprocessing: Preprocessing, unreadable: list[str], batch_size: int
) -> Iterator[Tiled]:
    """Decode a batch ahead of the consumer. Unreadable images are named in `unreadable`, and the rest go on."""
    return _readable(lambda named: tile(named, preprocessing), inputs, unreadable, max(DECODED_AHEAD, batch_size))


def embed(
    embedder: Embedder, images: Iterable[Tiled], side: int, augment: tuple[int, int] | None = None
) -> Iterator[Embedded]:
    """Embed tiles of this side in batches. For training images, `augment` is the seed and the set's rows."""
    for batch in in_batches(images, lambda image: len(image.tiles), embedder.batch_size(side)):
        tiles, counts = np.concatenate([image.tiles for image in batch]), [len(image.tiles) for image in batch]
        plain = split_by_image(embedder.encode(tiles), counts)
        augmented = split_by_image(embedder.augment(tiles, *augment) if augment else {}, counts)
        for image, features, further in zip(batch, plain, augmented, strict=True):
            yield Embedded(image.name, image.size, image.tiles, features, further, image.copies, image.copies)


def refuse_unreadable(unreadable: Sequence[str]) -> None:
    if unreadable:
        raise CoreshiftError(f"{len(unreadable)} image(s) cannot be read. Repair or remove them:{bullets(unreadable)}")


def tile(named: Named, preprocessing: Preprocessing) -> Tiled:
    decoded = decode(named.source, preprocessing)
    return Tiled(named.name, decoded.image.size, decoded.tiles)


def _readable[T](read: Callable[[Named], T], inputs: Iterable[Named], unreadable: list[str], ahead: int) -> Iterator[T]:
    def attempt(named: Named) -> T | str:
        try:
            return read(named)
        except UnreadableImageError as error:
            return f"{named.name}: {error}"

    for result in prefetch(attempt, inputs, ahead):
        if isinstance(result, str):
            unreadable.append(result)
        else:
            yield result
