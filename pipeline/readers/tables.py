"""Images labelled by the rows of a table."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from coreshift.config.datasets import Table
from coreshift.images.find import find_images
from coreshift.pipeline.readers.folders import matches
from coreshift.pipeline.readers.samples import Listing, Sample, Side, SourceError
from coreshift.storage.tables import Row, TableError, fold, fold_value, is_missing, read_rows

PLACEHOLDER = re.compile(r"\{([^{}:]+)(?::(.?[<>]\d+))?\}")
TABLE_NAME = "table"  # a column that every row has: the name of its file


def read_table(source: Table) -> Listing:
    """Each selected row becomes a sample, or is named as unusable with the cause."""
    root = Path(source.root)
    if not (root / source.images).is_dir():
        raise SourceError("images", f"the folder {root / source.images} is missing. Correct the path.")
    template = source.image if "{" in source.image else f"{{{source.image}}}"
    index = _index(root / source.images, root)
    normal, novel, ignore = ({*map(fold_value, values)} for values in (source.normal, source.novel, source.ignore))
    listing, labels = Listing(), set()
    seen: dict[Path, tuple[str, Sample]] = {}
    for place, row in _rows(source, template):
        label = fold_value(row[fold(source.label)])
        if label in ignore or not all(_may_hold(row, *condition) for condition in source.where.items()):
            continue
        if column := _undecided(row, source.where) or _undecided(row, source.train):
            listing.unusable.append(f"{place}: `{column}` has no value")
            continue
        labels.add(label)
        name = _fill(template, row)
        paths = index.get(fold(Path(name.replace("\\", "/")).as_posix()), [])
        paths = [path for path in paths if name in (path.name, path.stem)] or paths
        if not paths:
            listing.unusable.append(f"{place}: no image `{name}` under {root / source.images}")
        elif len(paths) > 1:
            raise SourceError(
                "image",
                f"{place}: `{name}` could be {paths[0]} or {paths[1]}. Narrow `images`, or give the extension.",
            )
        elif is_missing(label) and label not in normal | novel:
            listing.unusable.append(f"{place}: it has no label" + (f", only `{label}`" if label else ""))
        elif novel and label not in normal | novel:
            listing.unusable.append(f"{place}: the label `{label}` is not in `normal`, `novel` or `ignore`")
        elif not novel and (meant := _misspelt(label, normal)):
            listing.unusable.append(f"{place}: `{label}` may be a misspelt `{meant}`. Correct it, or list `novel`")
        else:
            is_training = all(_holds(row, *condition) for condition in source.train.items())
            side: Side | None = ("train" if is_training else "test") if source.train else None
            patient = fold(row[fold(source.patient)]) if source.patient else ""
            sample = Sample(paths[0].as_posix(), label not in normal, label, side, patient)
            first, earlier = seen.setdefault(paths[0], (place, sample))
            if (earlier.novel, earlier.side) != (sample.novel, sample.side):
                raise SourceError("table", f"{first} and {place} disagree about `{name}`. Correct one of them.")
    if not labels and not listing.unusable:
        raise SourceError("where" if source.where else "table", "no row is selected. Correct the values.")
    for key, values in (("normal", normal), ("novel", novel)):
        if labels and values and not values & labels:
            found = ", ".join(sorted(labels)[:20])
            raise SourceError(key, f"no row has that value in `{source.label}`. Use one of: {found}.")
    listing.samples = [sample for _, sample in seen.values()]
    return listing


def _rows(source: Table, template: str) -> Iterator[tuple[str, Row]]:
    needed = {match[1]: "image" for match in PLACEHOLDER.finditer(template)} | {source.label: "label"}
    needed |= dict.fromkeys(source.where, "where") | dict.fromkeys(source.train, "train")
    needed |= {source.patient: "patient"} if source.patient else {}
    needed.pop(TABLE_NAME, None)
    for pattern in source.table:
        paths = [path for path in matches(Path(source.root), pattern) if path.is_file()]
        if not paths:
            raise SourceError("table", f"the file {Path(source.root, pattern)} is missing. Correct the path.")
        for path in paths:
            try:
                rows = read_rows(path, needed, source.columns)
            except TableError as error:
                raise SourceError(needed[error.column] if error.column else "table", str(error)) from None
            for place, row in rows.items():
                yield place, {TABLE_NAME: path.name, **row}


def _misspelt(label: str, normal: set[str]) -> str | None:
    """Without a list of novel values, a typing slip would make a normal image novel."""
    if label in normal or any(map(str.isdigit, label)):
        return None
    for value in sorted(normal):
        shared = sum(block.size for block in difflib.SequenceMatcher(None, label, value).get_matching_blocks())
        # A letter in front is a negation, as in "atypical".
        if len(value) > 3 and shared >= max(len(label), len(value)) - 1 and not label.endswith(value):
            return value
    return None


def _fill(template: str, row: Row) -> str:
    return PLACEHOLDER.sub(lambda match: format(row[fold(match[1])], match[2] or ""), template)


def _holds(row: Row, column: str, values: tuple[str, ...]) -> bool:
    return fold_value(row[fold(column)]) in map(fold_value, values)


def _may_hold(row: Row, column: str, values: tuple[str, ...]) -> bool:
    return _holds(row, column, values) or is_missing(fold_value(row[fold(column)]))


def _undecided(row: Row, conditions: dict[str, tuple[str, ...]]) -> str | None:
    """A column whose missing value leaves it open whether the row meets the conditions."""
    if not all(_may_hold(row, *condition) for condition in conditions.items()):
        return None
    return next((column for column, values in conditions.items() if not _holds(row, column, values)), None)


def _index(folder: Path, root: Path) -> dict[str, list[Path]]:
    """Each image under every tail of its path, with and without the extension."""
    index = defaultdict(list)
    for path in find_images(folder):
        parts = path.relative_to(root).parts if path.is_relative_to(root) else path.parts
        tails = ["/".join(parts[start:]) for start in range(len(parts))]
        for name in {*tails, *(tail.removesuffix(path.suffix) for tail in tails)}:
            index[fold(name)].append(path)
    return index
