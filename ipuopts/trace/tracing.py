"""Run one micro batch through a model without computing anything.

    trace = trace_model(model, (images, labels), {}, options)
    trace.stage_ipus                # [0, 1, 2, 3, 0]
    trace.stages[1].parameters      # ("encoder.layer.0.attention.query.weight", ...)

Parameters, buffers and inputs are replaced by tensors on torch's meta device, which have a shape and a type and no
data. The model's own Python runs as it would under PopTorch.
"""

from __future__ import annotations

import inspect
import sys
from typing import Any, Callable, Mapping, NamedTuple, Sequence

import torch
from torch import nn

from ipuopts.diagnostics import ERROR, Diagnostic, Origin
from ipuopts.model.callers import definition_of, library_among, lines_of, place_among, user_place
from ipuopts.model.ops.errors import Error
from ipuopts.model.ops.structure import map_tensors, tensors_in
from ipuopts.sdk.graph import Site, Trace, Value
from ipuopts.sdk.settings import Settings
from ipuopts.sdk.strategy import strategy_of
from ipuopts.trace.borrowing import follow_modules, move_to_meta, restored_afterwards
from ipuopts.trace.numbering import Numbering
from ipuopts.trace.pretending import as_on_an_ipu
from ipuopts.trace.recorder import Recorder
from ipuopts.trace.state import fixed_weights, note_changed_weights, note_unmovable_parts

Model = Callable[..., Any]


class NotTraced(Exception):
    """Forward did not finish, or did only on values that were guessed. `so_far` is the trace up to there.

    `refusal` is the first at which PopTorch would have left the rest unseen. Without one, `__cause__` is what forward
    raised for a reason of its own.
    """

    def __init__(self, reason: str, so_far: Trace, refusal: Diagnostic | None) -> None:
        super().__init__(reason)
        self.so_far, self.refusal = so_far, refusal

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """What PopTorch refuses while forward runs."""
        return list(dict.fromkeys([*self.so_far.faults, *([self.refusal] if self.refusal else [])]))


class ForwardPass(NamedTuple):
    """A trace, and what forward returned, with meta tensors."""

    trace: Trace
    result: Any


def trace_model(
    model: Model, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None, options: Any = None
) -> Trace:
    """Trace a module or function on one micro batch, and leave it as it was. Raises `NotTraced`.

    The strategy of `options` numbers the blocks. Without options, AutoIncrement does.
    """
    settings = None if options is None else Settings.of(options)
    return run_forward(model, args, kwargs or {}, settings, user_place()).trace


def run_forward(
    model: Model, args: Sequence[Any], kwargs: Mapping[str, Any], settings: Settings | None, start: Origin
) -> ForwardPass:
    """`start` is the line that a finding points at if no line of the user's is nearer."""
    recorder = _recorder(settings, start, narrows=True)
    try:
        return _run(model, args, kwargs, settings, recorder)
    except NotTraced as stop:
        if stop.refusal is not None or stop.__cause__ is None or not recorder.has_narrowed:
            raise
        narrow_stop, error = stop, stop.__cause__
    # Code that was written for a GPU may expect int64. If that is why it raised, it gets further with 64 bits.
    try:
        so_far = _run(model, args, kwargs, settings, _recorder(settings, start, narrows=False)).trace
    except NotTraced as stop:
        if stop.__cause__ is not None and site_of(stop.__cause__, start) == site_of(error, start):
            raise narrow_stop from error
        so_far = stop.so_far
    message = f"forward raises {described(error)}, since int64 and float64 have 32 bits on an IPU"
    refusal = site_of(error, start).finding("needs-64-bits", ERROR, message, "accept int32 and float32 there")
    raise NotTraced(message, so_far, refusal) from error


def described(error: BaseException) -> str:
    """Return an exception's type and the first line of its message."""
    reason = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {reason}".rstrip(": ")


def _recorder(settings: Settings | None, start: Origin, narrows: bool) -> Recorder:
    return Recorder(Numbering(strategy_of(settings), start), sys._getframe(1), start, narrows)


