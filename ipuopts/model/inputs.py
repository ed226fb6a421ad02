"""From one micro batch of example inputs to the arguments of a full step."""

from __future__ import annotations

import copy
from collections.abc import Mapping, MutableMapping
from typing import Any, Callable

import torch

from ipuopts.model.function import ModelError

_MOST_BYTES_FILLED = 64 * 2**20


def micro_batches_per_step(settings: Mapping[str, Any]) -> int:
    """Return the number that PopTorch divides each input's first dimension by, given an `Options.toDict()`."""
    groups = settings["replication_factor"] // settings["input_group_size"]
    return int(settings["device_iterations"] * settings["gradient_accumulation"] * groups)


def full_step(
    example: object, micro_batches: int, has_parser: Callable[[object], object] | None = None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return positional and keyword arguments: a tuple or list gives the first, and a mapping the second.

    Within an argument, PopTorch divides the tensors of a `dict` (_utils.py:99). It does so for another mapping, such as
    Hugging Face's BatchEncoding, only if a parser is registered for it, which `has_parser` tells.
    """
    if example is None:
        raise ModelError("example_inputs is None; it must be a tensor, a tuple or list, or a dict of arguments")
    if isinstance(example, Mapping):
        if not all(isinstance(name, str) for name in example):
            raise ModelError("example_inputs is a dict, so its keys must be the names of forward's arguments")
        return (), _expanded(dict(example), micro_batches, has_parser)
    return _expanded(
        tuple(example) if isinstance(example, (tuple, list)) else (example,), micro_batches, has_parser
    ), {}


def first_dimensions(value: object) -> set[int]:
    """Return the first dimension of every tensor in nested inputs."""
    if isinstance(value, torch.Tensor):
        return set(value.shape[:1])
    if isinstance(value, Mapping):
        value = list(value.values())
    if not isinstance(value, (tuple, list)):
        return set()
    return {size for item in value for size in first_dimensions(item)}


def _expanded(value: Any, times: int, has_parser: Callable[[object], object] | None) -> Any:
    if isinstance(value, torch.Tensor):
        return _repeated(value, times)
    if isinstance(value, dict) or (isinstance(value, MutableMapping) and has_parser and has_parser(value)):
        twin = copy.copy(value)
        twin.update({key: _expanded(item, times, has_parser) for key, item in value.items()})
        return twin
    if isinstance(value, (tuple, list)):
        items = [_expanded(item, times, has_parser) for item in value]
        kind: Any = type(value)
        return kind(*items) if hasattr(value, "_fields") else kind(items)
    return value


def _repeated(tensor: torch.Tensor, times: int) -> torch.Tensor:
    if times == 1:
        return tensor
    rows = tensor.detach() if tensor.dim() else tensor.detach().reshape(1)  # PopTorch divides scalars too
    if rows.numel() * rows.element_size() * times <= _MOST_BYTES_FILLED:
        return rows.repeat(times, *[1] * (rows.dim() - 1))
    # A step of ResNet-50 is 5 GB. PopTorch traces its first micro batch only, and unwritten pages cost no memory.
    step = rows.new_empty((len(rows) * times, *rows.shape[1:]))
    step[: len(rows)] = rows
    return step
