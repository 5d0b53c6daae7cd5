"""The one exception that users are meant to read."""

from collections.abc import Iterable


class CoreshiftError(Exception):
    """A fault in the input or the environment. The command line prints it without a traceback."""


def bullets(lines: Iterable[str]) -> str:
    return "".join(f"\n  - {line}" for line in lines)
