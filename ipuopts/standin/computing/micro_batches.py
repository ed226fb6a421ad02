"""The forward and backward pass of one micro batch.

Two things need a watch on every call of torch, which is slow: a model that names the IPU as a device or a type that
torch refuses, and a final loss that the model does not return as it is. A rehearsal of the first micro batch shows
whether the model needs them. If not, it runs as in plain torch.
"""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from ipuopts.model.ops.recording import active_computation, computing_for
from ipuopts.model.ops.structure import map_tensors, tensors_in
from ipuopts.sdk.graph import Trace
from ipuopts.standin.computing.dtypes import IpuTypes
from ipuopts.standin.computing.float_checks import FloatChecks
from ipuopts.trace.functions import IPU, is_factory, is_framework

_IDENTITY_LOSS = "identity_loss"
_UNWATCHED = contextlib.nullcontext()


class MicroBatches:
    """Runs the micro batches of one compiled model. PopTorch's ops know it as the active computation."""

    def __init__(self, trace: Trace, device: torch.device, trains: bool, popart: Mapping[str, Any]) -> None:
        self.device, self.trains = device, trains
        self.strides_groups = bool(popart.get("groupNormStridedChannelGrouping"))
        self.is_rehearsal = True
        self._loss_function: str | None = None
        if trains:
            final = trace.losses[-1]  # all the others lead to it
            self._loss_function = _IDENTITY_LOSS if final.name.endswith(_IDENTITY_LOSS) else final.function
        self._has_branches = bool(trace.named("poptorch.start_if_block"))  # a rehearsal takes only one of them
        self._functions: _IpuFunctions | None = _IpuFunctions(self)
        self._types: IpuTypes | None = IpuTypes()
        checks_floats = popart.get("enableFloatingPointChecks")
        self._float_checks = FloatChecks() if checks_floats else None  # type: ignore[no-untyped-call]
        self._losses: list[Tensor] = []  # each result of the loss function in this micro batch
        self._final_loss = -1  # its position among those
        self._loss_output: int | None = None  # or among the outputs, where that spares the watch
        self._dependents: dict[int, tuple[int, Tensor]] = {}  # by id: the last loss that a tensor comes from
        self._handed_out: list[Tensor] = []

    def run(self, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], loss_scaling: float) -> list[Tensor]:
        """Return the model's outputs, and in training add to the gradients of its weights."""
        try:
            with self._types or _UNWATCHED, self._float_checks or _UNWATCHED:
                with computing_for(self), self._functions or _UNWATCHED:
                    outputs = tensors_in(model(*args, **kwargs))
                if self._loss_function is not None:
                    if self.is_rehearsal:
                        self._find_final_loss(outputs)
                    at = self._loss_output
                    loss = self._losses[self._final_loss] if at is None else outputs[at]
                    if loss.requires_grad:
                        scale = min(loss_scaling, torch.finfo(loss.dtype).max)  # an IPU saturates
                        torch.autograd.backward(loss, torch.full_like(loss, scale))
        finally:
            self._losses, self._dependents, self._handed_out = [], {}, []
        if self.is_rehearsal:
            self._end_rehearsal()
        return [output.detach() for output in outputs]

    def note_loss(self, function: str, loss: Tensor) -> Tensor:
        """Return a copy for the model, since nothing that it goes on to do to a loss reaches the backward pass."""
        if function != self._loss_function:
            return loss
        handed_out = loss.clone()
        if self.is_rehearsal:
            self._dependents[id(handed_out)] = len(self._losses), handed_out
            self._handed_out.append(handed_out)
        self._losses.append(loss)
        return handed_out

    def note_call(self, inputs: Any, results: Any) -> None:
        """Follow the losses through a call of torch."""
        if self._dependents and (last := self._last_loss_in(inputs)) is not None:
            self._dependents.update({id(tensor): (last, tensor) for tensor in tensors_in(results)})

    def _last_loss_in(self, value: Any) -> int | None:
        known = (self._dependents.get(id(tensor)) for tensor in tensors_in(value))
        return max((position for position, _ in filter(None, known)), default=None)

    def _find_final_loss(self, outputs: list[Tensor]) -> None:
        """PopTorch drops a loss that no output comes from."""
        if not self._losses:
            raise RuntimeError(f"forward called {self._loss_function} when it was traced, and does not when computed")
        last = self._last_loss_in(outputs)
        self._final_loss = len(self._losses) - 1 if last is None else last
        final = self._handed_out[self._final_loss]
        if self._loss_function != _IDENTITY_LOSS and final._version == 0:
            self._loss_output = next((position for position, output in enumerate(outputs) if output is final), None)

    def _end_rehearsal(self) -> None:
        assert self._functions is not None and self._types is not None
        self.is_rehearsal = False
        has_hidden_loss = self._loss_function not in (None, _IDENTITY_LOSS) and self._loss_output is None
        if not (self._functions.has_acted or has_hidden_loss or self._has_branches):
            self._functions = None
        if not (self._types.has_acted or self._has_branches):
            self._types = None


