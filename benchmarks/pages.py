"""Write measured rows into the tables of the docs."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from coreshift.atomic import write_text

DOCS = Path(__file__).resolve().parents[1] / "docs"
Row = Sequence[str]


def auroc_row(label: str, pairs: Sequence[Sequence[float]]) -> Row:
    """Standard and shifted AUROC for each pair, then their means."""
    means = [fmean(column) for column in zip(*pairs, strict=True)]
    return [label, *(f"{100 * standard:.1f} / {100 * shifted:.1f}" for standard, shifted in [*pairs, means])]


def update_table(page: str, name: str, header: Row, rows: Sequence[Row], keys: int) -> None:
    """Rewrite the table after `<!-- name -->`. A row replaces the one with the same first `keys` cells."""
    pattern = f"(?s)(?<=<!-- {name} -->\n)(.*?)(?=<!-- end -->)"
    before, old, after = re.split(pattern, (DOCS / page).read_text("utf-8"), maxsplit=1)
    kept = [line[2:-2].split(" | ") for line in old.splitlines()[2:]]
    merged = list({tuple(row[:keys]): row for row in [*kept, *rows]}.values())
    groups = [row[0] for row in merged]
    merged.sort(key=lambda row: (groups.index(row[0]), row[1].startswith("*")))  # published figures go last
    lines = [f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *merged]]
    write_text(DOCS / page, "".join([before, *lines, after]))