def _run(
    model: Model, args: Sequence[Any], kwargs: Mapping[str, Any], settings: Settings | None, recorder: Recorder
) -> ForwardPass:
    module = model if isinstance(model, nn.Module) else nn.Module()
    start = recorder.place()
    inputs: list[Value] = []
    weights: list[Value] = []
    try:
        note_unmovable_parts(module, recorder, settings is None or settings.poptorch["_module_namescope_enabled"])
        # Whatever the caller's mode, the trace shows which values have gradients.
        with restored_afterwards(module), torch.inference_mode(False), torch.enable_grad():
            weights = move_to_meta(module, recorder)
            follow_modules(module, recorder)
            args, kwargs, inputs = _inputs_on_meta(model, args, kwargs, recorder, start)
            before = fixed_weights(module)
            with as_on_an_ipu(recorder):
                result = model(*args, **kwargs)
            note_changed_weights(before, fixed_weights(module), recorder, definition_of(_forward(model), start))
    except (Exception, SystemExit) as error:
        raised = [found for found in getattr(error, "diagnostics", ()) if isinstance(found, Diagnostic)]
        so_far = recorder.so_far(inputs, weights)
        so_far = so_far._replace(faults=(*so_far.faults, *raised))
        raise NotTraced(described(error), so_far, recorder.first_guess or next(iter(raised), None)) from error
    trace = recorder.finish(inputs, tensors_in(result), weights)
    if recorder.first_guess is not None:
        raise NotTraced(recorder.first_guess.message, trace, recorder.first_guess)
    return ForwardPass(trace, result)


def site_of(error: BaseException, default: Origin) -> Site:
    """Return the last of the user's lines that an exception passed."""
    lines = lines_of(error)
    return Site(place_among(lines, default), library=library_among(lines))


def _forward(model: Model) -> Model:
    return model.forward if isinstance(model, nn.Module) else model


def _inputs_on_meta(
    model: Model, args: Sequence[Any], kwargs: Mapping[str, Any], recorder: Recorder, start: Origin
) -> tuple[Sequence[Any], Mapping[str, Any], list[Value]]:
    inputs: list[Value] = []

    def moved(name: str, argument: Any) -> Any:
        count, first = len(tensors_in(argument)), len(inputs)

        def twin_of(tensor: torch.Tensor) -> torch.Tensor:
            twin = recorder.twin_of(tensor)
            label = name if count == 1 else f"{name}[{len(inputs) - first}]"
            inputs.append(recorder.declare(twin, "input", label))
            return twin

        return map_tensors(argument, twin_of)

    names, defaults = _read_signature(_forward(model), args, kwargs, recorder, start)
    args, kwargs = [moved(name, argument) for name, argument in zip(names, args)], {**kwargs, **defaults}
    return args, {name: moved(name, argument) for name, argument in kwargs.items()}, inputs


def _read_signature(
    forward: Model, args: Sequence[Any], kwargs: Mapping[str, Any], recorder: Recorder, start: Origin
) -> tuple[list[str], dict[str, Any]]:
    """Return the names of the positional arguments, and the defaults that hold tensors, which are inputs too."""
    names = [f"argument {position}" for position in range(len(args))]
    try:
        signature = inspect.signature(forward)
    except ValueError:  # a built-in function
        return names, {}
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        message = f"the inputs do not suit forward({', '.join(signature.parameters)}): {error}"
        raise Error(message, [Diagnostic.at(start, "argument-missing", ERROR, message)]) from None
    kinds = {parameter.kind: name for name, parameter in signature.parameters.items()}
    if inspect.Parameter.KEYWORD_ONLY in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds:
        name = kinds[inspect.Parameter.KEYWORD_ONLY]
        message = f"forward takes {name} only by name, and PopTorch passes it by position"
        recorder.fault("keyword-only-parameter", message, "remove the * before it", Site(definition_of(forward, start)))
    named = [name for name, parameter in signature.parameters.items() if parameter.kind < parameter.VAR_POSITIONAL]
    defaults = {name: parameter.default for name, parameter in signature.parameters.items() if name not in given}
    return named + names[len(named) :], {name: value for name, value in defaults.items() if tensors_in(value)}
