"""`horovod.torch` for a single process, in which each collective returns what it was given."""

from __future__ import annotations

from typing import Iterable, TypeVar

from torch import Tensor

from ipuopts.standin.lacking import module_getattr

T = TypeVar("T")

Average, Sum, Adasum, Min, Max, Product = range(6)


def _alone(*args: object, **kwargs: object) -> None:
    """There is no other process to connect to, wait for or send to."""


def _one() -> int:
    return 1


def _zero() -> int:
    return 0


def _copy(tensor: Tensor, *args: object, **kwargs: object) -> Tensor:
    return tensor.clone()


def _same(obj: T, *args: object, **kwargs: object) -> T:
    return obj


init = shutdown = barrier = broadcast_parameters = broadcast_optimizer_state = _alone
size = local_size = cross_size = _one
rank = local_rank = cross_rank = _zero
allreduce = allgather = broadcast = _copy
allreduce_ = broadcast_ = broadcast_object = _same


def grouped_allreduce(tensors: Iterable[Tensor], *args: object, **kwargs: object) -> list[Tensor]:
    """Reduce several tensors at once."""
    return [tensor.clone() for tensor in tensors]


def allgather_object(obj: T, name: str | None = None) -> list[T]:
    """Return each process's object."""
    return [obj]


__getattr__ = module_getattr("horovod.torch")