class _IpuFunctions(TorchFunctionMode):
    """Has the device look like an IPU, as it did in the trace, and tells of the losses."""

    def __init__(self, micro_batches: MicroBatches) -> None:
        super().__init__()
        self._micro_batches = micro_batches
        self.has_acted = False

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if active_computation() is None:
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name == "__get__":
            value = func(*args)
            self._micro_batches.note_call(args, value)
            is_on_host = args[0].device.type != self._micro_batches.device.type
            if is_on_host or is_framework(sys._getframe(1).f_globals.get("__name__", "")):
                return value
            return self._attribute(getattr(func.__self__, "__name__", ""), value)
        if name == "ipu":
            func, name, args, kwargs = Tensor.to, "to", (args[0], IPU), {}
        args, kwargs = self._with_devices(name, args, kwargs)
        args = self._with_rules_of_popart(name, args, kwargs)
        if func is F.group_norm and self._micro_batches.strides_groups:
            func, self.has_acted = _strided_group_norm, True
        result = func(*args, **kwargs)
        self._micro_batches.note_call((args, kwargs), args[0] if name == "__setitem__" else result)
        if name == "cross_entropy" and args[1].is_floating_point():  # with probabilities, PopTorch sees no loss
            return result
        return self._micro_batches.note_loss(name, result)

    def _attribute(self, name: str, value: object) -> object:
        """A model that branches on one of these must take the branch that it took in the trace."""
        on_an_ipu = {"device": IPU, "is_ipu": True, "is_cuda": False}.get(name, value)
        if value is torch.int64:
            on_an_ipu = torch.int32
        self.has_acted |= on_an_ipu is not value
        return on_an_ipu

    def _with_devices(self, name: str, args: Sequence[Any], kwargs: Any) -> tuple[Sequence[Any], Any]:
        if "device" in kwargs:
            return args, {**kwargs, "device": self._real_device(kwargs["device"])}
        if name in ("to", "_parse_to"):
            return [self._real_device(argument) for argument in args], kwargs
        if self._micro_batches.device.type != "cpu" and is_factory(name, bool(tensors_in(args))):
            return args, {**kwargs, "device": self._real_device(IPU)}
        return args, kwargs

    def _real_device(self, device: object) -> object:
        if isinstance(device, (str, torch.device)) and str(device).partition(":")[0] == IPU.type:
            self.has_acted = True
            return self._micro_batches.device
        return device

    def _with_rules_of_popart(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        if name == "one_hot" and args and args[0].dtype != torch.int64:  # torch tests the type before any op runs
            args = (args[0].long(), *args[1:])
        elif name == "batch_norm" and not self._micro_batches.trains and _uses_batch_statistics(args, kwargs):
            # PopART updates the running statistics as a part of the backward pass (ir.cpp:3041).
            args = (args[0], *map_tensors(args[1:], Tensor.clone))
        elif name != "multi_head_attention_forward":  # unwatched, that may take a fused path which zeroes the padding
            return args
        self.has_acted = True
        return args


def _strided_group_norm(
    x: Tensor, groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """PopART's faster group norm puts channel `c` in the group `c % groups`."""
    order = torch.arange(x.shape[1], device=x.device).view(-1, groups).t().flatten()
    weight, bias = (None if one is None else one[order] for one in (weight, bias))
    return F.group_norm(x[:, order], groups, weight, bias, eps)[:, order.argsort()]


def _uses_batch_statistics(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    return bool(args[5] if len(args) > 5 else kwargs.get("training"))
