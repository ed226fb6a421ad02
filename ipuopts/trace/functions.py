"""The upper half of the tracer: the torch functions that the model calls.

Here the meta device is made to look like an IPU, and the ops that PopTorch takes whole are recorded before torch
decomposes them. All else goes on to `dispatch`.
"""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Iterator, Sequence

import torch
from torch.overrides import TorchFunctionMode

from ipuopts.model.ops.errors import refusal
from ipuopts.model.ops.recording import active_recorder
from ipuopts.model.ops.structure import map_tensors, tensors_in
from ipuopts.trace import host
from ipuopts.trace.mixing import type_for_call
from ipuopts.trace.recorder import Recorder
from ipuopts.trace.shapes import as_whole_op, with_fixed_shape

# PopTorch puts the results of these on the IPU unless they name a device (python/_poplar_executor.py).
_FACTORIES = frozenset(
    """arange empty full full_like linspace logspace ones rand randint randn randperm range tensor zeros zeros_like
    """.split()
)
_MEMORY_READS = ("data_ptr", "share_memory_", "storage", "untyped_storage")
_TAKE_NUMBERS = ("_pack_padded_sequence", "tensor_split")  # second, in a tensor that must be on the CPU
_VIEWING_ATTRIBUTES = ("data", "H", "T", "mH", "mT")
IPU = torch.device("ipu:0")


