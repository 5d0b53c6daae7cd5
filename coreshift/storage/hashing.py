"""Content hashes, and the randomness that derives from them."""

import ast
import hashlib
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


def digest(*parts: object) -> str:
    """The SHA-256 of values that their `repr` identifies."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def array_digest(array: NDArray[Any]) -> str:
    hasher = hashlib.sha256(repr(array.shape).encode())
    hasher.update(array.tobytes())
    return hasher.hexdigest()


def source_path(module: str) -> Path:
    """A module's file, or a package's folder."""
    spec = find_spec(module)
    assert spec and spec.origin
    return Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)


def source_digest(path: Path) -> str:
    """Identify a Python file, or a folder of them, by its syntax tree, in which comments do not count."""
    files = sorted(path.rglob("*.py")) if path.is_dir() else [path]
    return digest(*(ast.dump(ast.parse(file.read_bytes())) for file in files))


def code_digest(*names: str) -> str:
    """Identify code for a cache key: our own modules and packages by their source, libraries by their version."""
    return digest(*(source_digest(source_path(n)) if n.startswith("coreshift.") else version(n) for n in names))


def uniform(*parts: object) -> float:
    """A number in [0, 1) that depends on `parts` alone."""
    return int(digest(*parts)[:13], 16) / 16**13


def generator(*parts: object) -> np.random.Generator:
    """A random generator that depends on `parts` alone."""
    return np.random.default_rng(int(digest(*parts), 16))
