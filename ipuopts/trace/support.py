"""Where PopTorch and torch's meta device differ in the ops that they take."""

from __future__ import annotations

from typing import Any, Sequence

import torch

from ipuopts.model.ops.structure import map_tensors, tensors_in
from ipuopts.sdk.aten import ADAPTIVE_POOLS, DISPATCHED, HANDLED, OTHER_NAMESPACES

_COMPOSITE = ("CompositeImplicitAutograd", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
_WIDER = {torch.int32: torch.int64, torch.float16: torch.float32, torch.float64: torch.float32}


def name_of(func: Any) -> str:
    """Return an op's name as `Op.name` has it."""
    name: str = func.overloadpacket.__name__
    return name if func.namespace == "aten" else f"{func.namespace}.{name}"


def is_supported(func: Any, function: str) -> bool:
    """Say whether PopTorch may compile an ATen op that a call of the torch function `function` led to.

    It may if it has a handler for either, or if torch has a kernel that turns the op into other ops. A kernel that
    only calls the op's own `out` form does not count.
    """
    if func.namespace != "aten":
        return func.namespace in (*OTHER_NAMESPACES, "prims")  # the last are torch's own parts of ATen ops
    if _is_known(name_of(func)) or name_of(func) in ADAPTIVE_POOLS or function in HANDLED:
        return True
    packet = func.overloadpacket
    forms = [getattr(packet, overload) for overload in packet.overloads()]
    out_forms = [form for form in forms if any(argument.is_out for argument in form._schema.arguments)]
    return all(_is_composite(form) for form in (func, *out_forms))


def meta_results(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Run an op on meta tensors, and as leniently as PopTorch does. What fails even so raises torch's first error."""
    try:
        return func(*args, **kwargs)
    except NotImplementedError:
        if not _is_known(name_of(func)) or torch.Tag.dynamic_output_shape in func.tags:
            raise
        return _from_zeros(func, args, kwargs)
    except (RuntimeError, AssertionError, ValueError) as error:
        if func is torch.ops.aten.view.default and not args[0].is_contiguous():  # every tensor on an IPU is
            return func(args[0].new_empty(args[0].shape), *args[1:])
        return _with_wider_types(func, args, kwargs, error)


def with_one_float_type(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    """Cast as PopTorch does where half and float meet. A newer torch's convolutions refuse that before any op runs."""
    tensors = tensors_in([args, kwargs])
    if not all(tensor.is_meta for tensor in tensors) or {one.dtype for one in tensors} != {torch.half, torch.float}:
        return args, kwargs
    return map_tensors(tuple(args), torch.Tensor.float), map_tensors(kwargs, torch.Tensor.float)


def _is_known(name: str) -> bool:
    return any(form in HANDLED or form in DISPATCHED for form in (name, name.rstrip("_")))


def _is_composite(func: Any) -> bool:
    name = func.name()
    return not torch._C._dispatch_has_kernel(name) or any(
        torch._C._dispatch_has_kernel_for_dispatch_key(name, key) for key in _COMPOSITE
    )


def _with_wider_types(func: Any, args: Sequence[Any], kwargs: dict[str, Any], error: Exception) -> Any:
    """PopTorch takes int32 for any index, and casts where half and float meet."""
    floats = {tensor.dtype for tensor in tensors_in(args) if tensor.is_floating_point()}

    def widened(tensor: torch.Tensor) -> torch.Tensor:
        is_kept = tensor.is_floating_point() and len(floats) == 1
        return tensor if is_kept else tensor.to(_WIDER.get(tensor.dtype, tensor.dtype))

    try:
        result = func(*map_tensors(tuple(args), widened), **kwargs)
    except (RuntimeError, AssertionError, ValueError):
        raise error from None
    return args[0] if func._schema.is_mutable else result


def _from_zeros(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """PopTorch has shape functions of its own for a few ops. We ask the CPU, which may lack half kernels."""
    if func is torch.ops.aten.nll_loss2d_forward.default:  # its input can be gigabytes
        scores, target, _, reduction = args[:4]
        return scores.new_empty(() if reduction else target.shape), scores.new_empty(())
    is_half = any(tensor.dtype == torch.float16 for tensor in tensors_in(args))

    def zeros(tensor: torch.Tensor) -> torch.Tensor:
        return torch.zeros(tensor.shape, dtype=_WIDER.get(tensor.dtype, tensor.dtype))

    def on_meta(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to("meta", torch.float16 if is_half and tensor.is_floating_point() else tensor.dtype)

    cpu_args, cpu_kwargs = map_tensors((tuple(args), kwargs), zeros)
    result = func(*cpu_args, **cpu_kwargs)
    return args[0] if func.overloadpacket.__name__.endswith("_") else map_tensors(result, on_meta)
