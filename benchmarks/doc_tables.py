"""Write measured rows into the tables of the docs."""

import re
from collections.abc import Sequence
from pathlib import Path

from coreshift.storage.atomic import write_text

DOCS = Path(__file__).resolve().parents[1] / "docs"
Row = Sequence[str]


def both(first: float, second: float) -> str:
    """Two shares in percent, as in `90.1 / 75.8`."""
    return f"{100 * first:.1f} / {100 * second:.1f}"


def as_markdown(header: Row, rows: Sequence[Row]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def update_table(page: str, name: str, header: Row, rows: Sequence[Row], keys: int) -> None:
    """Rewrite the table after `<!-- name -->`, or add it. A row replaces the one with the same first `keys` cells."""
    pattern = f"(?s)(?<=<!-- {name} -->\n)(.*?)(?=<!-- end -->)"
    text = (DOCS / page).read_text("utf-8")
    if f"<!-- {name} -->" not in text:
        text += f"\n## {name.capitalize()}\n\n<!-- {name} -->\n<!-- end -->\n"
    before, old, after = re.split(pattern, text, maxsplit=1)
    kept = [line[2:-2].split(" | ") for line in old.splitlines()[2:]]
    merged = list({tuple(row[:keys]): row for row in [*kept, *rows]}.values())
    groups = [row[0] for row in merged]
    merged.sort(key=lambda row: (groups.index(row[0]), row[1].startswith("*")))  # published figures go last
    write_text(DOCS / page, before + as_markdown(header, merged) + after)
