"""Work ahead of a consumer, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

MOST_THREADS = 8  # beyond this, Python's own share of decoding is the limit


def keep_ahead[Item](tasks: Iterable[Item], count: int) -> Iterator[Item]:
    """Yield `tasks` in order, each once `count` later ones have been drawn, and so started."""
    started: deque[Item] = deque()
    for task in tasks:
        started.append(task)
        if len(started) > count:
            yield started.popleft()
    yield from started


def prefetch[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int, threads: int | None = None
) -> Generator[Result]:
    """Like `map`, with up to `ahead` further results computed on threads meanwhile."""
    pool = ThreadPoolExecutor(threads or min(MOST_THREADS, os.process_cpu_count() or 1))
    try:
        for future in keep_ahead((pool.submit(function, item) for item in items), ahead):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)
