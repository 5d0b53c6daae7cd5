"""Training in several processes under torchrun. In a single process, each function here is the identity.

All ranks draw the same batch and the same random numbers. Each runs the networks on its share of the rows,
and all compute the whole batch's loss, so the negatives and the queues are those of a single process.
"""

import os
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, distributed, nn

from coreshift.errors import CoreshiftError

MEETING = "CORESHIFT_RENDEZVOUS"


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def own() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def launch(ranks: int, *program: str) -> None:
    """Run torchrun on this machine. The ranks meet in a file and talk on loopback, so no port is open to others."""
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    with tempfile.TemporaryDirectory() as folder:
        loopback = next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback, PYTHONSAFEPATH="1")
        os.environ.update({"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", MEETING: f"file://{folder}/ranks"})
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, torch.get_num_threads() // ranks)))
        meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder}/agents"]
        try:
            run.main([f"--nproc-per-node={ranks}", "--local-addr=127.0.0.1", *meeting, *program])
        except ChildFailedError:
            raise CoreshiftError("A training rank failed. `dvc repro` goes on from the last checkpoint.") from None


@contextmanager
def joined(device: str) -> Iterator[None]:
    """Join the other ranks, if torchrun started this process."""
    if not distributed.is_torchelastic_launched():
        yield
        return
    if device != "cpu":
        local = int(os.environ["LOCAL_RANK"])
        if device != "cuda" or local >= torch.cuda.device_count():
            raise CoreshiftError("Each rank needs a GPU of its own. Set compute.device to cuda, or start fewer ranks.")
        torch.cuda.set_device(local)
    rank, size = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE"))
    backend = "gloo" if device == "cpu" else "nccl"
    distributed.init_process_group(backend, os.environ.get(MEETING, "env://"), rank=rank, world_size=size)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def synchronised(module: nn.Module) -> nn.Module:
    """The module with its gradients averaged over the ranks."""
    if count() == 1:
        return module
    # CTS leaves the student's last stage unused in some setups.
    return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)


def from_first[T](make: Callable[[], T]) -> T:
    """What `make` gives on rank 0, on every rank."""
    if count() == 1:
        return make()
    box = [make() if own() == 0 else None]
    distributed.broadcast_object_list(box)
    return box[0]  # type: ignore[return-value]


def distribute(compute: Callable[..., Sequence[Tensor]], *batches: Tensor) -> Sequence[Tensor]:
    """`compute(*batches)` for a function that maps rows to rows, with the rows dealt out among the ranks."""
    if count() == 1:
        return compute(*batches)
    rows, mine, gathered = len(batches[0]), slice(own(), None, count()), []
    if rows < count():
        raise CoreshiftError(f"A batch has {rows} rows for {count()} ranks. Raise `batch`, or start fewer ranks.")
    for output in compute(*(batch[mine] for batch in batches)):
        local = output.new_zeros(rows, *output.shape[1:])
        local[mine] = output
        whole = local.detach().clone()
        distributed.all_reduce(whole)
        # The gradient flows through this rank's rows alone. DDP averages what ought to be summed.
        gathered.append(whole + count() * (local - local.detach()))
    return gathered
