"""Write a file or folder so that it is either whole or absent."""

import glob
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write to; it takes the place of `target` only if the block ends without error."""
    target.parent.mkdir(parents=True, exist_ok=True)
    for leftover in target.parent.glob(f".{glob.escape(target.name)}.*.partial/{glob.escape(target.name)}.writer"):
        with suppress(Timeout, OSError), FileLock(leftover, blocking=False):  # a killed writer's lock is free
            _clear(leftover.parent, target)
    scratch = Path(tempfile.mkdtemp(prefix=f".{target.name}.", suffix=".partial", dir=target.parent))
    new = scratch / target.name
    try:
        with FileLock(scratch / f"{target.name}.writer"):
            yield new
            if new.is_dir() and target.is_dir():
                target.rename(scratch / f"previous-{target.name}")
            new.replace(target)
    finally:
        _clear(scratch, target)


def write_text(target: Path, text: str) -> None:
    """Write UTF-8, whole or not at all."""
    with replacing(target) as new:
        new.write_text(text, encoding="utf-8", errors="backslashreplace")


def _clear(scratch: Path, target: Path) -> None:
    previous = scratch / f"previous-{target.name}"
    if previous.exists() and not target.exists():
        previous.rename(target)
    shutil.rmtree(scratch, ignore_errors=True)
