"""The lower half of the tracer: the ATen ops that torch's functions end in."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ipuopts.model.ops.errors import refusal
from ipuopts.model.ops.recording import active_recorder, type_on_ipu
from ipuopts.model.ops.structure import map_tensors, tensors_in
from ipuopts.sdk.aten import LIKE_ANOTHER
from ipuopts.trace.functions import FunctionTracer, note_host_tensor, value_read
from ipuopts.trace.recorder import Recorder
from ipuopts.trace.support import is_supported, meta_results, name_of

# Calls that turn a tensor into a size or an index. Others read values only to validate them, which PopTorch may skip.
_NEED_NUMBERS = frozenset(
    """__getitem__ __setitem__ arange empty expand full linspace narrow new_full new_ones new_zeros ones pad repeat
    reshape select split topk view zeros""".split()
)
# These hand PopTorch even a CPU tensor of no dimensions. Others may turn it into a number first.
_KEEP_SCALARS = frozenset("add sub rsub mul div pow where masked_fill maximum minimum eq ne lt le gt ge".split())
_READ_HOST_TENSORS = ("_to_copy", "_pack_padded_sequence")
_DYNAMIC_SHAPES = frozenset(
    "_unique _unique2 masked_select nonzero repeat_interleave unique_consecutive unique_dim".split()
)


class DispatchTracer(TorchDispatchMode):
    """`overwritten` holds each CPU tensor that an op changed, with its contents from before."""

    def __init__(self, functions: FunctionTracer) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._functions = functions
        self.overwritten: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, for seconds, only to turn it off

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        recorder = active_recorder()
        if recorder is None:
            return func(*args, **kwargs)
        name, parameters = name_of(func), func._schema.arguments
        arguments = {**{parameter.name: value for parameter, value in zip(parameters, args)}, **kwargs}
        aliased = [parameter for parameter in parameters if parameter.alias_info and parameter.name in arguments]
        written = tensors_in([arguments[parameter.name] for parameter in aliased if parameter.alias_info.is_write])
        tensors = tensors_in(arguments)
        on_host = [tensor for tensor in tensors if not tensor.is_meta]
        target = torch.device(kwargs["device"]).type if kwargs.get("device") else None
        if len(on_host) == len(tensors) and target != "meta":
            return self._run_on_host(func, args, kwargs, on_host, written)

        if not recorder.function and name in ("index", "_local_scalar_dense"):
            return self._as_indexing(func, types, args, kwargs, on_host)
        if name == "_local_scalar_dense" and recorder.function in _NEED_NUMBERS:
            raise value_read(recorder.function)
        if name == "equal":
            return False  # whatever the values, as PopTorch's shape function does
        if (name == "_to_copy" and target == "cpu") or (name == "copy_" and not args[0].is_meta):
            message = "a tensor is moved from the IPU to the CPU inside forward"
            recorder.fault("move-to-cpu-in-forward", message, "return it, and move it after the call")
            if name == "copy_":
                return args[0]
            kwargs = {**kwargs, "device": torch.device("meta")}
        elif on_host and name not in _READ_HOST_TENSORS:
            self._check_host_tensors(recorder, name, on_host)
            args, kwargs = map_tensors((tuple(args), kwargs), lambda tensor: tensor.to("meta"))

        function = recorder.function or name
        result = _run_on_meta(func, args, kwargs, function)
        results = [tensor for tensor in tensors_in(result) if tensor.is_meta]
        if not recorder.is_inside_op and (results or written):
            if name == "_to_copy" and _only_narrows(tensors[0], results[0]):
                name = "alias"
            is_view = (aliased and not written) or name in ("_unsafe_view", "alias")
            viewed = tensors[0] if is_view else None
            if name in LIKE_ANOTHER:
                del arguments["self"]
            is_random = torch.Tag.nondeterministic_seeded in func.tags
            recorder.record(
                name, function, arguments, results, viewed, written, is_supported(func, function), is_random
            )
        return result

    def _as_indexing(self, func: Any, types: Any, args: Sequence[Any], kwargs: Any, on_host: list[torch.Tensor]) -> Any:
        """Torch 2.0 does not show `x[tensor]` to the upper half."""
        with self._functions.running("__getitem__", on_host):
            return self.__torch_dispatch__(func, types, args, kwargs)

    def _run_on_host(
        self, func: Any, args: Sequence[Any], kwargs: Any, read: list[torch.Tensor], written: list[torch.Tensor]
    ) -> Any:
        for tensor in written:
            if id(tensor) not in self.overwritten:
                self.overwritten[id(tensor)] = tensor, tensor.clone()
        result = func(*args, **kwargs)
        users = self._functions.host_tensors
        if any(id(tensor) in users for tensor in read):  # as `linear` transposes its weight
            users.update({id(tensor): tensor for tensor in tensors_in(result)})
        return result

    def _check_host_tensors(self, recorder: Recorder, name: str, on_host: list[torch.Tensor]) -> None:
        """Only the user's own count, since torch makes some itself as it decomposes a call."""
        if name == "copy_" or name in LIKE_ANOTHER or recorder.is_inside_op:
            return
        users = self._functions.host_tensors
        if any(id(tensor) in users and (tensor.dim() or name.rstrip("_") in _KEEP_SCALARS) for tensor in on_host):
            given = list(users.values())
            note_host_tensor(recorder, next((tensor for tensor in given if tensor.dim()), given[0]))


def _only_narrows(source: torch.Tensor, result: torch.Tensor) -> bool:
    """On an IPU, `x.argmax().int()` returns the tensor itself, which never had 64 bits."""
    return source.is_meta and source.dtype != result.dtype == type_on_ipu(source.dtype)


def _run_on_meta(func: Any, args: Sequence[Any], kwargs: dict[str, Any], function: str) -> Any:
    try:
        return meta_results(func, args, kwargs)
    except Exception as error:
        if _has_dynamic_shape(func, args):
            what = "indexing by a mask" if function == "__getitem__" else function
            message = f"{what} gives a tensor whose shape depends on the data, and an IPU needs fixed shapes"
            raise refusal("dynamic-output-shape", message, "keep the shape, and mask with torch.where") from error
        if isinstance(error, NotImplementedError) or name_of(func) == "_local_scalar_dense":
            message = f"torch {torch.__version__} cannot run {function.strip('_')} without data ({func.name()})"
            raise NotImplementedError(message) from error
        raise


def _has_dynamic_shape(func: Any, args: Sequence[Any]) -> bool:
    if func is torch.ops.aten.index.Tensor:
        return any(index.dtype in (torch.bool, torch.uint8) for index in tensors_in(args[1]))
    return name_of(func) in _DYNAMIC_SHAPES
