"""Write tensors and tables, whole or not at all."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from safetensors.torch import save
from torch import Tensor

from coreshift.atomic import replacing


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    with replacing(path) as new:
        new.write_bytes(save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}))


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with (
        replacing(path) as new,
        new.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(map(_cell, row) for row in rows)


def as_text(path: str) -> str:
    """The same path, in a form that a spreadsheet takes for neither a formula, a number nor a date."""
    return path if re.match(r"\.*/|[^\W\d].*[./#]|\d.*\.[a-z]+$", path, re.IGNORECASE) else f"./{path}"


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return "true" if value else "false"
    return f"{value:.9g}" if isinstance(value, float) else value
