"""Ops on the types that PopTorch takes and torch's kernels do not: float16 on a CPU, mixed floats, int32 indices."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ipuopts.model.ops.structure import map_tensors, tensors_in

_WIDER = {torch.float16: torch.float32, torch.float64: torch.float32, torch.int32: torch.int64}
# Where a CPU has float16 kernels for these, they are many times slower than a cast and the float32 kernel.
_PRODUCTS = frozenset("mm addmm bmm baddbmm convolution convolution_backward".split())
# The first result of these has the type of the first input. The rest are statistics, which float16 may not hold.
_WITH_STATISTICS = frozenset(
    """native_layer_norm native_group_norm native_batch_norm _native_batch_norm_legit nll_loss_forward
    nll_loss2d_forward""".split()
)
_WITH_WEIGHTS = ("convolution", "mm", "mv")  # PopTorch casts the weights to the type of the first input
_RUNNING_STATISTICS = ("running_mean", "running_var")  # native_batch_norm writes them, and its schema does not say so


class IpuTypes(TorchDispatchMode):
    """Runs an op that torch refuses in wider types, and narrows its results. `has_acted` says whether any needed it."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.has_acted = False
        self._refused: set[tuple[Any, ...]] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = tensors_in((args, kwargs))
        dtypes = (*(tensor.dtype for tensor in tensors), kwargs.get("dtype"))
        is_slow = torch.float16 in dtypes and _name_of(func) in _PRODUCTS and not tensors[0].is_cuda
        if is_slow or (func, dtypes) in self._refused:
            self.has_acted = True
            return _in_wider_types(func, args, kwargs)
        try:
            result = func(*args, **kwargs)
        except (RuntimeError, IndexError) as error:
            if _WIDER.keys().isdisjoint(dtypes):
                raise
            try:
                result = _in_wider_types(func, args, kwargs)
            except RuntimeError as other:  # of the two, the one that is not about a missing kernel
                raise (other if "not implemented for" in str(error) else error) from None
            self._refused.add((func, dtypes))
            self.has_acted = True
        if isinstance(result, Tensor) and result.dtype == torch.float64 and func._schema.returns[0].alias_info is None:
            self.has_acted = True
            return result.float()
        return result


def _name_of(func: Any) -> str:
    return str(func.overloadpacket.__name__)


def _in_wider_types(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    def widened(value: Any) -> Any:
        if value is torch.float16:
            return torch.float32
        return map_tensors(value, lambda tensor: tensor.to(_WIDER.get(tensor.dtype, tensor.dtype)))

    wide_args, wide_kwargs = [widened(value) for value in args], {name: widened(one) for name, one in kwargs.items()}
    result = func(*wide_args, **wide_kwargs)
    schema = func._schema.arguments
    given, wide = (
        {**dict(zip((one.name for one in schema), a)), **k} for a, k in [(args, kwargs), (wide_args, wide_kwargs)]
    )
    written: dict[int, Tensor] = {}  # by the id of its wider twin
    for argument in schema:
        if argument.name in _RUNNING_STATISTICS or (argument.alias_info and argument.alias_info.is_write):
            for own, twin in zip(tensors_in(given.get(argument.name)), tensors_in(wide.get(argument.name))):
                written[id(twin)] = own if own is twin else own.resize_(twin.shape).copy_(twin)
    floats = [tensor.dtype for tensor in tensors_in(args) if tensor.is_floating_point()]
    if _name_of(func) in _WITH_STATISTICS:
        return (result[0].to(floats[0]), *result[1:])
    if given.get("dtype"):
        floats = [given["dtype"]]
    elif _name_of(func) in _WITH_WEIGHTS:
        floats = floats[:1]
    is_half = set(floats) == {torch.float16}

    def narrowed(tensor: Tensor) -> Tensor:
        if id(tensor) in written:
            return written[id(tensor)]
        return tensor.half() if is_half and tensor.dtype == torch.float32 else tensor

    return map_tensors(result, narrowed)
