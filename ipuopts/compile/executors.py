"""Make the real PopTorch serve a script with no device: each executor compiles offline, and then returns zeros."""

from __future__ import annotations

import functools
import itertools
import os
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Callable, Iterator, Protocol

import torch

from ipuopts.diagnostics import INFERENCE, TRAIN, Mode, Origin
from ipuopts.model.callers import user_place

# They need a device, so they do nothing. After `loadExecutable`, the first call then compiles the model as it is now.
_OF_A_DEVICE = """attachToDevice detachFromDevice copyWeightsToHost copyWeightsToDevice copyNamedBuffersToDevice
loadExecutable""".split()
_OF_A_VARIANT = ("accum", "accum_type", "bias_correction", "max_grad_norm", "variant")  # an optimizer's attributes
_ATTRIBUTE = "_ipuopts_wrapped"
_SPAWNED = os.path.join(os.path.dirname(os.path.abspath(__file__)), "spawned")


@dataclass
class Wrapped:
    """A model that the script has given to `trainingModel` or `inferenceModel`."""

    number: int
    mode: Mode
    place: Origin
    model: Any
    options: Any
    """The script's own."""
    optimizer: Any
    is_compiled: bool = False

    def outline(self) -> object:
        """Return what tells two uses of one line apart, as when a script unfreezes its layers and wraps them anew."""
        weights = [(one.shape, one.dtype, one.requires_grad) for one in self.model.parameters()]
        modes = [module.training for module in self.model.modules()]
        attributes = getattr(self.optimizer, "__dict__", {})
        variant = {name: attributes[name] for name in attributes if name.endswith(_OF_A_VARIANT)}
        hooks = [hook for module in self.model.modules() for hook in module._forward_pre_hooks.values()]
        blocks = [(hook._user_id, hook._ipu_id) for hook in hooks if hasattr(hook, "_ipu_id")]  # BeginBlock's
        return self.model, weights, modes, blocks, type(self.optimizer), variant


class Host(Protocol):
    """What decides for the executors."""

    def target_version(self) -> int: ...

    def options_for(self, wrapped: Wrapped) -> Any:
        """Return the options to compile with, which are for an offline target."""

    def compile(self, wrapped: Wrapped, compile: Callable[[], None], args: Any, kwargs: Any) -> None:
        """Call `compile`, or pass over it."""

    def call(self, wrapped: Wrapped) -> Any:
        """Return what a call of the compiled model gives."""

    def ends_epochs_early(self) -> bool: ...


def take_over(poptorch: ModuleType, host: Host) -> None:
    """Replace all of PopTorch's ways to a device, in this process and in any Python process that it starts."""
    numbers = itertools.count()

    def wrap(make: Callable[..., Any], mode: Mode, model: Any, options: Any, *optimizer: Any) -> Any:
        model = vars(model)[_ATTRIBUTE].model if _ATTRIBUTE in getattr(model, "__dict__", ()) else model
        options = poptorch.Options() if options is None else options
        wrapped = Wrapped(next(numbers), mode, user_place(), model, options, *(optimizer or [None]))
        executor = make(model, host.options_for(wrapped), *optimizer)
        options._freeze()  # as PopTorch would have, had it been given these
        _keep_off_the_device(type(executor), host)
        vars(executor)[_ATTRIBUTE] = wrapped
        return executor

    training, inference = poptorch.trainingModel, poptorch.inferenceModel
    vars(poptorch).update(
        trainingModel=lambda model, options=None, optimizer=None: wrap(training, TRAIN, model, options, optimizer),
        inferenceModel=lambda model, options=None: wrap(inference, INFERENCE, model, options),
        # The script is to do what it would beside an IPU, and not fall back on the CPU or the IPU Model.
        ipuHardwareIsAvailable=lambda num_ipus=1: True,
        ipuHardwareVersion=host.target_version,
    )
    if hasattr(poptorch, "PoplarExecutor"):  # one that the script makes by itself is refused
        _keep_off_the_device(poptorch.PoplarExecutor, host)
    if hasattr(poptorch, "DataLoader"):
        _shorten_epochs(poptorch.DataLoader, host)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_SPAWNED, os.environ.get("PYTHONPATH")]))


def _keep_off_the_device(kind: Any, host: Host) -> None:
    if hasattr(kind.compile, _ATTRIBUTE):
        return
    real_compile, process = kind.compile, os.getpid()

    @functools.wraps(real_compile)
    def compile(executor: Any, *args: Any, **kwargs: Any) -> None:
        wrapped = vars(executor).get(_ATTRIBUTE)
        if wrapped is None or os.getpid() != process:
            raise RuntimeError(
                "ipuopts compile takes only what trainingModel or inferenceModel made in the script's own process"
            )
        if not wrapped.is_compiled:
            host.compile(wrapped, lambda: real_compile(executor, *args, **kwargs), args, kwargs)
            wrapped.is_compiled = True

    def call(executor: Any, *args: Any, **kwargs: Any) -> Any:
        compile(executor, *args, **kwargs)
        return host.call(vars(executor)[_ATTRIBUTE])

    setattr(compile, _ATTRIBUTE, True)
    kind.compile, kind.__call__ = compile, call
    for name in _OF_A_DEVICE:
        setattr(kind, name, lambda *args, **kwargs: None)
    if hasattr(kind, "rng_state"):  # `poptorch.load` sets it after `loadExecutable`
        kind.rng_state = kind.rng_state.setter(lambda executor, state: None)


def _shorten_epochs(loader: Any, host: Host) -> None:
    whole_epoch = loader.__iter__

    def epoch(self: Any) -> Iterator[Any]:
        for batch in whole_epoch(self):
            yield batch
            if host.ends_epochs_early():
                return

    loader.__iter__ = epoch


def on_meta(tensor: torch.Tensor) -> torch.Tensor:
    """Return the shape and type in which an IPU gives a result: it has no 64-bit types."""
    narrowed = {torch.int64: torch.int32, torch.float64: torch.float32}
    return torch.empty(tuple(tensor.shape), dtype=narrowed.get(tensor.dtype, tensor.dtype), device="meta")
