"""One small reader for each layout that data sets come in."""

from pathlib import Path

from coreshift.config.datasets import FILE, Classes, Folders, Mnist, Noise, Scenes, Source, Table
from coreshift.errors import CoreshiftError
from coreshift.pipeline.readers.folders import read_folders
from coreshift.pipeline.readers.packed import read_classes, read_mnist, read_noise
from coreshift.pipeline.readers.samples import Listing, SourceError
from coreshift.pipeline.readers.scenes import read_scenes
from coreshift.pipeline.readers.tables import read_table


def read(source: Source, entry: str) -> Listing:
    """List a source without decoding it. `entry` is its place in datasets.yaml, for messages."""
    try:
        return _read(source)
    except SourceError as error:
        raise CoreshiftError(f"{FILE}: {entry}.{error}") from None


def _read(source: Source) -> Listing:
    if isinstance(source, Mnist):
        return read_mnist(source)
    if isinstance(source, Noise):
        return read_noise(source)
    if not Path(source.root).is_dir() and not (isinstance(source, Classes) and source.download):
        raise SourceError(
            "root",
            f"the folder {source.root} is missing. Put the data there or link it there "
            f"(ln -s /path/to/data {source.root}), or take the pair out of `pairs` in params.yaml.",
        )
    match source:
        case Folders():
            return read_folders(source)
        case Table():
            return read_table(source)
        case Scenes():
            return read_scenes(source)
        case Classes():
            return read_classes(source)
