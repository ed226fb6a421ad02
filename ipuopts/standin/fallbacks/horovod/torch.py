"""`horovod.torch`, as far as PopTorch scripts use it: to share weights and metrics among the processes of a job."""

from __future__ import annotations

import functools
from typing import Any, Iterable, Mapping, TypeVar

import torch
from torch import Tensor

from ipuopts.standin import collectives
from ipuopts.standin.lacking import NotInStandIn, module_getattr

T = TypeVar("T")

Average, Sum, Adasum, Min, Max, Product = range(6)
_REDUCTIONS: dict[int, Any] = {Average: torch.add, Sum: torch.add, Min: torch.min, Max: torch.max, Product: torch.mul}


def init(*args: object, **kwargs: object) -> None:
    """The processes meet at their first exchange."""


shutdown = init


def size() -> int:
    return collectives.launch().processes


def rank() -> int:
    return collectives.launch().rank


def local_rank() -> int:
    return collectives.local_launch()[0]


def local_size() -> int:
    return collectives.local_launch()[1]


def cross_rank() -> int:
    return rank() // local_size()


def cross_size() -> int:
    return size() // local_size()


def barrier() -> None:
    collectives.gather(None)


def allreduce(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    compression: object = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Tensor:
    if op is None:
        op = Sum if average is False else Average
    if op not in _REDUCTIONS:
        raise NotInStandIn("horovod.torch.Adasum")
    parts = collectives.gather(tensor.detach().clone() if prescale_factor == 1 else tensor.detach() * prescale_factor)
    result: Tensor = functools.reduce(_REDUCTIONS[op], parts)
    if op == Average:
        result = torch.div(result, len(parts), rounding_mode=None if result.is_floating_point() else "floor")
    return (result if postscale_factor == 1 else result * postscale_factor).to(tensor.dtype)


def allreduce_(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    tensor.detach().copy_(allreduce(tensor, *args, **kwargs))
    return tensor


def grouped_allreduce(tensors: Iterable[Tensor], *args: Any, **kwargs: Any) -> list[Tensor]:
    return [allreduce(tensor, *args, **kwargs) for tensor in tensors]


def allgather(tensor: Tensor, name: str | None = None) -> Tensor:
    return torch.cat(collectives.gather(torch.atleast_1d(tensor.detach().clone())))  # type: ignore[no-untyped-call]


def allgather_object(obj: T, name: str | None = None) -> list[T]:
    return collectives.gather(obj)


def broadcast(tensor: Tensor, root_rank: int, name: str | None = None) -> Tensor:
    return collectives.broadcast(tensor.detach().clone(), root_rank)


def broadcast_(tensor: Tensor, root_rank: int, name: str | None = None) -> Tensor:
    if size() > 1:
        tensor.detach().copy_(broadcast(tensor, root_rank))
    return tensor


def broadcast_object(obj: T, root_rank: int = 0, name: str | None = None) -> T:
    return collectives.broadcast(obj, root_rank)


def broadcast_parameters(params: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]], root_rank: int) -> None:
    for tensor in dict(params).values():
        broadcast_(tensor, root_rank)


def broadcast_optimizer_state(optimizer: torch.optim.Optimizer, root_rank: int) -> None:
    if size() > 1:
        optimizer.load_state_dict(collectives.broadcast(optimizer.state_dict(), root_rank))


__getattr__ = module_getattr("horovod.torch")
