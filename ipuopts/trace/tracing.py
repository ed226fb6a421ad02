"""Run one micro batch through a model without computing anything.

    trace = trace_model(model, (images, labels), {}, options)
    trace.stage_ipus                # [0, 1, 2, 3, 0]
    trace.stages[1].parameters      # ("encoder.layer.0.attention.query.weight", ...)

Parameters, buffers and inputs are replaced by tensors on torch's meta device, which have a shape and a type and no
data. The model's own Python runs as it would under PopTorch.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
from typing import Any, Callable, Iterator, Mapping, NamedTuple, Sequence

import torch
from torch import nn

from ipuopts.diagnostics import ERROR, Diagnostic, Origin
from ipuopts.model.callers import definition_of, user_place
from ipuopts.model.ops.errors import Error
from ipuopts.model.ops.recording import recording_to
from ipuopts.model.ops.structure import map_tensors, tensors_in
from ipuopts.sdk.graph import Kind, Trace, Value
from ipuopts.sdk.settings import Settings
from ipuopts.trace.borrowing import fixed_weights, follow_modules, move_to_meta, restored_afterwards
from ipuopts.trace.dispatch import DispatchTracer
from ipuopts.trace.functions import FunctionTracer
from ipuopts.trace.numbering import Numbering, strategy_of
from ipuopts.trace.real_poptorch import redirected, replaced
from ipuopts.trace.recorder import Recorder

Model = Callable[..., Any]


class NotTraced(Exception):
    """Forward did not finish. `__cause__` is what it raised, and `diagnostics` what PopTorch would have refused by
    then. `is_refusal` says whether the cause is one of those. `start` has the inputs and the weights, and no ops."""

    def __init__(self, cause: BaseException, faults: Sequence[Diagnostic], start: Trace) -> None:
        super().__init__(f"{type(cause).__name__}: {cause}")
        refused = [found for found in getattr(cause, "diagnostics", ()) if isinstance(found, Diagnostic)]
        self.is_refusal = bool(refused)
        self.start = start
        self.diagnostics = list(dict.fromkeys([*faults, *refused]))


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
    recorder = Recorder(Numbering(strategy_of(settings), start), sys._getframe(), start)
    module = model if isinstance(model, nn.Module) else nn.Module()
    inputs: list[Value] = []
    weights: list[Value] = []
    try:
        # Whatever the caller's mode, the trace shows which values have gradients.
        with restored_afterwards(module), torch.inference_mode(False), torch.enable_grad():
            weights = move_to_meta(module, recorder)
            follow_modules(module, recorder)
            args, kwargs, inputs = _inputs_on_meta(model, args, kwargs, recorder, start)
            before = fixed_weights(module)
            with _as_on_an_ipu(recorder):
                result = model(*args, **kwargs)
            _note_replaced_weights(before, fixed_weights(module), recorder, definition_of(_forward(model), start))
    except (Exception, SystemExit) as error:
        raise NotTraced(error, recorder.faults, Trace((), (), tuple(inputs), (), tuple(weights), (), ())) from error
    return ForwardPass(recorder.finish(inputs, tensors_in(result), weights), result)


def _forward(model: Model) -> Model:
    return model.forward if isinstance(model, nn.Module) else model


def _inputs_on_meta(
    model: Model, args: Sequence[Any], kwargs: Mapping[str, Any], recorder: Recorder, start: Origin
) -> tuple[Sequence[Any], Mapping[str, Any], list[Value]]:
    inputs: list[Value] = []

    def moved(name: str, argument: Any) -> Any:
        count, first = len(tensors_in(argument)), len(inputs)

        def twin_of(tensor: torch.Tensor) -> torch.Tensor:
            twin = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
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
        recorder.fault("keyword-only-parameter", message, "remove the * before it", definition_of(forward, start))
    named = [name for name, parameter in signature.parameters.items() if parameter.kind < parameter.VAR_POSITIONAL]
    defaults = {name: parameter.default for name, parameter in signature.parameters.items() if name not in given}
    return named + names[len(named) :], {name: value for name, value in defaults.items() if tensors_in(value)}


@contextlib.contextmanager
def _as_on_an_ipu(recorder: Recorder) -> Iterator[None]:
    functions = FunctionTracer()
    dispatch = DispatchTracer(functions)
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.callback(_undo_writes, dispatch)
        # A distribution reads its arguments to validate them, so PopTorch turns that off.
        stack.enter_context(replaced(torch.distributions.Distribution, "_validate_args", False))
        if hasattr(getattr(torch, "compiler", None), "is_compiling"):
            # Libraries such as transformers 5 ask this before they take a short cut that reads a tensor's value.
            stack.enter_context(replaced(torch.compiler, "is_compiling", lambda: True))
        if hasattr(nn.modules.transformer, "_detect_is_causal_mask"):
            # Newer torch reads a transformer's mask to choose a kernel. The SDK's torch does not.
            stack.enter_context(replaced(nn.modules.transformer, "_detect_is_causal_mask", _is_said_to_be_causal))
        for context in (redirected(recorder), recording_to(recorder), functions, dispatch):
            stack.enter_context(context)
        yield


def _is_said_to_be_causal(mask: object, is_causal: bool | None = None, size: object = None) -> bool:
    return is_causal is True


def _undo_writes(dispatch: DispatchTracer) -> None:
    with torch.no_grad():
        for tensor, contents in reversed(list(dispatch.overwritten.values())):
            if tensor.shape == contents.shape:
                tensor.copy_(contents)


def _note_replaced_weights(
    before: dict[str, tuple[Kind, torch.Tensor]],
    after: dict[str, tuple[Kind, torch.Tensor]],
    recorder: Recorder,
    forward: Origin,
) -> None:
    made_at = {value.id: op.place for op in recorder.ops for value in op.outputs}
    for name, (kind, tensor) in before.items():
        if name not in after:
            recorder.fault("buffer-removed-in-forward", f"forward removes the {kind} {name}", "leave it there", forward)
        elif after[name][1] is not tensor:
            place = made_at.get(recorder.value_of(after[name][1]).id, forward)
            fix = f"write into it, with {name.rpartition('.')[2]}.copy_(...)"
            recorder.fault(
                "buffer-reassigned-in-forward", f"forward puts another tensor in the {kind} {name}", fix, place
            )
