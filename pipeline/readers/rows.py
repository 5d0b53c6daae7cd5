"""Parse a label table as people and spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from coreshift.config.schema import choices

from ..samples import SourceError

Row = dict[str, str]


def fold(text: str) -> str:
    """A form for comparing names, in which letter case, spacing and Unicode composition do not count."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def fold_value(text: str) -> str:
    """Like `fold`, and 1, 01, 1.0 and 1,0 are one value. For labels, never for ids."""
    text = fold(text).removesuffix(".")
    whole = re.fullmatch(r"0*(\d+)(?:[.,]0{1,2})?", text)
    return whole[1] if whole else text


def read_rows(path: Path, needed: dict[str, str], columns: Sequence[str] = ()) -> dict[int, Row]:
    """Return the rows by line number, all cells as text.

    `needed` maps each column that must exist to the key that asks for it. The header is the first line that
    holds them all under some delimiter. A table without a header has `columns`.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SourceError("table", f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from None
    wanted = {fold(column) for column in needed}
    headers: list[list[str]] = [[]]
    for delimiter in ",;\t " if columns else ",;\t":
        lines = _split(text, delimiter, path)
        if columns and lines and len(next(iter(lines.values()))) == len(columns):
            lines = {0: list(columns), **lines}
        for start, cells in list(lines.items())[:20]:
            header = [fold(cell) for cell in cells]
            if wanted <= set(header):
                return _below(header, start, lines, wanted, path)
            headers.append(header)
    closest = max(headers, key=lambda header: (len(wanted & set(header)), len(header)))
    column = next(column for column in needed if fold(column) not in closest)
    fix = choices(fold(column), closest) if closest else "The file is empty."
    raise SourceError(needed[column], f"{path} has no column `{column}`. {fix}")


def _split(text: str, delimiter: str, path: Path) -> dict[int, list[str]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        numbered = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise SourceError("table", f"{path}, line {reader.line_num}: {error}. Check its quotes.") from None
    return {line: cells for line, cells in numbered if any(cells)}


def _below(header: list[str], start: int, lines: dict[int, list[str]], wanted: set[str], path: Path) -> dict[int, Row]:
    for column in wanted:
        if header.count(column) > 1:
            raise SourceError("table", f"{path} has two columns named `{column}`. Rename one.")
    rows = {}
    for line, cells in lines.items():
        if line <= start or [fold(cell) for cell in cells] == header:
            continue
        if any(cells[len(header) :]) or any(
            "\n" in c for c, name in zip(cells, header, strict=False) if name in wanted
        ):
            raise SourceError("table", f"{path}, line {line}: the cells do not fit the header. Check its quotes.")
        rows[line] = dict(zip(header, cells + [""] * len(header), strict=False))
    return rows
