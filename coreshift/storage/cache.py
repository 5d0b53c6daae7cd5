"""The one cache: finished images, features and checkpoints, each a plain file named by the hash of its inputs.

There is no database and no lock, so several processes can share it, also over NFS.
"""

import errno
import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

CHECKSUM_BYTES = 4
PRUNE_EVERY = 0.1  # of the limit, in bytes written


class Cache:
    """Bytes by key. The least recently used entries are dropped beyond `gigabytes`."""

    def __init__(self, folder: Path, gigabytes: float) -> None:
        self.folder = folder / "entries"
        self.limit = gigabytes * 1e9
        self._written = 0

    def __contains__(self, key: str) -> bool:
        return self._path(key).exists()

    def __len__(self) -> int:
        return sum(1 for _ in self._entries())

    def get(self, key: str) -> bytes | None:
        """The entry, or None if it is absent, cut short or otherwise damaged."""
        entry = b""
        with _unless_gone():
            entry = self._path(key).read_bytes()
        data, checksum = entry[:-CHECKSUM_BYTES], entry[-CHECKSUM_BYTES:]
        if checksum != _checksum(data):
            return None
        with suppress(OSError):  # a colleague's entry may be read, though not marked as used
            os.utime(self._path(key))
        return data

    def put(self, key: str, data: bytes) -> None:
        """Write an entry, whole or not at all."""
        path = self._path(key)
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{uuid.uuid4().hex}")
        try:
            with unfinished.open("wb") as file:
                file.write(data)
                file.write(_checksum(data))
            with _unless_gone():  # another process pruned it already
                unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
        self._written += len(data)
        if self._written > PRUNE_EVERY * self.limit:
            self.prune()

    def remove(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def prune(self) -> None:
        """Drop the least recently used entries until the rest fit the limit."""
        self._written = 0
        room = self.limit
        if sum(size for _, size, _ in self._entries()) <= room:
            return
        for _, size, path in sorted(self._entries(), reverse=True):
            room -= size
            if room < 0:
                with _unless_gone():
                    Path(path).unlink()

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / key

    def _entries(self) -> Iterator[tuple[float, int, str]]:
        """(last use, size, path) of each file."""
        for folder in self.folder.glob("*/"):
            for path in folder.glob("[!.]*"):  # NFS gives a removed file a hidden name while it is open
                with _unless_gone():
                    facts = path.stat()
                    yield facts.st_mtime, facts.st_size, str(path)


@contextmanager
def _unless_gone() -> Iterator[None]:
    """Another process may remove a file at any time. If it runs on another machine, NFS calls the file stale."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            raise


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data, 1).to_bytes(CHECKSUM_BYTES)
