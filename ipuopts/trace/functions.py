"""The upper half of the tracer: the torch functions that the model calls.

Here the meta device is made to look like an IPU, and the ops that PopTorch takes whole are recorded before torch
decomposes them. All else goes on to `dispatch`.
"""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Callable, Iterator, Sequence

import torch
from torch.overrides import TorchFunctionMode

from ipuopts.model.ops.errors import refusal
from ipuopts.model.ops.recording import active_recorder
from ipuopts.model.ops.structure import tensors_in
from ipuopts.sdk.aten import WHOLE_LOSSES
from ipuopts.trace.recorder import Recorder
from ipuopts.trace.shapes import WHOLE_OPS, named_arguments, refuse_hidden_dynamic_shape
from ipuopts.trace.support import with_one_float_type

# PopTorch puts the results of these on the IPU unless they name a device (python/_poplar_executor.py).
_FACTORIES = frozenset(
    """arange empty full full_like linspace logspace ones rand randint randn randperm range tensor zeros zeros_like
    """.split()
)
_HOST_READS = frozenset(
    """allclose item tolist numpy is_nonzero __array__ __bool__ __complex__ __contains__ __float__ __index__ __int__
    """.split()
)
_IPU = torch.device("ipu:0")


class FunctionTracer(TorchFunctionMode):
    """`host_tensors` holds, by id(), each CPU tensor that the running call was given or has made from one."""

    def __init__(self) -> None:
        super().__init__()
        self.host_tensors: dict[int, torch.Tensor] = {}

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        recorder = active_recorder()
        if recorder is None or recorder.is_inside_op:
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name == "__get__":
            return _attribute(func, args[0], asked_by=sys._getframe(1).f_globals.get("__name__", ""))
        tensors = tensors_in([args, kwargs])
        is_on_device = any(tensor.is_meta for tensor in tensors)
        if is_on_device and _reads_values(name, args):
            raise value_read(name)
        if is_on_device:
            refuse_hidden_dynamic_shape(name, args, kwargs)
        if is_on_device and name.startswith("conv"):
            args, kwargs = with_one_float_type(args, kwargs)
        if name == "ipu":
            func, args, kwargs = torch.Tensor.to, (args[0], "meta"), {}
        args, kwargs = _with_devices(name, args, kwargs, has_tensors=bool(tensors))
        with self.running(name, [tensor for tensor in tensors if not tensor.is_meta]):
            if is_on_device and (name in WHOLE_OPS or name in WHOLE_LOSSES):
                arguments = named_arguments(name, args, kwargs)
                if arguments is not None:
                    for tensor in self.host_tensors.values():
                        note_host_tensor(recorder, tensor)
                    return recorder.run_whole(name, _whole(name, func, args, kwargs, arguments), arguments)
            return func(*args, **kwargs)

    @contextlib.contextmanager
    def running(self, function: str, host_tensors: list[torch.Tensor]) -> Iterator[None]:
        """Tell the lower half which call its ops are part of."""
        recorder = active_recorder()
        assert recorder is not None
        recorder.function = function
        self.host_tensors = {id(tensor): tensor for tensor in host_tensors}
        try:
            yield
        finally:
            recorder.function = ""
            self.host_tensors = {}


def value_read(function: str) -> Exception:
    """Return the refusal of a call that needs the value of a tensor on the IPU."""
    reader = {
        "__bool__": "a Python condition",
        "__format__": "formatting a number",
        "__index__": "a Python count or index",
        "tensor": "torch.tensor of a list, unlike torch.stack,",
        "__getitem__": "a slice or an index",
        "__setitem__": "a slice or an index",
    }.get(function, f"{function.strip('_')}()")
    message = f"{reader} needs the value of a tensor that is on the IPU, and the graph is built before there is one"
    return refusal("value-read-on-host", message, "keep it a tensor, as with torch.where, or return it from forward")


def note_host_tensor(recorder: Recorder, tensor: torch.Tensor) -> None:
    """Note that the running call mixes a CPU tensor with tensors on the IPU."""
    function = "indexing" if recorder.function in ("__getitem__", "__setitem__") else recorder.function.strip("_")
    message = f"{function} is given tensors on the IPU together with a CPU tensor of shape {list(tensor.shape)}"
    if isinstance(tensor, torch.nn.Parameter):
        fix = "make its layer an attribute of the model; a list of layers must be an nn.ModuleList"
    else:
        fix = "register it as a buffer, or move it with .to(x.device)"
    recorder.fault("cpu-tensor-in-graph", message, fix)


def _reads_values(name: str, args: Sequence[Any]) -> bool:
    """The meta device lets the first two cases by, each in its own way."""
    if name == "__format__":
        return args[0].dim() == 0 and type(args[0]) is torch.Tensor
    if name in ("tensor", "as_tensor") and args:
        return isinstance(args[0], (list, tuple))
    return name in _HOST_READS


def _whole(name: str, func: Any, args: Sequence[Any], kwargs: Any, arguments: dict[str, Any]) -> Callable[[], Any]:
    if name in WHOLE_OPS:
        return lambda: WHOLE_OPS[name].results(**arguments)
    return lambda: func(*args, **kwargs)


def _attribute(getter: Any, tensor: torch.Tensor, asked_by: str) -> Any:
    """Models branch on `x.device.type == "ipu"`. Torch's own code must see the device as it is."""
    attribute = getattr(getter.__self__, "__name__", "")
    if attribute in ("device", "is_ipu") and tensor.is_meta and asked_by.partition(".")[0] != "torch":
        return _IPU if attribute == "device" else True
    return getter(tensor)


def _with_devices(name: str, args: Sequence[Any], kwargs: Any, has_tensors: bool) -> tuple[Sequence[Any], Any]:
    if "device" in kwargs:
        return args, {**kwargs, "device": _meta_for_ipu(kwargs["device"])}
    if name in _FACTORIES or (name == "normal" and not has_tensors):
        return args, {**kwargs, "device": "meta"}
    if name in ("to", "_parse_to"):
        return [_meta_for_ipu(argument) for argument in args], kwargs
    return args, kwargs


def _meta_for_ipu(device: object) -> object:
    is_ipu = isinstance(device, (str, torch.device)) and str(device).partition(":")[0] == "ipu"
    return "meta" if is_ipu else device
