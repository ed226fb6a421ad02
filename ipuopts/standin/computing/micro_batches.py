"""The forward and backward pass of one micro batch.

Two things need a watch on every call of torch, which is slow: a model that names the IPU as a device or a type that
torch refuses, and a final loss that the model does not return as it is. A rehearsal of the first micro batch shows
whether the model needs them. If not, it runs as in plain torch.
"""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Iterator, Mapping, Sequence

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ipuopts.model.ops.recording import active_computation, computing_for
from ipuopts.model.ops.structure import map_tensors, tensors_in
from ipuopts.sdk.graph import Trace
from ipuopts.standin.computing.dtypes import IpuTypes

_IDENTITY_LOSS = "identity_loss"
_IPU = torch.device("ipu:0")


class MicroBatches:
    """Runs the micro batches of one compiled model. PopTorch's ops know it as the active computation."""

    def __init__(self, trace: Trace, device: torch.device, trains: bool) -> None:
        self.device, self.trains = device, trains
        self.is_rehearsal = True
        self._loss_function: str | None = None
        if trains:
            final = trace.losses[-1]  # all the others lead to it
            self._loss_function = _IDENTITY_LOSS if final.name.endswith(_IDENTITY_LOSS) else final.function
        self._has_branches = bool(trace.named("poptorch.start_if_block"))  # a rehearsal takes only one of them
        self._functions: _IpuFunctions | None = _IpuFunctions(self)
        self._types: IpuTypes | None = IpuTypes()
        self._losses: list[Tensor] = []  # each result of the loss function in this micro batch
        self._final_loss = -1  # its position among those
        self._loss_output: int | None = None  # or among the outputs, where that spares the watch
        self._dependents: dict[int, tuple[int, Tensor]] = {}  # by id: the last loss that a tensor comes from
        self._handed_out: list[Tensor] = []

    def run(self, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], loss_scaling: float) -> list[Tensor]:
        """Return the model's outputs, and in training add to the gradients of its weights."""
        try:
            with self._types or contextlib.nullcontext():
                with self._as_on_an_ipu():
                    outputs = tensors_in(model(*args, **kwargs))
                if self._loss_function is not None:
                    if self.is_rehearsal:
                        self._find_final_loss(outputs)
                    at = self._loss_output
                    loss = self._losses[self._final_loss] if at is None else outputs[at]
                    if loss.requires_grad:
                        loss.backward(torch.full_like(loss, min(loss_scaling, torch.finfo(loss.dtype).max)))
        finally:
            self._losses, self._dependents, self._handed_out = [], {}, []
        if self.is_rehearsal:
            self._end_rehearsal()
        return [output.detach() for output in outputs]

    @contextlib.contextmanager
    def _as_on_an_ipu(self) -> Iterator[None]:
        default_device = contextlib.nullcontext() if self.device.type == "cpu" else self.device
        with computing_for(self), default_device, self._functions or contextlib.nullcontext():
            yield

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
            attribute = getattr(func.__self__, "__name__", "")
            if attribute in ("device", "is_ipu") and _is_the_models(sys._getframe(1).f_globals.get("__name__", "")):
                self.has_acted = True
                return _IPU if attribute == "device" else True
        elif name in ("to", "_parse_to"):
            args = [self._real_device(argument) for argument in args]
        elif name == "ipu":
            func, args, kwargs = Tensor.to, (args[0], self._real_device(_IPU)), {}
        elif name == "one_hot" and args and args[0].dtype != torch.int64:  # it tests the type before any op runs
            args, self.has_acted = (args[0].long(), *args[1:]), True
        elif name == "batch_norm" and not self._micro_batches.trains and _uses_batch_statistics(args, kwargs):
            # PopART updates the running statistics as a part of the backward pass (ir.cpp:3041).
            args, self.has_acted = (args[0], *map_tensors(args[1:], Tensor.clone)), True
        elif name == "multi_head_attention_forward":  # unwatched, it may take a fused path that zeroes the padding
            self.has_acted = True
        if "device" in kwargs:
            kwargs = {**kwargs, "device": self._real_device(kwargs["device"])}
        result = func(*args, **kwargs)
        self._micro_batches.note_call((args, kwargs), args[0] if name == "__setitem__" else result)
        if name == "cross_entropy" and args[1].is_floating_point():  # with probabilities, PopTorch sees no loss
            return result
        return self._micro_batches.note_loss(name, result)

    def _real_device(self, device: object) -> object:
        if isinstance(device, (str, torch.device)) and str(device).partition(":")[0] == _IPU.type:
            self.has_acted = True
            return self._micro_batches.device
        return device


def _uses_batch_statistics(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    return bool(args[5] if len(args) > 5 else kwargs.get("training"))


def _is_the_models(module: str) -> bool:
    """Torch's own code must see the device as it is."""
    return module.partition(".")[0] not in ("torch", "ipuopts")
