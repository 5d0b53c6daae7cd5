"""Read a table as people and spreadsheets save it: CSV with any usual delimiter, or Excel's .xlsx."""

import csv
import io
import re
import unicodedata
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from coreshift.config.schema import choices
from coreshift.errors import CoreshiftError

Row = dict[str, str]  # cells by their column's folded name
Lines = dict[int, list[str]]  # the cells of each line that is not blank, by its number

TITLE_LINES = 20  # the header lies within these
# What people and programs write for "no value", folded.
MISSING = frozenset(
    {"", "-", "--", "?", "??", "???", "na", "n/a", "n.a", "<na>", "nan", "null", "none", "unknown", "tbd"}
)
SPREADSHEET_ERROR = re.compile(r"#(n/a|nv|na|[a-z/0]+[!?])")


class TableError(CoreshiftError):
    """A fault in a table. `column` is set if that column is missing."""

    def __init__(self, problem: str, column: str | None = None) -> None:
        super().__init__(problem)
        self.column = column


def fold(text: str) -> str:
    """A form for comparing names, in which letter case, spacing and Unicode composition do not count."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def fold_value(text: str) -> str:
    """Like `fold`, and 1, 01, 1.0 and 1,0 are one value. For labels, never for ids."""
    text = fold(text).removesuffix(".")
    whole = re.fullmatch(r"0*(\d+)(?:[.,]0{1,2})?", text)
    return whole[1] if whole else text


def is_missing(value: str) -> bool:
    """Whether a folded value stands for no value."""
    return value in MISSING or bool(SPREADSHEET_ERROR.fullmatch(value))


def read_rows(path: Path, needed: Collection[str], columns: Sequence[str] = ()) -> dict[str, Row]:
    """Return each row by its place, such as `labels.csv, line 3`, with all cells as text.

    The header is the first line that holds every `needed` column. Of a workbook, each sheet that has such a line is
    read. A table without a header has `columns`.
    """
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    wanted = {fold(column) for column in needed}
    headers: list[list[str]] = [[]]
    tables: list[dict[str, Row]] = []
    for place, lines in _sheets(path) if is_workbook else _splittings(path, ",;\t " if columns else ",;\t"):
        if columns and lines and len(next(iter(lines.values()))) == len(columns):
            lines = {0: list(columns), **lines}
        for start, cells in list(lines.items())[:TITLE_LINES]:
            headers.append([fold(cell) for cell in cells])
            if wanted <= set(headers[-1]):
                tables.append(_below_header(headers[-1], start, lines, wanted, place))
                break
        if tables and not is_workbook:
            break
    if tables:
        return {place: row for table in tables for place, row in table.items()}
    closest = max(headers, key=lambda header: (len(wanted & set(header)), len(header)))
    column = next(column for column in needed if fold(column) not in closest)
    fix = choices(fold(column), closest) if closest else "The file is empty."
    raise TableError(f"{path} has no column `{column}`. {fix}", column)


def _splittings(path: Path, delimiters: str) -> Iterator[tuple[str, Lines]]:
    """A text file's lines, split at each of the delimiters in turn."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise TableError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8, or as .xlsx.") from None
    for delimiter in delimiters:
        yield f"{path}, line", _split(text, delimiter, path)


def _split(text: str, delimiter: str, path: Path) -> Lines:
    raw_lines = text.split("\n")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    lines, number = {}, 1
    try:
        for cells in reader:
            # A quoted cell may hold line breaks. But if the lines that it spans are whole rows, it has swallowed them.
            first, *spanned = (line.count(delimiter) for line in raw_lines[number - 1 : reader.line_num])
            if spanned and min(first, max(spanned)) >= max(1, len(cells) - 1):
                raise csv.Error("a quoted cell starts here and runs on through later rows")
            lines[number] = [cell.strip() for cell in cells]
            number = reader.line_num + 1
    except csv.Error as error:
        raise TableError(f"{path}, line {number}: {error}. Check its quotes.") from None
    return {number: cells for number, cells in lines.items() if any(cells)}


def _sheets(path: Path) -> list[tuple[str, Lines]]:
    import openpyxl

    sheets = []
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # about styles and other extras
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs state them wrongly, which would cut rows off
                rows = ([_as_shown(cell) for cell in row] for row in sheet.iter_rows())
                lines = {number: cells for number, cells in enumerate(rows, 1) if any(cells)}
                sheets.append((f"{path}, sheet {sheet.title}, row", lines))
    except Exception as error:  # the zip and XML readers raise many kinds
        raise TableError(f"{path} cannot be read as an Excel workbook: {error}. Save it again.") from error
    return sheets


def _as_shown(cell: Any) -> str:
    """A cell's text. An id that is typed as 7 and formatted as 007 keeps its zeros."""
    if cell.value is None:
        return ""
    if isinstance(cell.value, int) and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return str(cell.value).strip()


def _below_header(header: list[str], start: int, lines: Lines, wanted: set[str], place: str) -> dict[str, Row]:
    for column in wanted:
        if header.count(column) > 1:
            raise TableError(f"{place} {start}: there are two columns named `{column}`. Rename one.")
    rows = {}
    for number, cells in lines.items():
        if number <= start or [fold(cell) for cell in cells] == header:
            continue
        row = dict(zip(header, cells + [""] * len(header), strict=False))
        if any(cells[len(header) :]) or any("\n" in row[column] for column in wanted):
            raise TableError(f"{place} {number}: the cells do not fit the header. Check its quotes.")
        rows[f"{place} {number}"] = row
    return rows
