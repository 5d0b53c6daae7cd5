"""Map a job over images with Dask, computing only what the content-addressed cache lacks."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

import dask
import diskcache
import numpy as np
from dask.system import CPU_COUNT
from numpy.typing import NDArray
from safetensors.numpy import load, save

from coreshift.config.compute import Compute
from coreshift.errors import CoreshiftError
from coreshift.hashing import code_digest, digest
from coreshift.progress import progress_bar

Arrays = dict[str, NDArray[Any]]
Item = TypeVar("Item")


class Job(Generic[Item]):
    """A pure function of one image. Subclasses are frozen dataclasses, whose fields join the cache key."""

    title: ClassVar[str]
    code: ClassVar[tuple[str, ...]]  # the modules and libraries that the result depends on
    batch_size: ClassVar[int] = 32
    holds_gil: ClassVar[bool] = False  # if so, local workers are processes and not threads

    @cached_property
    def identity(self) -> str:
        return digest(self, code_digest(*self.code))

    def one(self, item: Item) -> Arrays:
        raise NotImplementedError

    def many(self, items: Sequence[Item]) -> list[Arrays]:
        return [self.one(item) for item in items]


def failure(reason: str) -> Arrays:
    """The result for an image that cannot be used, so that all such images can be named together."""
    return {"failure": np.frombuffer(reason.encode(), np.uint8)}


def failure_of(result: Arrays) -> str | None:
    return result["failure"].tobytes().decode() if "failure" in result else None


class Workers:
    def __init__(self, compute: Compute, cache: diskcache.Cache, processes: bool) -> None:
        self.compute, self.cache, self.processes = compute, cache, processes

    def map(
        self,
        job: Job[Item],
        hashes: Sequence[object],
        fetch: Callable[[list[int]], Sequence[Item]],
        count: int | None = None,
    ) -> Iterator[Arrays]:
        """Yield each item's result in order. `fetch` loads items by position, and only those not cached."""
        keys = [digest(job.identity, item) for item in hashes]
        first = {key: index for index, key in reversed(list(enumerate(keys))) if key not in self.cache}
        todo = sorted(first.values())
        batches = (fetch(todo[start : start + job.batch_size]) for start in range(0, len(todo), job.batch_size))
        count = count or self.compute.workers or CPU_COUNT
        fresh = self._run(job, batches, count if len(todo) > job.batch_size else 1)
        with closing(fresh), progress_bar(job.title, len(todo), "image") as progress:
            for index, key in enumerate(keys):
                if first.get(key) == index:
                    result = next(fresh)
                    self.cache[key] = save({name: np.ascontiguousarray(value) for name, value in result.items()})
                    progress.update()
                    yield result
                else:
                    yield load(self.cache[key])

    def _run(self, job: Job[Item], batches: Iterable[Sequence[Item]], count: int) -> Generator[Arrays, None, None]:
        if count == 1 and not self.compute.scheduler:
            for batch in batches:
                yield from job.many(batch)
            return
        from distributed import KilledWorker

        with self._client(count, job.holds_gil and self.processes) as client:
            # A bounded queue keeps every worker busy and memory flat.
            ahead = 2 * max(count, sum(client.nthreads().values()))
            queue: deque[Any] = deque()
            try:
                for batch in batches:
                    queue.append(client.submit(job.many, batch, pure=False))
                    if len(queue) > ahead:
                        yield from queue.popleft().result()
                while queue:
                    yield from queue.popleft().result()
            except KilledWorker:
                raise CoreshiftError(
                    f"Dask workers keep dying in `{job.title}`, most often for lack of memory. Lower "
                    "compute.workers in params.yaml and run again; finished images are kept."
                ) from None

    @contextmanager
    def _client(self, count: int, processes: bool) -> Iterator[Any]:
        from distributed import Client, LocalCluster

        with ExitStack() as stack:
            stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GB"}))
            target = self.compute.scheduler or stack.enter_context(
                LocalCluster(
                    n_workers=count if processes else 1,
                    threads_per_worker=1 if processes else count,
                    processes=processes,
                    protocol="tcp://",
                    host="127.0.0.1",
                    dashboard_address="127.0.0.1:0",
                    worker_dashboard_address="127.0.0.1:0",
                    scheduler_kwargs={"dashboard": False},
                    memory_limit=0,
                    silence_logs=logging.CRITICAL,
                )
            )
            try:
                client = Client(target, set_as_default=False)
            except OSError:
                raise CoreshiftError(
                    f"params.yaml: compute.scheduler: nothing answers at {target}. Start it, or set null."
                ) from None
            yield stack.enter_context(client)


@contextmanager
def open_workers(compute: Compute, processes: bool = True) -> Iterator[Workers]:
    """`processes` is for our own commands: a user's script may not be safe to import again in a child."""
    limit = int(compute.cache_gb * 1e9)
    with diskcache.Cache(compute.cache / "images", size_limit=limit, cull_limit=0) as cache:
        yield Workers(compute, cache, processes)
        cache.cull()
