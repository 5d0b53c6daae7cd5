"""Map a job over images with Dask, computing only what the content-addressed cache lacks."""

import io
import sqlite3
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache, cached_property, partial
from itertools import chain, islice
from typing import Any, ClassVar, Generic, TypeVar

import diskcache
import numpy as np
from dask import threaded
from dask.system import CPU_COUNT
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from coreshift.config.compute import Compute
from coreshift.errors import CoreshiftError
from coreshift.hashing import code_digest, digest
from coreshift.progress import progress_bar

Arrays = dict[str, NDArray[Any]]
Item = TypeVar("Item")
FEW = 200  # images; threads finish so many sooner than processes start
_installed = cache(code_digest)


class Job(Generic[Item]):
    """A pure function of one image. Subclasses are frozen dataclasses, whose fields join the cache key."""

    title: ClassVar[str]
    code: ClassVar[tuple[str, ...]]  # the modules and libraries that the result depends on
    batch_size: ClassVar[int] = 16
    holds_gil: ClassVar[bool] = False  # if so, local workers are processes and not threads

    @cached_property
    def identity(self) -> str:
        return digest(self, _installed(*self.code))

    def one(self, item: Item) -> Arrays:
        raise NotImplementedError

    def many(self, items: Sequence[Item]) -> list[Arrays]:
        return [self.one(item) for item in items]

    def remotely(self, items: Sequence[Item]) -> list[Arrays]:
        """`many` on a Dask worker. A worker with other code would fill the cache with wrong results."""
        if digest(self, _installed(*self.code)) != self.identity:
            libraries = ", ".join(name for name in self.code if not name.startswith("coreshift."))
            raise CoreshiftError(
                f"A Dask worker runs another version of coreshift or of {libraries}. Install this machine's "
                "versions on the workers, and start them again."
            )
        return self.many(items)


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
        fresh = self._run(job, batches, count or self.compute.workers or CPU_COUNT, len(todo))
        with closing(fresh), progress_bar(job.title, len(todo), "image") as progress:
            for index, key in enumerate(keys):
                if first.get(key) == index:
                    result = self._keep(key, next(fresh))
                    progress.update()
                else:
                    try:
                        result = load(self.cache[key])
                    except (KeyError, SafetensorError):  # pruned meanwhile, or cut short
                        result = self._keep(key, job.many(fetch([index]))[0])
                yield result

    def _run(
        self, job: Job[Item], batches: Iterator[Sequence[Item]], count: int, items: int
    ) -> Generator[Arrays, None, None]:
        if self.compute.scheduler or (job.holds_gil and self.processes and count > 1 and items > FEW):
            from .cluster import map_batches

            yield from map_batches(job.remotely, batches, self.compute.scheduler, count)
        else:
            while window := list(islice(batches, 4 * count)):  # a bounded window keeps memory flat
                tasks = {f"batch-{index}": (partial(job.many, batch),) for index, batch in enumerate(window)}
                yield from chain.from_iterable(threaded.get(tasks, list(tasks), num_workers=count))

    def _keep(self, key: str, result: Arrays) -> Arrays:
        data = save({name: np.ascontiguousarray(value) for name, value in result.items()})
        self.cache.set(key, io.BytesIO(data), read=True)  # diskcache would write plain bytes line by line
        return result


@contextmanager
def open_workers(compute: Compute, processes: bool = True) -> Iterator[Workers]:
    """`processes` is for our own commands: a user's script may not be safe to import again in a child."""
    limit = int(compute.cache_gb * 1e9)
    try:
        with diskcache.Cache(compute.cache / "images", size_limit=limit, cull_limit=0) as images:
            yield Workers(compute, images, processes)
            images.cull()
    except sqlite3.Error as error:
        raise CoreshiftError(
            f"The cache {compute.cache} failed: {error}. Free some disk space, or delete that folder, and run again."
        ) from error
