"""Have torch behave for a while as it does while PopTorch traces, on torch 2.0.1."""

from __future__ import annotations

import contextlib
import functools
import sys
from typing import Any, Iterator

import torch
from torch import nn
from torch.utils._python_dispatch import _disable_current_modes

from ipuopts.model.ops.recording import recording_to
from ipuopts.trace.dispatch import DispatchTracer
from ipuopts.trace.functions import FunctionTracer
from ipuopts.trace.real_poptorch import redirected, replaced
from ipuopts.trace.recorder import Recorder


@contextlib.contextmanager
def as_on_an_ipu(recorder: Recorder) -> Iterator[None]:
    """Record the ops inside. Torch's random state, and CPU tensors that are changed in place, are restored."""
    functions = FunctionTracer(recorder)
    dispatch = DispatchTracer(recorder, functions)
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.callback(_undo_writes, dispatch)
        for owner, name, value in _replacements(recorder):
            stack.enter_context(replaced(owner, name, value))
        for context in (redirected(recorder), recording_to(recorder), functions, dispatch):
            stack.enter_context(context)
        yield


def _replacements(recorder: Recorder) -> Iterator[tuple[object, str, object]]:
    # A distribution reads its arguments to validate them, so PopTorch turns that off.
    yield torch.distributions.Distribution, "_validate_args", False
    yield torch.autocast, "__init__", _autocast(recorder)
    yield from _subclass_makers(recorder)
    if hasattr(getattr(torch, "compiler", None), "is_compiling"):
        yield torch.compiler, "is_compiling", _is_compiling
    if hasattr(nn.modules.transformer, "_detect_is_causal_mask"):
        # Newer torch reads a transformer's mask to choose a kernel. The SDK's torch does not.
        yield nn.modules.transformer, "_detect_is_causal_mask", _is_said_to_be_causal


def _autocast(recorder: Recorder) -> Any:
    torchs = torch.autocast.__init__

    def initialize(self: torch.autocast, device_type: str, *args: Any, **kwargs: Any) -> None:
        if device_type != "ipu":
            return torchs(self, device_type, *args, **kwargs)
        message = "torch.autocast is given the device type 'ipu', and the SDK's torch takes only 'cpu' and 'cuda'"
        recorder.fault("device-not-ipu", message, "pass 'cpu', which has no effect on an IPU")
        return torchs(self, "cpu", enabled=False)

    return initialize


def _subclass_makers(recorder: Recorder) -> Iterator[tuple[object, str, object]]:
    """Torch cannot give a subclass to a tensor that the tracer has already seen as a plain one."""
    as_subclass = torch.Tensor.as_subclass

    def unseen(new: Any, *args: Any, **kwargs: Any) -> Any:
        with _disable_current_modes():
            return new(*args, **kwargs)

    def unseen_as_subclass(tensor: torch.Tensor, kind: type[torch.Tensor]) -> torch.Tensor:
        with torch._C.DisableTorchFunction():
            with _disable_current_modes():
                result = as_subclass(tensor, kind)
            if tensor.is_meta and not recorder.is_inside_op:
                recorder.record("alias", {"self": tensor}, [result], tensor, function="as_subclass")
        return result

    for kind in torch.Tensor.__subclasses__():
        if not kind.__module__.startswith("torch."):
            yield kind, "__new__", staticmethod(functools.partial(unseen, kind.__new__))
    yield torch.Tensor, "as_subclass", unseen_as_subclass


def _is_compiling() -> bool:
    """Libraries such as transformers 5 ask this before they take a short cut that reads a tensor's value.

    Torch's own transformer does not ask on the SDK's torch.
    """
    return sys._getframe(1).f_globals.get("__name__") != nn.modules.transformer.__name__


def _is_said_to_be_causal(mask: object, is_causal: bool | None = None, size: object = None) -> bool:
    return is_causal is True


def _undo_writes(dispatch: DispatchTracer) -> None:
    with torch.no_grad():
        for tensor, contents in reversed(list(dispatch.overwritten.values())):
            if tensor.shape == contents.shape:
                tensor.copy_(contents)
