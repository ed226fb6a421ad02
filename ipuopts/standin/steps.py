"""Tensors of a whole step's shape, which can be gigabytes, at almost no cost."""

from __future__ import annotations

import math
import mmap
from typing import Sequence

import torch

from ipuopts.offline import Options, OutputMode

_FILLED_UP_TO = 2**24  # bytes


def micro_batches_in(options: Options) -> int:
    """Return how many micro batches one call of an executor takes."""
    inputs = options.replication_factor // options.input_group_size
    return int(options.device_iterations * options.Training.gradient_accumulation * inputs)


def step_output(result: torch.Tensor, options: Options) -> torch.Tensor:
    """Return zeros in the shape that PopTorch returns for one micro batch's result."""
    count = options.replication_factor
    if options.output_mode in (OutputMode.All, OutputMode.EveryN):
        count *= options.device_iterations * options.Training.gradient_accumulation
    if options.output_mode == OutputMode.EveryN:
        count //= options.output_return_period
    if count <= 1:
        return _zeros(result.shape, result.dtype)
    first, *rest = result.shape or (1,)
    return _zeros((first * count, *rest), result.dtype)


def repeated(sample: torch.Tensor, count: int) -> torch.Tensor:
    """Return a batch of one as a batch of `count`. In a large one, only the first row is the sample."""
    shape = (count, *sample.shape[1:])
    if math.prod(shape) * sample.element_size() <= _FILLED_UP_TO:
        return sample.expand(shape).clone()
    batch = _zeros(shape, sample.dtype)
    batch[:1] = sample
    return batch


def _zeros(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """A large tensor takes memory only as it is written. Unlike an expanded one, it allows `view` and `+=`."""
    size = math.prod(shape) * torch.empty((), dtype=dtype).element_size()
    if size <= _FILLED_UP_TO:
        return torch.zeros(shape, dtype=dtype)
    return torch.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), dtype=dtype).view(*shape)
