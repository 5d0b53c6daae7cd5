"""Progress bars with the time left."""

import sys
from collections.abc import Iterable, Iterator, Sized
from typing import NoReturn

from tqdm import tqdm


def progress_bar(title: str, total: int | None, unit: str, done: int = 0) -> tqdm[NoReturn]:
    """Shown only for work that takes a while, and rarely redrawn when the output is a log."""
    interval = 0.2 if sys.stderr.isatty() else 20
    return tqdm(
        desc=title,
        total=total,
        initial=done,
        unit=unit,
        delay=1,
        mininterval=interval,
        maxinterval=interval + 10,
    )


def with_progress[T](images: Iterable[T], title: str) -> Iterator[T]:
    """Yield the images, and count them on a bar."""
    with progress_bar(title, len(images) if isinstance(images, Sized) else None, "image") as progress:
        for image in images:
            yield image
            progress.update()
