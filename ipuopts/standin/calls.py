"""What an executor's later calls must have in common with the one that it was compiled for."""

from __future__ import annotations

import contextlib
import inspect
from typing import Any, Iterator, Mapping, Sequence

import torch

from ipuopts.model.ops.structure import tensors_in


def signature_of(model: Any) -> inspect.Signature | None:
    """Return the signature of a module's `forward` or of a function, if it has one."""
    try:
        return inspect.signature(model.forward if isinstance(model, torch.nn.Module) else model)
    except ValueError:
        return None


def describe_call(
    signature: inspect.Signature | None, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, str]:
    """Return each tensor's type and shape, container's type and plain value, by a name such as `batch['mask']`."""
    arguments = {**{f"argument {position}": value for position, value in enumerate(args, 1)}, **kwargs}
    if signature is not None:
        with contextlib.suppress(TypeError):  # such a call differs from one that was compiled
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            arguments = bound.arguments
    return dict(leaf for name, value in arguments.items() for leaf in _leaves(name, value))


def first_difference(compiled: Mapping[str, str], given: Mapping[str, str]) -> str | None:
    """Say how a call differs from the compiled one, if it does."""
    for name in (*compiled, *given):
        was, now = compiled.get(name, "nothing"), given.get(name, "nothing")
        if was != now:
            return f"the model was compiled with {was} for {name}, and this call passes {now}"
    return None


def _leaves(name: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, torch.Tensor):
        yield name, f"{str(value.dtype).rpartition('.')[2]} {list(value.shape)}"
    elif value is None or isinstance(value, (bool, int, float, str)):
        yield name, repr(value)
    elif isinstance(value, dict):
        yield name, f"a {type(value).__name__}"
        for key, item in value.items():
            yield from _leaves(f"{name}[{key!r}]", item)
    else:  # of a list or a custom type that holds tensors, PopTorch compares only its type and those
        yield name, f"a {type(value).__name__}"
        items = value if isinstance(value, tuple) else tensors_in(value) or value
        for index, item in enumerate(items if isinstance(items, (tuple, list)) else ()):
            yield from _leaves(f"{name}[{index}]", item)
