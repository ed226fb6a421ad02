"""Run an ATen op without data, as leniently as any torch allows. What PopTorch refuses is for the rules to say."""

from __future__ import annotations

import contextlib
from typing import Any, Sequence

import torch

from ipuopts.model.ops.structure import map_tensors, tensors_in
from ipuopts.sdk.routes import REDUCTIONS

_COMPLAINTS = (RuntimeError, AssertionError, ValueError)
_MASKS = (torch.bool, torch.uint8)
_UNIQUE = ("_unique", "_unique2", "unique_consecutive", "unique_dim")


def name_of(func: Any) -> str:
    """Return an op's name as `Op.name` has it."""
    name: str = func.overloadpacket.__name__
    return name if func.namespace == "aten" else f"{func.namespace}.{name}"


def meta_results(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Return an op's results for meta tensors. What fails in every way raises torch's first error."""
    try:
        return func(*args, **kwargs)
    except _COMPLAINTS as error:
        other_way = _from_the_cpu if isinstance(error, NotImplementedError) else _with_torchs_types
        with contextlib.suppress(*_COMPLAINTS):
            return other_way(func, args, kwargs)
        raise


def has_dynamic_shape(name: str, arguments: dict[str, Any]) -> bool:
    """Say whether the shape of an op's result depends on the data."""
    if name == "index":
        return any(index.dtype in _MASKS for index in tensors_in(arguments["indices"]))
    if name == "repeat_interleave":
        return arguments.get("output_size") is None
    return name in ("masked_select", "nonzero", *_UNIQUE)


def guessed_results(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Return results that such an op could have: those for masks that are all true, and counts that are all 1."""
    name, first = name_of(func), args[0]
    if name == "index":
        indices = []
        for index in args[1]:
            is_mask = index is not None and index.dtype in _MASKS
            indices += [index.new_empty(index.numel(), dtype=torch.long)] * index.dim() if is_mask else [index]
        return meta_results(func, (first, indices), {})
    if name == "nonzero":
        return first.new_empty((first.numel(), first.dim()), dtype=torch.long)
    return _from_the_cpu(func, args, kwargs) if name in _UNIQUE else first.new_empty(first.numel())


def _with_torchs_types(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """PopTorch takes int32 for most indices, and casts where two types meet."""
    if func is torch.ops.aten.view.default and not args[0].is_contiguous():  # as after transpose_
        return func(args[0].new_empty(args[0].shape), *args[1:])
    if name_of(func) in REDUCTIONS and "out" in kwargs:
        return func(*args, **{"dtype": kwargs["out"].dtype, **kwargs})
    args = [  # torch 2.0.1 unwraps the number in `x | 1`, and then does not take it back
        torch.tensor(value, device="meta") if isinstance(value, (int, float)) and str(one.type) == "Tensor" else value
        for one, value in zip(func._schema.arguments, args)
    ]
    floats = [tensor.dtype for tensor in tensors_in([args, kwargs]) if tensor.is_floating_point()]

    deciding = -1 if name_of(func) in ("bmm", "baddbmm") else 0  # whose type torch 2.0.1 gives the result

    def cast(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_floating_point():
            return tensor.to(floats[deciding])
        return tensor.long() if tensor.dtype == torch.int32 else tensor

    outs = {parameter.name for parameter in func._schema.arguments if parameter.is_out}
    result = func(*map_tensors(tuple(args), cast), **map_tensors(kwargs, cast))
    given = tuple(value for key, value in kwargs.items() if key in outs)
    return result if not given else given if len(given) > 1 else given[0]


def _from_the_cpu(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Where torch has no meta kernel, the CPU computes the op on ones, with zeros for indices."""
    if func is torch.ops.aten.nll_loss2d_forward.default:  # its input can be gigabytes
        scores, target, _, reduction = args[:4]
        return scores.new_empty(() if reduction else target.shape), scores.new_empty(())
    tensors = tensors_in(args)
    is_half = any(tensor.dtype == torch.float16 for tensor in tensors)  # for which the CPU may have no kernel

    def on_cpu(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_floating_point():
            return torch.ones(tensor.shape)
        return torch.zeros(tensor.shape, dtype=torch.int64 if tensor.dtype == torch.int32 else tensor.dtype)

    def on_meta(tensor: torch.Tensor) -> torch.Tensor:
        dtype = torch.float16 if is_half and tensor.is_floating_point() else tensor.dtype
        return torch.empty(tensor.shape, dtype=dtype, device="meta")

    cpu_args, cpu_kwargs = map_tensors((tuple(args), kwargs), on_cpu)
    return map_tensors(func(*cpu_args, **cpu_kwargs), on_meta)
