"""Decode what the readers list, and find which images belong together."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from coreshift import copies
from coreshift.config.images import Preprocessing
from coreshift.hashing import array_digest, file_digest
from coreshift.images import UnreadableImageError, decode
from coreshift.store import Pixels

from .readers.scenes import LabelPatches
from .samples import Sample
from .workers import Arrays, Job, Workers, failure, failure_of


@dataclass(frozen=True)
class Decode(Job[bytes | Pixels]):
    preprocessing: Preprocessing

    title = "decode"
    code = ("coreshift.images", copies.__name__, "pillow")

    def one(self, item: bytes | Pixels) -> Arrays:
        try:
            image = decode(item, self.preprocessing)
        except UnreadableImageError as error:
            return failure(str(error))
        return {"image": image, **copies.fingerprint(image)}


@dataclass(frozen=True)
class Entry:
    """A readable image. A group is named by the smallest content hash in it."""

    sample: Sample
    source: str
    sha256: str
    copies: str = ""  # its group of copies
    group: str = ""  # what must stay on one side of a split: copies and patients


class Catalogue:
    def __init__(self, preprocessing: Preprocessing, workers: Workers) -> None:
        self.job, self.workers = Decode(preprocessing), workers
        self.unusable: list[str] = []
        self._fingerprints: dict[str, Arrays] = {}
        self.pixels: dict[str, str] = {}

    def add(self, source: str, samples: Sequence[Sample], strict_scenes: bool = False) -> list[Entry]:
        """Hash and decode `samples`. Those that fail go to `unusable`."""
        with ThreadPoolExecutor() as pool:
            hashed = list(pool.map(lambda sample: self._hash(source, sample), samples))
        self.unusable += [entry for entry in hashed if isinstance(entry, str)]
        entries = [entry for entry in hashed if isinstance(entry, Entry)]
        kept = []
        for entry, result in zip(entries, self._decode(entries), strict=True):
            if self._usable(entry, result):
                del result["image"]
                self.pixels[entry.sha256] = result["exact"].tobytes().hex()
                self._fingerprints[entry.sha256] = result
                kept.append(entry)
        return list(self._label(kept, strict_scenes)) if kept and kept[0].sample.label_map else kept

    def images(self, entries: Sequence[Entry]) -> Iterator[Pixels]:
        return (result["image"] for result in self._decode(entries))

    def group(self, entries: Sequence[Entry], group_copies: bool) -> list[Entry]:
        # Sorting makes the groups independent of the files' names and order.
        entries = sorted(entries, key=lambda entry: (entry.sha256, entry.sample.path))
        same = copies.links_between_copies([self._fingerprints[entry.sha256] for entry in entries])
        patients = copies.links_between_equals([e.sample.patient and (e.source, e.sample.patient) for e in entries])
        copy_names = _names(entries, same)
        group_names = _names(entries, patients + same if group_copies else patients)
        return [
            replace(entry, copies=copy, group=group)
            for entry, copy, group in zip(entries, copy_names, group_names, strict=True)
        ]

    def _hash(self, source: str, sample: Sample) -> Entry | str:
        content = sample.content
        try:
            return Entry(sample, source, file_digest(content) if isinstance(content, Path) else array_digest(content))
        except OSError as error:
            return f"{sample.path}: {error.strerror}"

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


def _names(entries: Sequence[Entry], links: Sequence[tuple[int, int]]) -> list[str]:
    names: dict[int, str] = {}
    labels = copies.components(len(entries), links)
    return [names.setdefault(label, entry.sha256[:16]) for label, entry in zip(labels, entries, strict=True)]
