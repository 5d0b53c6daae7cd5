"""Content hashes, and the randomness that derives from them."""

import ast
import hashlib
import threading
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_parsing = threading.Lock()  # Python 3.11's parser fails if two threads are in it


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def array_digest(array: NDArray[Any]) -> str:
    return hashlib.sha256(repr(array.shape).encode() + array.tobytes()).hexdigest()


def code_digest(*names: str) -> str:
    """Identify code for a cache key: our own modules by their syntax tree, libraries by their version."""
    specs = [find_spec(name) if name.startswith("coreshift.") else None for name in names]
    with _parsing:
        return digest(
            *(
                ast.dump(ast.parse(Path(spec.origin).read_bytes())) if spec and spec.origin else version(name)
                for name, spec in zip(names, specs, strict=True)
            )
        )


def uniform(*parts: object) -> float:
    """A number in [0, 1) that depends on `parts` alone."""
    return int(digest(*parts)[:13], 16) / 16**13


def generator(*parts: object) -> np.random.Generator:
    """A random generator that depends on `parts` alone."""
    return np.random.default_rng(int(digest(*parts), 16))
