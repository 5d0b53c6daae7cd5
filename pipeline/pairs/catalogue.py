"""Decode what the readers list, and find which images belong together."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from coreshift.config.images import Preprocessing
from coreshift.images import Pixels, copies
from coreshift.images.decode import content_digest, decode, measure_preprocessing
from coreshift.images.fingerprints import Fingerprints, fingerprint
from coreshift.images.formats.raster import UnreadableImageError
from coreshift.pipeline.readers.samples import Sample
from coreshift.pipeline.readers.scenes import LabelPatches
from coreshift.pipeline.workers.jobs import Arrays, Job, Workers, failure, failure_of
from coreshift.storage.hashing import file_digest
from coreshift.storage.prefetch import prefetch


@dataclass(frozen=True)
class Decode(Job[bytes | Pixels]):
    """An image's tiles, and its fingerprint."""

    preprocessing: Preprocessing

    title = "decode"
    code = ("coreshift.images", "pillow", "tifffile", "imagecodecs", "pydicom")

    def one(self, item: bytes | Pixels) -> Arrays:
        try:
            decoded = decode(item, self.preprocessing)
        except UnreadableImageError as error:
            return failure(str(error))
        return {"tiles": decoded.tiles, **fingerprint(decoded)}


@dataclass(frozen=True, slots=True)
class Entry:
    """A readable image. A group is named by the smallest content hash in it."""

    sample: Sample
    source: str
    sha256: str
    copies: str = ""  # its group of copies
    group: str = ""  # what must stay on one side of a split: copies and patients


class Catalogue:
    """Decodes images through the cache, and remembers what it has learnt of each by its content hash."""

    def __init__(self, preprocessing: Preprocessing, workers: Workers) -> None:
        self.job = Decode(preprocessing)
        self.workers = workers
        self.unusable: list[str] = []  # each with its cause
        self.tile_counts: dict[str, int] = {}
        self._fingerprints = Fingerprints()

    def hash(self, source: str, samples: Sequence[Sample]) -> list[Entry]:
        """Give each sample its content hash. Those that cannot be opened go to `unusable`."""
        hashed = list(prefetch(lambda sample: _hash(source, sample), samples, ahead=64))
        self.unusable += [entry for entry in hashed if isinstance(entry, str)]
        return [entry for entry in hashed if isinstance(entry, Entry)]

    def measure(self, training: Sequence[Entry]) -> None:
        """Decide from these images how every image is read. Call this before `add`."""
        contents = ((entry.sha256, entry.sample.content) for entry in training)
        self.job = Decode(measure_preprocessing(contents, self.job.preprocessing))

    def add(self, entries: Sequence[Entry], strict_scenes: bool = False) -> list[Entry]:
        """Decode the images, and return those that can be used. The others go to `unusable`."""
        kept = []
        for entry, result in zip(entries, self._decode(entries), strict=True):
            if self._usable(entry, result):
                self.tile_counts[entry.sha256] = len(result.pop("tiles"))
                self._fingerprints.add(entry.sha256, result)
                kept.append(entry)
        return list(self._label(kept, strict_scenes)) if kept and kept[0].sample.label_map else kept

    def images(self, entries: Sequence[Entry]) -> Iterator[Pixels]:
        """Each image's tiles, (tiles, size, size, 3)."""
        return (result["tiles"] for result in self._decode(entries))

    def pixel_hashes(self, entries: Sequence[Entry]) -> list[str]:
        """The hash of each image's tiles."""
        return [row.tobytes().hex() for row in self._fingerprints.read([entry.sha256 for entry in entries], "exact")]

    def group(self, entries: Sequence[Entry], group_copies: bool) -> list[Entry]:
        """The entries in hash order, with their `copies` and `group` named."""
        # Sorting makes the groups independent of the files' names and order.
        entries = sorted(entries, key=lambda entry: (entry.sha256, entry.sample.path))
        same = copies.links_between_copies(self._fingerprints, [entry.sha256 for entry in entries])
        patients = copies.links_between_equals([e.sample.patient and (e.source, e.sample.patient) for e in entries])
        copy_names = _names(entries, same)
        group_names = _names(entries, patients + same if group_copies else patients)
        return [
            replace(entry, copies=copy, group=group)
            for entry, copy, group in zip(entries, copy_names, group_names, strict=True)
        ]

    def _decode(self, entries: Sequence[Entry]) -> Iterator[Arrays]:
        def fetch(rows: list[int]) -> list[bytes | Pixels]:
            contents = (entries[row].sample.content for row in rows)
            return [content.read_bytes() if isinstance(content, Path) else content for content in contents]

        return self.workers.map(self.job, [entry.sha256 for entry in entries], fetch)

    def _label(self, entries: Sequence[Entry], strict: bool) -> Iterator[Entry]:
        maps = [entry.sample.label_map or Path() for entry in entries]
        results = self.workers.map(
            LabelPatches(self.job.preprocessing.crop, strict),
            [(entry.sha256, file_digest(path)) for entry, path in zip(entries, maps, strict=True)],
            lambda rows: [(Path(entries[row].sample.path).read_bytes(), maps[row].read_bytes()) for row in rows],
        )
        for entry, result in zip(entries, results, strict=True):
            if self._usable(entry, result):
                yield replace(entry, sample=replace(entry.sample, novel=bool(result["novel"][0])))

    def _usable(self, entry: Entry, result: Arrays) -> bool:
        if reason := failure_of(result):
            self.unusable.append(f"{entry.sample.path}: {reason}")
        return not reason


def _hash(source: str, sample: Sample) -> Entry | str:
    try:
        return Entry(sample, source, content_digest(sample.content))
    except UnreadableImageError as error:
        return f"{sample.path}: {error}"


def _names(entries: Sequence[Entry], links: Sequence[tuple[int, int]]) -> list[str]:
    names: dict[int, str] = {}
    labels = copies.components(len(entries), links)
    return [
        names.setdefault(label, sys.intern(entry.sha256[:16])) for label, entry in zip(labels, entries, strict=True)
    ]
