"""Guard the paths that users name as outputs: replace only what coreshift wrote, and find out before the work."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from coreshift.errors import CoreshiftError
from coreshift.storage.atomic import replacing

SIGNATURE_BYTES = 1024  # how far into a file its signature may lie


def check_writable(path: Path) -> None:
    """Refuse a path whose folder cannot be made or written to."""
    existing = next(folder for folder in real_path(path).parents if os.path.lexists(folder))
    if not existing.is_dir():
        raise CoreshiftError(f"Cannot write {path}: {existing} is not a folder.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise CoreshiftError(f"Cannot write {path}: there is no permission to write in {existing}.")


def check_suffix(path: Path, suffix: str, option: str) -> None:
    if path.suffix.lower() != suffix:
        raise CoreshiftError(f"{option} names the file to write. Give one that ends in {suffix}, not {path}.")


def check_replaceable(path: Path, signature: bytes, kind: str) -> None:
    """Refuse `path` unless it is free, empty, or starts as the regular expression `signature` says."""
    check_writable(path)
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(SIGNATURE_BYTES)
        if not start or re.match(signature, start, re.DOTALL):
            return
    raise CoreshiftError(f"{path} exists, and is not {kind} that coreshift wrote. Choose another name, or remove it.")


@contextmanager
def replacing_output(path: Path) -> Iterator[Path]:
    """Like `replacing`, for a user's path: a link stays a link, and what is replaced keeps its permissions."""
    target = real_path(path)
    with replacing(target) as new:
        yield new
        if target.exists() and target.is_dir() == new.is_dir():
            shutil.copymode(target, new)


def real_path(path: Path) -> Path:
    """`path` with every link followed. Unlike `Path.resolve`, a loop of links is no exception."""
    return Path(os.path.realpath(path))
