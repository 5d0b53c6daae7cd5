"""Read the table that the review page saves, or one that a user has typed: the columns `path` and `label`."""

from collections.abc import Sequence
from pathlib import Path

from coreshift.errors import CoreshiftError, bullets
from coreshift.images.inputs import Named
from coreshift.storage.tables import fold_value, read_rows

MEANS_NOVEL = {"fine": False, "normal": False, "good": False, "ok": False, "novel": True, "bad": True, "defect": True}


def read_labels(files: Sequence[Path]) -> tuple[list[Named], list[Named]]:
    """The normal images and the novel ones. A row with an empty label has not been reviewed."""
    marked: dict[Path, bool] = {}
    problems = []
    for file in files:
        for place, row in read_rows(file, ("path", "label")).items():
            if not (label := fold_value(row["label"])):
                continue
            path = _find(row["path"], file)
            if label not in MEANS_NOVEL:
                problems.append(f"{place}: the label `{label}` is neither `fine` nor `novel`")
            elif not path:
                problems.append(f"{place}: there is no file {row['path']}, here or beside the table")
            elif marked.setdefault(path, MEANS_NOVEL[label]) != MEANS_NOVEL[label]:
                problems.append(f"{place}: {path} is marked both fine and novel")
    if problems:
        raise CoreshiftError(f"Correct these labels:{bullets(problems)}")
    normal, novel = ([Named(str(path), path) for path in marked if marked[path] == side] for side in (False, True))
    return normal, novel


def _find(text: str, table: Path) -> Path | None:
    """A path counts from the working folder, as in `predict`, or else from the table's."""
    spellings = (text, text.replace("\\", "/"))
    candidates = (folder / spelling for folder in (Path(), table.parent) for spelling in spellings)
    return next((path for path in candidates if path.is_file()), None)
