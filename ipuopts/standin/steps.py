"""How the micro batches of a step lie in its inputs and results, and tensors of that size at almost no cost."""

from __future__ import annotations

import math
import mmap
from dataclasses import dataclass
from typing import Sequence

import torch

from ipuopts.offline import CommGroupType, Options, OutputMode

_FILLED_UP_TO = 2**24  # bytes


def micro_batches_in(options: Options) -> int:
    """Return how many micro batches one call of an executor takes."""
    inputs = options.replication_factor // options.input_group_size
    return int(options.device_iterations * options.Training.gradient_accumulation * inputs)


def group_of_each_replica(arrangement: CommGroupType, size: int, replicas: int) -> list[int]:
    """Return the group that each replica is in, where `size` of them share an input or a weight."""
    size = {CommGroupType.All: replicas, CommGroupType.NoGrouping: 1}.get(arrangement, size)
    if arrangement == CommGroupType.Orthogonal:
        return [replica % (replicas // size) for replica in range(replicas)]
    return [replica // size for replica in range(replicas)]


@dataclass(frozen=True)
class Returned:
    """Which micro batches' values of a tensor a step returns. A position counts the micro batches of one replica."""

    mode: OutputMode
    period: int  # of the positions that each make one result
    positions: int
    replicas: int

    @classmethod
    def of(cls, options: Options, mode: OutputMode | None = None, period: int = 1) -> Returned:
        """Without a mode, it is that of the model's outputs."""
        if mode is None:
            mode, period = options.output_mode, options.output_return_period
        positions = options.device_iterations * options.Training.gradient_accumulation
        period = {OutputMode.All: 1, OutputMode.EveryN: period}.get(mode, positions)
        return cls(mode, period, positions, options.replication_factor)

    @property
    def count(self) -> int:
        return self.positions // self.period * self.replicas

    def row(self, position: int, replica: int) -> int | None:
        """Return where a micro batch's value goes among the `count`, or None if it is dropped."""
        if self.mode != OutputMode.Sum and (position + 1) % self.period:
            return None
        return position // self.period * self.replicas + replica

    def shape(self, of_a_micro_batch: Sequence[int]) -> tuple[int, ...]:
        """PopTorch joins the values along their first dimension."""
        if self.count == 1:
            return tuple(of_a_micro_batch)
        first, *rest = of_a_micro_batch or (1,)
        return (first * self.count, *rest)


def repeated(sample: torch.Tensor, count: int) -> torch.Tensor:
    """Return a batch of one as a batch of `count`. In a large one, only the first row is the sample."""
    shape = (count, *sample.shape[1:])
    if math.prod(shape) * sample.element_size() <= _FILLED_UP_TO:
        return sample.expand(shape).clone()
    batch = zeros(shape, sample.dtype)
    batch[:1] = sample
    return batch


def zeros(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """A large tensor takes memory only as it is written. Unlike an expanded one, it allows `view` and `+=`."""
    size = math.prod(shape) * torch.empty((), dtype=dtype).element_size()
    if size <= _FILLED_UP_TO:
        return torch.zeros(shape, dtype=dtype)
    return torch.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), dtype=dtype).view(*shape)
