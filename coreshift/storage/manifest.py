"""The checksums and format version that mark a store or a model as whole."""

import json
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from coreshift.errors import CoreshiftError, bullets
from coreshift.storage.hashing import digest, file_digest
from coreshift.storage.prefetch import MOST_THREADS

NAME = "manifest.json"


@dataclass(frozen=True)
class Manifest:
    """What a sealed folder should hold."""

    folder: Path
    kind: str
    format: int
    files: dict[str, str]  # the SHA-256 of each
    sizes: dict[str, int]  # in bytes; format 1 has none
    remedy: str
    _checked: set[str] = field(default_factory=set)

    @property
    def digest(self) -> str:
        """One hash of the whole folder."""
        return digest(sorted(self.files.items()))

    def check(self, names: Iterable[str]) -> None:
        """Hash those of these files that have not been hashed yet."""
        unchecked = [name for name in names if name not in self._checked]
        present = _digests(self.folder, unchecked)
        self._refuse([name for name in unchecked if present.get(name) != self.files[name]])
        self._checked.update(unchecked)

    def check_sizes(self) -> None:
        """Find missing and cut files without reading any."""
        paths = {name: self.folder / name for name in self.sizes}
        self._refuse(
            [name for name, path in paths.items() if not path.is_file() or path.stat().st_size != self.sizes[name]]
        )
        self.check(self.files.keys() - self.sizes)

    def _refuse(self, damaged: list[str]) -> None:
        if damaged:
            raise CoreshiftError(
                f"The {self.kind} {self.folder} is damaged. {self.remedy} Missing or changed:{bullets(damaged)}"
            )


def seal(folder: Path, kind: str, version: int) -> None:
    """Write the manifest of a finished folder."""
    files = _digests(folder, [path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*"))])
    sizes = {name: (folder / name).stat().st_size for name in files}
    (folder / NAME).write_text(json.dumps({"kind": kind, "format": version, "files": files, "sizes": sizes}, indent=1))


def verify(folder: Path, kind: str, version: int, remedy: str) -> Manifest:
    """Read the manifest, and check every file against it."""
    manifest = read(folder, kind, version, remedy)
    manifest.check(manifest.files)
    return manifest


def read(folder: Path, kind: str, version: int, remedy: str) -> Manifest:
    """Read the manifest, and check the files' sizes. `version` is the newest format that can be read."""
    if not folder.is_dir():
        raise CoreshiftError(f"There is no {kind} at {folder}. {remedy}")
    try:
        written = json.loads((folder / NAME).read_bytes())
        files, sizes = dict(written["files"]), dict(written.get("sizes", {}))
        manifest = Manifest(folder, written["kind"], int(written["format"]), files, sizes, remedy)
    except OSError, ValueError, KeyError, TypeError:
        raise CoreshiftError(f"{folder} is not a whole {kind}: {NAME} is missing or damaged. {remedy}") from None
    if manifest.kind != kind:
        raise CoreshiftError(f"{folder} is a {manifest.kind}, not a {kind}.")
    if manifest.format > version:
        raise CoreshiftError(
            f"{folder} has {kind} format {manifest.format}, newer than the format {version} that this "
            "coreshift reads. Upgrade coreshift."
        )
    manifest.check_sizes()
    return manifest


def _digests(folder: Path, names: Collection[str]) -> dict[str, str]:
    files = [name for name in names if (folder / name).is_file()]
    if len(files) < 2:
        return {name: file_digest(folder / name) for name in files}
    with ThreadPoolExecutor(MOST_THREADS) as pool:
        return dict(zip(files, pool.map(lambda name: file_digest(folder / name), files), strict=True))
