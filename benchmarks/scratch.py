"""A scratch project in which the benchmarks run the commands that users type."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from coreshift.app.projects import COPIED, TEMPLATE, edit_params, init

RAW = Path("data/raw")


class CommandFailed(SystemExit):
    """Ends a benchmark without a traceback: the command has said what went wrong."""


def parser(description: str | None, name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder laid out like data/raw")
    parser.add_argument("names", nargs="*", help="what to measure; by default, all")
    parser.add_argument("--work", type=Path, default=Path.home() / ".cache" / f"coreshift-{name}")
    return parser


def enter(parser: argparse.ArgumentParser, names: Collection[str], usual: Collection[str] = ()) -> argparse.Namespace:
    """Read the command line, make the project, and move into it. `usual` narrows what is measured by default."""
    options = parser.parse_intermixed_args()
    if unknown := set(options.names) - set(names):
        parser.error(f"there is no {', '.join(unknown)}. Choose from {', '.join(names)}")
    options.names = options.names or list(usual or names)
    data = options.data.resolve(strict=True)
    init(options.work)
    os.chdir(options.work)
    RAW.unlink() if RAW.is_symlink() else RAW.rmdir()
    RAW.symlink_to(data)
    use_own_commands()
    return options


def use_own_commands() -> None:
    """Put this environment's `coreshift` and `dvc` first on the path."""
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def configure(changes: Mapping[str, Any], entries: str = "") -> None:
    """Start from the defaults. `entries` are added to datasets.yaml."""
    for name in COPIED:
        shutil.copyfile(TEMPLATE / name, name)
    with Path("datasets.yaml").open("a") as file:
        file.write(entries)
    edit_params(changes)


def forget() -> None:
    """Remove every result and cache."""
    for name in (".cache", ".dvc/cache", "data/stores", "runs", "models", "results"):
        shutil.rmtree(name, ignore_errors=True)
    Path("dvc.lock").unlink(missing_ok=True)


def empty(name: str) -> Path:
    folder = Path("data", name)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def folder_of(name: str, files: Iterable[Path]) -> Path:
    folder = empty(name)
    for number, file in enumerate(files):
        shutil.copyfile(file, folder / f"{number:05}{file.suffix}")
    return folder


def photographs(count: int) -> list[Path]:
    """Distinct JPEG files of about 230 pixels: PACS, then brain scans."""
    files = [*sorted(RAW.glob("pacs/*/*/*.jpg")), *sorted(RAW.glob("brain_tumor/**/*.jpg"))]
    if len(files) < count:
        raise SystemExit(f"This needs {count} JPEG files in pacs/ and brain_tumor/. There are {len(files)}.")
    return files[:count]


def bottles(count: int) -> list[Path]:
    return sorted(RAW.glob("mvtec/bottle/train/good/*.png"))[:count]


def mosaics(files: Iterable[Path], side: int, grid: tuple[int, int], numbers: range, folder: Path) -> None:
    """Write a JPEG file for each number: its own choice of the files, as tiles of this side."""
    tiles = np.stack([np.asarray(Image.open(file).convert("RGB").resize((side, side))) for file in files])
    for number in numbers:
        rows = tiles[np.random.default_rng(number).integers(len(tiles), size=grid)]
        Image.fromarray(np.vstack([np.hstack(row) for row in rows])).save(folder / f"{number}.jpg", quality=90)


def run(*command: object) -> float:
    """Run a command, and return the seconds that it took."""
    began = time.perf_counter()
    words = list(map(str, command))
    if status := subprocess.run(words).returncode:
        raise CommandFailed(f"`{shlex.join(words)}` ended with status {status}.")
    return time.perf_counter() - began


def stages(pair: str, *names: str) -> float:
    return sum(run("coreshift", "stage", name, pair) for name in names)
