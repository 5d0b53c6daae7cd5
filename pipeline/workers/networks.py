"""Run torch models inside workers: each loaded once a worker, with results that ignore the worker count."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from coreshift.errors import CoreshiftError
from coreshift.nn.backbones import weights_digest

_loaded: dict[Hashable, dict[Hashable, Any]] = {}
_loading = threading.RLock()


def once_per_worker[T](job: Hashable, name: Hashable, load: Callable[[], T]) -> T:
    """Keep what `load` gives under `name`, for all threads of this process, until another job comes."""
    torch.set_num_threads(1)  # also on a cluster's workers, which `one_thread_each` cannot reach
    with _loading:
        if job not in _loaded:
            _loaded.clear()
        kept = _loaded.setdefault(job, {})
        if name not in kept:
            kept[name] = load()
        model: T = kept[name]
        return model


def check_weights(weights: str | None, expected_digest: str | None) -> None:
    """A cluster's worker with another file of that name would fill the cache with wrong results."""
    if weights_digest(weights) != expected_digest:
        raise CoreshiftError(
            f"A Dask worker's {weights} is missing, or differs from this machine's. Copy that file to the workers."
        )


@contextmanager
def one_thread_each() -> Iterator[None]:
    """The workers already fill the cores, and a sum's rounding depends on how many threads share it."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
