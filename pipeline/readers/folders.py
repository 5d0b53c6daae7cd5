"""Images labelled by the folder that they lie in."""

import sys
from collections.abc import Iterator
from pathlib import Path

from coreshift.config.datasets import Folders
from coreshift.images.find import find_images, is_clutter, is_image
from coreshift.pipeline.readers.samples import Listing, Sample, Side, SourceError


def matches(root: Path, pattern: str) -> list[Path]:
    """The path of that very name, or else what the glob pattern matches."""
    pattern = pattern.replace("\\", "/")
    if (root / pattern).exists():
        return [root / pattern]
    found = [] if Path(pattern).is_absolute() else sorted(root.glob(pattern))
    return [
        path for path in found if not any(is_clutter(part) for part in path.relative_to(root).parts if part != "..")
    ]


def read_folders(source: Folders) -> Listing:
    """An image takes the first of `train`, `normal` and `novel` that matches it."""
    root = Path(source.root)
    if source.novel and not (source.normal or source.train):
        raise SourceError("normal", "missing. Name the folders of normal images.")
    patterns = {"train": source.train, "normal": source.normal, "novel": source.novel}
    samples: dict[str, Sample] = {}
    for key, group in (patterns if any(patterns.values()) else {"root": (".",)}).items():
        side: Side | None = "train" if key == "train" else "test" if source.train else None
        for pattern in group:
            earlier = len(samples)
            for path in _images(root, pattern, key):
                name, category = path.as_posix(), sys.intern(path.parent.name) if path.parent != root else ""
                samples.setdefault(name, Sample(name, key == "novel", category, side))
            if len(samples) == earlier:
                raise SourceError(key, f"{root / pattern} holds no images of its own. Add some, or correct the path.")
    for folder in (path for pattern in source.novel for path in matches(root, pattern)):
        for outer in (path for pattern in source.normal + source.train for path in matches(root, pattern)):
            if outer in folder.parents:
                raise SourceError("novel", f"{folder} lies inside the normal folder {outer}. Move it out.")
    return Listing(list(samples.values()))


def _images(root: Path, pattern: str, key: str) -> Iterator[Path]:
    found = matches(root, pattern)
    if not found:
        present = ", ".join(sorted(path.name for path in root.iterdir() if path.is_dir())[:12]) or "no folders"
        raise SourceError(key, f"the folder {root / pattern} is missing. Correct the path; {root} holds {present}.")
    for path in found:
        if path.is_dir():
            yield from find_images(path)
        elif is_image(path):
            yield path
