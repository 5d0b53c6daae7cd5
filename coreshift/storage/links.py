"""Symbolic links by which DVC watches folders whose place dvc.yaml cannot know."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from coreshift.storage.outputs import real_path


def write_links(folder: Path, targets: Mapping[str, Path | None]) -> None:
    """Make `folder` afresh, with a link for each name. A name without a target becomes a small file."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name, target in targets.items():
        link = folder / name
        link.parent.mkdir(exist_ok=True)
        if target is None:
            link.write_text("unused\n")  # DVC warns about empty files
        else:
            # A relative link goes on working when the project moves, and an absolute one when only the project does.
            is_outside = target.is_absolute() and not target.is_relative_to(Path.cwd())
            link.symlink_to(target if is_outside else os.path.relpath(Path.cwd() / target, real_path(link.parent)))


def borrow(path: Path) -> None:
    """In the temporary copy where DVC runs an experiment, link an input that Git ignores to the project's own."""
    project = Path(os.environ.get("DVC_ROOT", "."))
    link = Path(os.path.normpath(Path.cwd() / path))
    is_copy = Path.cwd().is_relative_to(real_path(project / ".dvc"))
    if not is_copy or not (project / path).exists() or not link.is_relative_to(real_path(project / ".dvc")):
        return
    if link.is_dir() and not link.is_symlink():  # Git has brought a part of it
        for child in (project / path).iterdir():
            borrow(path / child.name)
    elif not os.path.lexists(link):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(real_path(project / path))
