"""Run calls on Dask: on local processes, or on a cluster given by address."""

import logging
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
from distributed import Client, KilledWorker, LocalCluster

from coreshift.errors import CoreshiftError
from coreshift.storage.prefetch import keep_ahead

PATIENCE = 60  # seconds that a cluster may be without any worker
SETTINGS = {
    "distributed.admin.large-graph-warning-threshold": "2GB",
    "distributed.admin.low-level-log-length": 0,  # or the client keeps its last thousand small batches of images
    # With Dask's own value, a worker maps every image afresh, and spends a third of its time on page faults.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**28,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
}
KEPT = "Run again; finished images are kept."


def map_batches[Batch, Result](
    call: Callable[[Batch], list[Result]], batches: Iterable[Batch], scheduler: str | None, count: int
) -> Generator[Result]:
    """Yield each batch's results in order. Dask hands a lost worker's batches to the others."""
    with _connect(scheduler, count) as client:
        # A bounded queue keeps every worker busy and memory flat.
        ahead = 2 * max(count, sum(client.nthreads().values()))
        futures = (client.submit(call, batch, pure=False) for batch in batches)
        for future in keep_ahead(futures, ahead):
            yield from _result(client, future)


def _result(client: Any, future: Any) -> Any:
    idle = False
    while True:
        try:
            return future.result(timeout=PATIENCE / 2)
        except KilledWorker:
            raise CoreshiftError(
                f"Dask workers keep dying, most often for lack of memory. Start fewer (compute.workers). {KEPT}"
            ) from None
        except CancelledError:
            raise CoreshiftError(f"The connection to the Dask scheduler was lost. {KEPT}") from None
        except TimeoutError:
            was_idle, idle = idle, not client.nthreads()
            if idle and was_idle:
                raise CoreshiftError(f"The Dask cluster has no worker. Start one. {KEPT}") from None


@contextmanager
def _connect(scheduler: str | None, count: int) -> Iterator[Any]:
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(SETTINGS))
        target = scheduler or stack.enter_context(
            LocalCluster(
                n_workers=count,
                threads_per_worker=1,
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
