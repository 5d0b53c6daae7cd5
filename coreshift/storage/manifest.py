"""The checksums and format version that mark a store or a model as whole."""

import json
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from coreshift.errors import CoreshiftError, bullets
from coreshift.storage.hashing import digest, file_digest

NAME = "manifest.json"


class Verified(NamedTuple):
    digest: str  # one hash of the whole folder
    format: int


def seal(folder: Path, kind: str, version: int) -> None:
    """Write the manifest of a finished folder."""
    files = _digests(folder, [path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*"))])
    (folder / NAME).write_text(json.dumps({"kind": kind, "format": version, "files": files}, indent=1))


def verify(folder: Path, kind: str, version: int, remedy: str) -> Verified:
    """Check every file against the manifest. `version` is the newest format that can be read."""
    if not folder.is_dir():
        raise CoreshiftError(f"There is no {kind} at {folder}. {remedy}")
    try:
        manifest = json.loads((folder / NAME).read_bytes())
        found, newer, files = manifest["kind"], manifest["format"] > version, dict(manifest["files"])
    except (OSError, ValueError, KeyError, TypeError):
        raise CoreshiftError(f"{folder} is not a whole {kind}: {NAME} is missing or damaged. {remedy}") from None
    if found != kind:
        raise CoreshiftError(f"{folder} is a {found}, not a {kind}.")
    if newer:
        raise CoreshiftError(
            f"{folder} has {kind} format {manifest['format']}, newer than the format {version} that this "
            "coreshift reads. Upgrade coreshift."
        )
    present = _digests(folder, files)
    if damaged := [name for name, expected in files.items() if present.get(name) != expected]:
        raise CoreshiftError(f"The {kind} {folder} is damaged. {remedy} Missing or changed:{bullets(damaged)}")
    return Verified(digest(sorted(files.items())), manifest["format"])


def _digests(folder: Path, names: Collection[str]) -> dict[str, str]:
    files = [name for name in names if (folder / name).is_file()]
    with ThreadPoolExecutor() as pool:
        return dict(zip(files, pool.map(lambda name: file_digest(folder / name), files), strict=True))
