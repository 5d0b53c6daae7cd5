"""The `link` stage: check a pair's data, and show DVC exactly which folders the pair reads.

dvc.yaml cannot look a pair's folders up in datasets.yaml. So each pair has a fixed number of slots that the
later stages depend on, and each slot in use is a symbolic link to one of its folders.
"""

import os
import shutil
from pathlib import Path

from coreshift.config.datasets import FILE
from coreshift.errors import CoreshiftError
from coreshift.layout import Layout

from .sources import Recipe

SLOTS = 6  # main, novel, shifted or backgrounds, and three far-OOD sets


def check_sources(recipe: Recipe) -> None:
    listings = recipe.list_sources()
    recipe.refuse([problem for listing in listings.values() for problem in listing.unusable])
    for role, (entry, source) in recipe.sources.items():
        if root := getattr(source, "root", None):
            files = (sample.content for sample in listings[role].samples)
            for folder in {path.parent for path in files if isinstance(path, Path)}:
                _refuse_inner_links(folder, Path(root), entry)


def _refuse_inner_links(folder: Path, root: Path, entry: str) -> None:
    for path in (folder, *folder.parents):
        if root in path.parents and path.is_symlink():
            raise CoreshiftError(
                f"{FILE}: {entry}.root: {path} is a link inside the root, where DVC would not see changes. "
                f"Link {root} as a whole, or copy the folder in."
            )


def build_links(recipe: Recipe, aood_folder: str | None, layout: Layout) -> None:
    check_sources(recipe)
    roots = sorted({root for _, source in recipe.sources.values() if (root := getattr(source, "root", None))})
    slots = {str(slot): roots[slot] if slot < len(roots) else None for slot in range(SLOTS)}
    shutil.rmtree(layout.links, ignore_errors=True)
    layout.links.mkdir(parents=True)
    for name, folder in (slots | {"aood": aood_folder}).items():
        if folder is None:
            (layout.links / name).write_text("unused\n")  # DVC warns about empty files
        else:
            target = os.path.relpath(Path.cwd() / folder, layout.links.resolve())
            (layout.links / name).symlink_to(target, target_is_directory=True)
