"""Write CSV tables that are valid UTF-8, and whose paths stay text in a spreadsheet."""

import csv
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from coreshift.storage.atomic import replacing

# A path with a folder in front, or a name with an extension that starts with a letter or a digit.
SAFE_PATH = re.compile(r"\.*/|[^\W\d].*[./#]|\d.*\.[a-z]+$", re.IGNORECASE)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a table, whole or not at all."""
    with replacing(path) as new, new.open("w", encoding="utf-8", newline="") as file:
        write_rows(file, header, rows)


def write_rows(file: TextIO, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    writer = csv.writer(file)
    writer.writerow(header)
    writer.writerows(map(_cell, row) for row in rows)


def header_pattern(header: Sequence[str]) -> bytes:
    """A regular expression for how such a table starts."""
    return ",".join(header).encode() + rb"\r?\n"


def as_text(path: str) -> str:
    """The same path, in a form that a spreadsheet takes for neither a formula, a number nor a date."""
    return printable(path if SAFE_PATH.match(path) else f"./{path}")


def printable(path: str) -> str:
    r"""The path with each byte that is not UTF-8 spelt out, as in caf\xe9.png."""
    return os.fsencode(path).decode("utf-8", "backslashreplace")


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return "true" if value else "false"
    return f"{value:.9g}" if isinstance(value, float) else value
