"""Map a job over images, computing only what the content-addressed cache lacks."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache, cached_property
from typing import Any, ClassVar

import numpy as np
from dask.system import CPU_COUNT
from numpy.typing import NDArray
from safetensors.numpy import load, save

from coreshift.config.compute import Compute
from coreshift.errors import CoreshiftError
from coreshift.progress import progress_bar
from coreshift.storage.cache import Cache
from coreshift.storage.hashing import code_digest, digest
from coreshift.storage.prefetch import prefetch

Arrays = dict[str, NDArray[Any]]
FEW = 200  # images; threads finish so many sooner than processes start
FAILURE = "failure"
_installed = cache(code_digest)


class Job[Item]:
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
    return {FAILURE: np.frombuffer(reason.encode(errors="backslashreplace"), np.uint8)}


def failure_of(result: Arrays) -> str | None:
    return result[FAILURE].tobytes().decode() if FAILURE in result else None


class Workers:
    """Threads, local Dask processes or a Dask cluster, behind the cache."""

    def __init__(self, compute: Compute, processes: bool) -> None:
        self.compute = compute
        self.cache = Cache(compute.cache, compute.cache_gb)
        self.processes = processes

    def map[Item](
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
                elif kept := self.cache.get(key):
                    result = load(kept)
                else:  # pruned meanwhile, or damaged
                    result = self._keep(key, job.many(fetch([index]))[0])
                yield result

    def _run[Item](
        self, job: Job[Item], batches: Iterator[Sequence[Item]], count: int, items: int
    ) -> Generator[Arrays]:
        if self.compute.scheduler or (job.holds_gil and self.processes and count > 1 and items > FEW):
            from coreshift.pipeline.workers.cluster import map_batches

            yield from map_batches(job.remotely, batches, self.compute.scheduler, count)
        else:
            for results in prefetch(job.many, batches, ahead=2 * count, threads=count):
                yield from results

    def _keep(self, key: str, result: Arrays) -> Arrays:
        # A failure may be this installation's, such as a missing decoder, so it is never kept.
        if FAILURE not in result:
            self.cache.put(key, save({name: np.ascontiguousarray(value) for name, value in result.items()}))
        return result


@contextmanager
def open_workers(compute: Compute, processes: bool = True) -> Iterator[Workers]:
    """`processes` is for our own commands: a user's script may not be safe to import again in a child."""
    workers = Workers(compute, processes)
    yield workers
    workers.cache.prune()
