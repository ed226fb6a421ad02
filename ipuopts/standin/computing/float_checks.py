"""The option `enableFloatingPointExceptions`: the first op that makes an infinity or a NaN stops the step."""

from __future__ import annotations

import math
from typing import Any, Sequence

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ipuopts.model.ops import Error
from ipuopts.model.ops.structure import tensors_in


class FloatChecks(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """An op that only passes such a value on, as a mask of minus infinity does, raises nothing on an IPU."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        if "empty" in name or func.is_view:
            return func(*args, **kwargs)
        given = _faults_in([*args, *kwargs.values()])
        result = func(*args, **kwargs)
        made = _faults_in(tensors_in(result)) - given
        if made and "NaN" not in given:
            raise Error(f"floating point exception: {name} has made {' and '.join(sorted(made))}")
        return result


def _faults_in(values: Sequence[Any]) -> set[str]:
    numbers = [value for value in values if isinstance(value, float)]
    tensors = [tensor for tensor in tensors_in(values) if tensor.is_floating_point()]
    tests = [("NaN", math.isnan, Tensor.isnan), ("an infinity", math.isinf, Tensor.isinf)]
    return {
        fault
        for fault, of_number, of_tensor in tests
        if any(map(of_number, numbers)) or any(of_tensor(tensor).any() for tensor in tensors)
    }
