"""What a reader finds in a data set."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from coreshift.errors import CoreshiftError
from coreshift.images import Pixels

Side = Literal["train", "test"]


@dataclass(frozen=True, slots=True)
class Sample:
    path: str
    novel: bool
    category: str = ""
    side: Side | None = None  # set where the data set comes with its own split
    patient: str = ""
    label_map: Path | None = None  # set where `novel` is still to be read from a segmentation map
    pixels: Pixels | None = None  # set where the image is no file of its own

    @property
    def content(self) -> Path | Pixels:
        """What the decoder takes. A `Path` is made only when asked for, since each weighs half a kilobyte."""
        return Path(self.path) if self.pixels is None else self.pixels


@dataclass
class Listing:
    samples: list[Sample] = field(default_factory=list)
    unusable: list[str] = field(default_factory=list)


class SourceError(CoreshiftError):
    """A fault under one key of a source. The caller knows the file and the entry, and adds them."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}")
