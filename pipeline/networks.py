"""Run torch models inside workers: each loaded once a worker, with results that ignore the worker count."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

T = TypeVar("T")
_loaded = threading.local()
_loading = threading.Lock()


def once_per_worker(key: Hashable, load: Callable[[], T]) -> T:
    """Worker threads cannot share a model, since Grad-CAM and SAM keep state between calls."""
    if getattr(_loaded, "key", None) != key:
        with _loading:
            _loaded.model, _loaded.key = load(), key
    model: T = _loaded.model
    return model


@contextmanager
def one_thread_each() -> Iterator[None]:
    """The workers already fill the cores, and a sum's rounding depends on how many threads share it."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