class FunctionTracer(TorchFunctionMode):
    """`host_tensors` holds, by id(), each CPU tensor that the running call was given or has made from one.

    `gives_alias` says whether torch 2.0.1 ends the running call in the op `alias`.
    """

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder
        self.host_tensors: dict[int, torch.Tensor] = {}
        self.gives_alias = False

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        recorder = self._recorder
        if active_recorder() is not recorder or recorder.is_inside_op:
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        asked_by = sys._getframe(1).f_globals.get("__name__", "")
        if name == "__get__":
            return self._attribute(func, args[0], asked_by)
        name = getattr(func, "overloadpacket", func).__name__ if name else name  # of torch.ops.aten.add.Tensor
        if name == "vdot" and is_framework(asked_by):  # where the SDK's torch has dot
            func, name = torch.dot, "dot"
        if name in ("ipu", "cuda"):
            func, args, kwargs = torch.Tensor.to, (args[0], name), {}
        tensors = tensors_in([args, kwargs])
        args, kwargs = self._with_devices("to" if func is torch.Tensor.to else name, args, kwargs, bool(tensors))
        with self.running(name, [tensor for tensor in tensors if not tensor.is_meta]):
            if any(tensor.is_meta for tensor in tensors):
                result = self._run_on_ipu(name, func, args, kwargs)
            else:
                result = func(*args, **kwargs)
            if type(result) is torch.Tensor and result.is_meta and not recorder.knows(result):
                result = self._as_constant(result)
            return result

    @contextlib.contextmanager
    def running(self, function: str, host_tensors: list[torch.Tensor]) -> Iterator[None]:
        """Tell the lower half which call its ops are part of."""
        self._recorder.function = function
        self.host_tensors = {id(tensor): tensor for tensor in host_tensors}
        try:
            yield
        finally:
            self._recorder.function = ""
            self.host_tensors, self.gives_alias = {}, False

    def _run_on_ipu(self, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        recorder = self._recorder
        if name in ("__repr__", "__format__"):
            return _text(recorder, name, args)
        if name in ("allclose", "numpy", "tolist", "__array__") or _is_tensor_of_list(name, args):
            return _from_guessed_values(recorder, name, func, args, kwargs)
        _note_impossible_call(recorder, name, args, kwargs)
        if name in _TAKE_NUMBERS and any(tensor.is_meta for tensor in tensors_in(args[1:2])):
            args = (args[0], _guessed(recorder, name, args[1]).long(), *args[2:])
        self.gives_alias = name == "alias" or (name == "__getitem__" and _selects_all(*args))
        kwargs = with_fixed_shape(recorder, name, args, kwargs)
        if dtype := type_for_call(recorder, name, args, kwargs):
            args, kwargs = self._disguised((tuple(args), kwargs), dtype)
        if whole := as_whole_op(recorder, name, func, args, kwargs):
            for tensor in self.host_tensors.values():
                host.note_host_tensor(recorder, tensor)
            return recorder.run_whole(name, *whole)
        try:
            return func(*args, **kwargs)
        except RuntimeError:
            # PopTorch casts where half and float meet. A newer torch may refuse that before any op runs.
            floats = [tensor.dtype for tensor in tensors_in([args, kwargs]) if tensor.is_floating_point()]
            if len(set(floats)) < 2 and not (floats and name.startswith("conv")):
                raise
            args, kwargs = self._disguised((tuple(args), kwargs), floats[0])
            return func(*args, **kwargs)

    def _disguised(self, arguments: Any, dtype: torch.dtype) -> Any:
        first = tensors_in(arguments)[0]

        def cast(tensor: torch.Tensor) -> torch.Tensor:
            is_operand = tensor.is_meta and (tensor.is_floating_point() or tensor is first)
            return self._recorder.disguised(tensor, dtype) if is_operand else tensor

        return map_tensors(arguments, cast)

    def _as_constant(self, tensor: torch.Tensor) -> torch.Tensor:
        """`torch.tensor` and its like make a meta tensor without any op."""
        narrow = self._recorder.disguised(tensor, self._recorder.ipu_type(tensor.dtype))
        self._recorder.record("lift_fresh", {}, [narrow])
        return narrow

    def _attribute(self, getter: Any, tensor: torch.Tensor, asked_by: str) -> Any:
        """Models branch on `x.device.type == "ipu"`. Torch's own code must see the device as it is."""
        attribute = getattr(getter.__self__, "__name__", "")
        if attribute in ("device", "is_ipu", "is_meta") and tensor.is_meta and not is_framework(asked_by):
            return {"device": IPU, "is_ipu": True, "is_meta": False}[attribute]
        if attribute not in _VIEWING_ATTRIBUTES:
            return getter(tensor)
        with self.running(attribute, []):
            return getter(tensor)

    def _with_devices(self, name: str, args: Sequence[Any], kwargs: Any, has_tensors: bool) -> tuple[Any, Any]:
        if "device" in kwargs:
            return args, {**kwargs, "device": self._device_for(kwargs["device"])}
        if is_factory(name, has_tensors):
            return args, {**kwargs, "device": "meta"}
        if name in ("to", "_parse_to"):
            return [self._device_for(argument) for argument in args], kwargs
        return args, kwargs

    def _device_for(self, device: object) -> object:
        kind = str(device).partition(":")[0] if isinstance(device, (str, torch.device)) else None
        if kind == "cuda":
            host.note_cuda(self._recorder)
        return "meta" if kind in ("ipu", "cuda") else device


def is_factory(function: str, has_tensors: bool) -> bool:
    """Say whether PopTorch puts the result of a call that names no device on the IPU."""
    return function in _FACTORIES or (function == "normal" and not has_tensors)


def is_framework(module: str) -> bool:
    """Say whether a module's code must see tensors as they are, and not as those of an IPU."""
    return module.partition(".")[0] in ("torch", "ipuopts")


def _note_impossible_call(recorder: Recorder, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """These fail on an IPU tensor, and leave no op that would show it."""
    if name in _MEMORY_READS:
        message = f"{name}() asks for a tensor's memory, and the host cannot see that of an IPU"
        raise refusal("value-read-on-host", message, "compare tensors with `is`, and copy them with clone()")
    if name == "type" and isinstance(args[-1], str) and args[-1].startswith("torch.meta."):
        message = "type() is given the name of an IPU tensor's type, which torch does not know"
        raise refusal("device-not-ipu", message, "use type_as")
    if name == "argsort" and "stable" in kwargs:
        recorder.fault("op-unsupported", "the SDK's torch cannot run argsort with `stable`", "use sort")


def _is_tensor_of_list(name: str, args: Sequence[Any]) -> bool:
    return name in ("tensor", "as_tensor") and bool(args) and isinstance(args[0], (list, tuple))


def _text(recorder: Recorder, name: str, args: Sequence[Any]) -> str:
    host.note_printing(recorder)
    if name == "__format__" and args[1] and not args[0].dim():
        return format(0, args[1])
    return f"tensor(..., size={tuple(args[0].shape)})"


def _from_guessed_values(recorder: Recorder, name: str, func: Any, args: Sequence[Any], kwargs: Any) -> Any:
    """The meta device lets some of these calls by, and refuses others before any op runs."""
    args = map_tensors(tuple(args), lambda tensor: _guessed(recorder, name, tensor))
    return True if name == "allclose" else func(*args, **kwargs)


def _guessed(recorder: Recorder, name: str, tensor: torch.Tensor) -> torch.Tensor:
    return torch.tensor(host.guessed_value(recorder, name, tensor), dtype=tensor.dtype).expand(tensor.shape)


def _selects_all(tensor: torch.Tensor, index: object) -> bool:
    """Say whether torch 2.0.1 skips every part of an index. It skips a slice that names the exact length as its end."""
    if not isinstance(index, tuple):
        return index is Ellipsis
    if not all(part is Ellipsis or isinstance(part, slice) for part in index):
        return False
    split = next((position for position, part in enumerate(index) if part is Ellipsis), len(index))
    parts = [*zip(index[:split], tensor.shape), *zip(reversed(index[split + 1 :]), reversed(tensor.shape))]
    return all(_is(part.start, None, 0) and _is(part.step, None, 1) and _is(part.stop, size) for part, size in parts)


def _is(bound: object, *choices: int | None) -> bool:
    return not isinstance(bound, torch.Tensor) and bound in choices
