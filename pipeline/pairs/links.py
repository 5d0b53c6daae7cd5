"""The `link` stage: check a pair's data, and show DVC exactly which folders and files the pair reads.

dvc.yaml cannot look a pair's folders up in datasets.yaml. So each pair has a fixed number of slots that the
later stages depend on, and each slot in use is a symbolic link to one of its folders.
"""

import glob
import os
from itertools import takewhile, zip_longest
from pathlib import Path

from coreshift.config.datasets import FILE, Folders, Source, Table
from coreshift.errors import CoreshiftError
from coreshift.pipeline.pairs.sources import Recipe, list_outlier_images
from coreshift.storage.layout import Layout
from coreshift.storage.links import borrow, write_links

SLOTS = 8  # enough for main, novel, shifted and three far-OOD sets, and for two tables outside their roots


def check_sources(recipe: Recipe) -> None:
    """Refuse a pair whose data is missing, or lies where DVC would not see it change."""
    listings = recipe.list_sources()
    recipe.refuse([problem for listing in listings.values() for problem in listing.unusable])
    for role, (entry, source) in recipe.sources.items():
        folders = {Path(sample.path).parent for sample in listings[role].samples if sample.pixels is None}
        folders |= {sample.label_map.parent for sample in listings[role].samples if sample.label_map}
        _refuse_inner_links(folders, _watched(source), f"{FILE}: {entry}.root")


def _refuse_inner_links(folders: set[Path], watched: list[Path], key: str) -> None:
    """DVC does not follow a link to a folder that lies inside one that it watches."""
    for folder in folders:
        for path in takewhile(lambda path: path not in watched, (folder, *folder.parents)):
            if path.is_symlink():
                raise CoreshiftError(
                    f"{key}: {path} is a link inside the root, where DVC would not see changes. "
                    f"Link {watched[0]} as a whole, or copy the folder in."
                )


def build_links(recipe: Recipe, aood_folder: str | None, layout: Layout) -> None:
    """Check the pair, and fill its slots."""
    outlier_images = Path(aood_folder) if aood_folder else None
    for path in filter(None, [*_all_watched(recipe), outlier_images]):
        borrow(path)
    watched = _all_watched(recipe)  # now with the links inside borrowed folders
    if len(watched) > SLOTS:
        raise CoreshiftError(
            f"{FILE}: {recipe.name} reads {len(watched)} separate folders and tables, over the limit of {SLOTS}. "
            "Move some below one `root`."
        )
    check_sources(recipe)
    if aood_folder:
        folders = {path.parent for path in list_outlier_images(aood_folder)}
        _refuse_inner_links(folders, [Path(aood_folder)], "params.yaml: aood.folder")
    slots = {str(slot): path for slot, path in zip_longest(range(SLOTS), watched)}
    write_links(layout.links, slots | {"aood": outlier_images})
    # DVC does not hash where a link to a folder points. This list makes it notice a checkout with other roots.
    (layout.links / "targets").write_bytes(os.fsencode("\n".join(map(str, [*watched, outlier_images]))))


def _all_watched(recipe: Recipe) -> list[Path]:
    return sorted({path for _, source in recipe.sources.values() for path in _watched(source)})


def _watched(source: Source) -> list[Path]:
    """A source's root, and whatever else it names that DVC would not find by walking the root."""
    if not hasattr(source, "root"):
        return []
    root = Path(source.root)
    patterns: tuple[str, ...] = ()
    if isinstance(source, Folders):
        patterns = source.train + source.normal + source.novel
    elif isinstance(source, Table):
        patterns = (*source.table, source.images)
    bases = {root.joinpath(*takewhile(_is_literal, Path(pattern.replace("\\", "/")).parts)) for pattern in patterns}
    return [root, *sorted(base for base in bases if not _is_plainly_below(base, root))]


def _is_literal(part: str) -> bool:
    return glob.escape(part) == part


def _is_plainly_below(path: Path, root: Path) -> bool:
    """Whether `path` is reached from `root` with no `..` and through no link."""
    if not path.is_relative_to(root) or ".." in path.relative_to(root).parts:
        return False
    folders = takewhile(lambda folder: folder != root, (path, *path.parents))
    return not any(folder.is_symlink() and folder.is_dir() for folder in folders)
