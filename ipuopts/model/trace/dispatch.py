"""The lower half of the tracer: the ATen ops that torch's functions end in."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ipuopts.model.ops.errors import refusal
from ipuopts.model.ops.recording import active_recorder
from ipuopts.model.ops.structure import map_tensors, tensors_in
from ipuopts.model.trace.functions import FunctionTracer, value_read
from ipuopts.model.trace.recorder import Recorder
from ipuopts.model.trace.support import is_supported, meta_results

# Calls that turn a tensor into a size or an index. Others read values only to validate them, which PopTorch may skip.
_NEED_NUMBERS = frozenset(
    """__getitem__ __setitem__ arange empty expand full linspace narrow new_full new_ones new_zeros ones pad repeat
    reshape select split topk view zeros""".split()
)
_ARITHMETIC = ("add", "sub", "rsub", "mul", "div")
_TAKE_HOST_TENSORS = ("copy", "index", "index_put", "_index_put_impl")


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
        schema, name = func._schema, func.overloadpacket.__name__
        parameters = schema.arguments
        arguments = {**{parameter.name: value for parameter, value in zip(parameters, args)}, **kwargs}
        aliased = [parameter for parameter in parameters if parameter.alias_info and parameter.name in arguments]
        written = tensors_in([arguments[parameter.name] for parameter in aliased if parameter.alias_info.is_write])
        tensors = tensors_in(arguments)
        on_host = [tensor for tensor in tensors if not tensor.is_meta]
        target = torch.device(kwargs["device"]).type if kwargs.get("device") else None
        if len(on_host) == len(tensors) and target != "meta":
            for tensor in written:
                if id(tensor) not in self.overwritten:
                    self.overwritten[id(tensor)] = tensor, tensor.clone()
            return func(*args, **kwargs)

        if name == "_local_scalar_dense" and recorder.function in _NEED_NUMBERS:
            raise value_read(recorder.function)
        if (name == "_to_copy" and target == "cpu") or (name == "copy_" and not args[0].is_meta):
            message = "a tensor is moved from the IPU to the CPU inside forward"
            recorder.fault("move-to-cpu-in-forward", message, "return it, and move it after the call")
            if name == "copy_":
                return args[0]
            kwargs = {**kwargs, "device": torch.device("meta")}
        elif len(on_host) < len(tensors):
            self._check_host_tensors(recorder, name, on_host)
        if on_host and name != "_to_copy":
            args, kwargs = map_tensors((tuple(args), kwargs), lambda tensor: tensor.to("meta"))

        result = self._run(func, args, kwargs, recorder.function or name)
        results = [tensor for tensor in tensors_in(result) if tensor.is_meta]
        if not recorder.is_inside_op and (results or written):
            is_view = (aliased and not written) or name == "_unsafe_view"
            viewed = tensors[0] if is_view else None
            function = recorder.function or name
            recorder.record(name, function, arguments, results, viewed, written, is_supported(func, function))
        return result

    def _check_host_tensors(self, recorder: Recorder, name: str, on_host: list[torch.Tensor]) -> None:
        """Only the user's own count, since torch makes some itself as it decomposes a call."""
        if name.rstrip("_") in _TAKE_HOST_TENSORS:
            return
        for tensor in on_host:
            if id(tensor) in self._functions.host_tensors and (tensor.dim() or name.rstrip("_") in _ARITHMETIC):
                message = (
                    f"{recorder.function.strip('_')} is given tensors on the IPU together with "
                    f"a CPU tensor of shape {list(tensor.shape)}"
                )
                fix = "register it as a buffer, or move it with .to(x.device)"
                recorder.fault("cpu-tensor-in-graph", message, fix)

    @staticmethod
    def _run(func: Any, args: Sequence[Any], kwargs: dict[str, Any], function: str) -> Any:
        try:
            return meta_results(func, args, kwargs)
        except Exception as error:
            if not _has_dynamic_shape(func, args):
                raise
            what = "indexing by a mask" if function == "__getitem__" else function
            message = f"{what} gives a tensor whose shape depends on the data, and an IPU needs fixed shapes"
            raise refusal("dynamic-output-shape", message, "keep the shape, and mask with torch.where") from error


def _has_dynamic_shape(func: Any, args: Sequence[Any]) -> bool:
    if func is torch.ops.aten.index.Tensor:
        return any(index.dtype in (torch.bool, torch.uint8) for index in tensors_in(args[1]))
    return torch.Tag.dynamic_output_shape in func.tags
