"""A file for what would take too much memory."""

import io
import tempfile
import weakref


def temporary_file(owner: object, buffer_bytes: int = io.DEFAULT_BUFFER_SIZE) -> io.BufferedRandom:
    """A nameless file that lasts as long as its owner."""
    raw = tempfile.TemporaryFile("w+b", buffering=0)  # noqa: SIM115
    weakref.finalize(owner, raw.close)  # with no last write, which a full disk would refuse
    return io.BufferedRandom(raw, buffer_bytes)
