"""The private functions of PopTorch on nested tensors, which PopTorch Geometric calls."""

from __future__ import annotations

from typing import Any, Iterable, Iterator, Sequence

import torch

from ipuopts.model.ops.structure import map_tensors, tensors_in
from ipuopts.standin.lacking import module_getattr

flattenTensorStructure = tensors_in


def reconstructTensorStructure(structure: Any, values: Iterable[torch.Tensor]) -> Any:
    """Return the same nesting with other tensors."""
    remaining = iter(values)
    return map_tensors(structure, lambda _: next(remaining))


def combine_batch_tensors_gen(tensors: Sequence[Sequence[torch.Tensor]]) -> Iterator[torch.Tensor]:
    """Join the first tensors of all the batches, then the second, and so on."""
    return (torch.cat(column) for column in zip(*tensors))


__getattr__ = module_getattr("poptorch._utils")
