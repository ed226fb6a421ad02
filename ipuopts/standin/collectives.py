"""What the processes of one job exchange under `run`, through `torch.distributed`.

Their group is apart from torch's default one, which the script may set up for itself. Under `trace` there is only one
process, whatever its variables say.
"""

from __future__ import annotations

import functools
import os
import pickle
import tempfile
from typing import Any, Iterable, TypeVar

import torch
from torch import Tensor

from ipuopts.config.launch import Launch, detect, job_identity
from ipuopts.standin import session

T = TypeVar("T")


def launch() -> Launch:
    """Return this process's place among those that really run."""
    return detect() if session.current().computes else Launch()


def local_launch() -> tuple[int, int]:
    """Return the rank and the count of the processes on this host."""
    for rank, count in (
        ("LOCAL_RANK", "LOCAL_WORLD_SIZE"),
        ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ):
        if launch().processes > 1 and rank in os.environ and count in os.environ:
            return int(os.environ[rank]), int(os.environ[count])
    return launch().rank, launch().processes


def sum_gradients(gradients: Iterable[Tensor], processes: int) -> None:
    """Add up, in place, the gradients of the processes that an executor's options count on."""
    if launch().processes != processes:
        raise RuntimeError(
            f"the options are those of one of {processes} processes, and the launcher has started "
            f"{launch().processes}. Start them all: mpirun -n {processes} ipuopts run ..."
        )
    pairs = [(gradient, gradient.cpu().contiguous()) for gradient in gradients]
    for work in [_group().allreduce([on_host]) for _, on_host in pairs]:
        work.wait()
    for gradient, on_host in pairs:
        gradient.copy_(on_host)


def gather(value: T) -> list[T]:
    """Return each process's value, by rank. It also waits for them all."""
    if launch().processes == 1:
        return [value]
    data = torch.frombuffer(bytearray(pickle.dumps(value)), dtype=torch.uint8)
    longest = max(int(size) for size in _gather_alike(torch.tensor([len(data)])))
    padded = _gather_alike(torch.nn.functional.pad(data, (0, longest - len(data))))
    return [pickle.loads(one.numpy().tobytes()) for one in padded]  # a pickle knows its own end


def broadcast(value: T, root: int) -> T:
    """Return the value of the process `root`."""
    is_root = launch().rank == root
    values = gather([value] if is_root else [])
    return value if is_root or len(values) == 1 else values[root][0]


def _gather_alike(tensor: Tensor) -> list[Tensor]:
    gathered = [torch.empty_like(tensor) for _ in range(launch().processes)]
    _group().allgather([gathered], [tensor]).wait()
    return gathered


@functools.lru_cache(maxsize=None)
def _group() -> Any:
    rank, processes = launch().rank, launch().processes
    distributed: Any = torch.distributed
    is_one_host = local_launch()[1] == processes
    if "MASTER_ADDR" in os.environ and "MASTER_PORT" in os.environ:
        store, _, _ = next(distributed.rendezvous("env://", rank, processes))
    elif is_one_host and job_identity():
        folder = os.environ.get("PMIX_SERVER_TMPDIR", tempfile.gettempdir())  # the first goes when mpirun ends
        store = distributed.FileStore(os.path.join(folder, f"ipuopts-{job_identity()}"), processes)
    else:
        raise RuntimeError("the processes of this job cannot find each other: give them MASTER_ADDR and MASTER_PORT")
    gloo = distributed.ProcessGroupGloo
    restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # torchrun's store outlives its workers
    store = distributed.PrefixStore(f"ipuopts/{restarts}", store)
    if "MASTER_ADDR" in os.environ:
        return gloo(store, rank, processes)
    options = gloo._Options()
    options._devices = [gloo.create_device(hostname="127.0.0.1")]  # so that no other host can reach it
    return gloo(store, rank, processes, options)
