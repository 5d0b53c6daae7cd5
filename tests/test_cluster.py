"""The data stages on a Dask scheduler and two worker processes, all on loopback."""

import json
import os
import shutil
import subprocess
import time
import tracemalloc
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from distributed import Client
from pairs import build
from pictures import fill
from project import environment

from coreshift.config.images import Preprocessing
from coreshift.config.params import defaults
from coreshift.errors import CoreshiftError
from coreshift.pipeline.aood.saliency import build_saliency
from coreshift.pipeline.aood.twins import build_aood
from coreshift.pipeline.pairs.catalogue import Decode
from coreshift.pipeline.workers import cluster
from coreshift.pipeline.workers.jobs import open_workers
from coreshift.storage.layout import Layout
from coreshift.storage.store import Store

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
JOB = Decode(Preprocessing(size=32))


@pytest.fixture
def dask(tiny, here, tmp_path_factory):
    """Yield a client, our Workers, and the processes. They run in a folder that holds none of the images."""
    folder = tmp_path_factory.mktemp("cluster")
    with ExitStack() as stack:

        def start(*command):
            process = subprocess.Popen(["dask", *command, *LOOPBACK], cwd=folder, env=environment())
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port", "0", "--scheduler-file", "file")
        workers = [start("worker", "--scheduler-file", "file", "--no-nanny", "--nthreads", "2") for _ in range(2)]
        client = stack.enter_context(Client(scheduler_file=folder / "file", set_as_default=False, timeout=5))
        client.wait_for_workers(2, timeout=60)
        address = json.loads((folder / "file").read_text())["address"]
        compute = defaults(tiny | {"compute.scheduler": address, "compute.cache": "other"}).compute
        yield client, stack.enter_context(open_workers(compute)), [scheduler, *workers]


def decode(workers, files, before_batch=lambda rows: None):
    def fetch(rows):
        before_batch(rows)
        return [Path(files[row]).read_bytes() for row in rows]

    return [result["tiles"].tobytes() for result in workers.map(JOB, files, fetch)]


def test_a_cluster_gives_the_local_stores_and_loads_the_network_once_a_worker(dask, params, workers):
    client, remote, _ = dask

    def count_loads(dask_worker):
        import timm

        create, dask_worker.loads = timm.create_model, []

        def counted(*arguments, **options):
            model = create(*arguments, **options)
            dask_worker.loads.append(1)
            return model

        timm.create_model = counted

    def stores(pool):
        build(params, pool, {"main": "a", "train_share": 1, "calibrate": False})
        build_saliency(params.saliency, Layout("mine"), pool)
        build_aood(params.aood, Layout("mine"), pool)
        return [Store(Layout("mine").store(name)).digest for name in ("train", "saliency", "aood")]

    fill("a", 80)
    client.run(count_loads)
    assert stores(remote) == stores(workers)
    assert list(client.run(lambda dask_worker: len(dask_worker.loads)).values()) == [1, 1]


def test_a_lost_worker_is_survived_and_losing_all_is_one_message(dask, workers, monkeypatch):
    _, remote, (_, first, second) = dask
    files = fill("a", 400)
    assert decode(remote, files, lambda rows: rows[0] == 192 and first.kill()) == decode(workers, files)
    assert first.poll() is not None

    monkeypatch.setattr(cluster, "PATIENCE", 2)
    with pytest.raises(CoreshiftError, match="has no worker"):
        decode(remote, fill("b", 400), lambda rows: rows[0] == 352 and second.kill())
    assert len(remote.cache) > 400


def test_other_code_on_the_workers_and_a_lost_scheduler_are_each_one_message(dask, monkeypatch):
    _, remote, (scheduler, *_) = dask
    with monkeypatch.context() as patch, pytest.raises(CoreshiftError, match="another version"):
        patch.setattr("coreshift.pipeline.workers.jobs._installed", lambda *_: "newer")
        list(remote.map(Decode(Preprocessing(size=40)), [0], lambda _: [b""]))
    assert len(remote.cache) == 0

    def lose_the_scheduler(rows):
        if rows[0] == 32:
            scheduler.kill()
            time.sleep(1)

    with pytest.raises(CoreshiftError, match="scheduler was lost"):
        decode(remote, fill("a", 100), lose_the_scheduler)


def test_a_worker_with_other_weights_is_refused(dask, params, tiny_weights):
    _, remote, _ = dask
    fill("a", 4)
    build(params, remote, {"main": "a", "train_share": 1, "calibrate": False})
    shutil.copy(tiny_weights["test_resnet"], "weights.safetensors")
    workers_folder = Path(next(iter(dask[0].run(os.getcwd).values())))
    shutil.copy(tiny_weights["test_vit"], workers_folder / "weights.safetensors")
    with pytest.raises(CoreshiftError, match="differs from this machine's"):
        build_saliency(params.saliency.model_copy(update={"weights": "weights.safetensors"}), Layout("mine"), remote)


def test_batches_that_were_sent_are_not_kept():
    batches = (np.full(2**17, number, np.uint8) for number in range(200))
    tracemalloc.start()
    try:
        assert list(cluster.map_batches(np.shape, batches, None, 1)) == [2**17] * 200
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100 * 2**17
