"""Follow a torch model's forward pass: the modules that it enters and leaves, and the ops in between."""

from __future__ import annotations

import contextlib
import functools
from typing import Iterator

from torch import nn

from ipuopts.diagnostics import Origin
from ipuopts.fit.placing import Subject
from ipuopts.model.function import ModelError
from ipuopts.model.inputs import full_step
from ipuopts.model.ops.blocks import block_of
from ipuopts.model.ops.recording import active_recorder, mark
from ipuopts.model.ops.structure import tensors_in
from ipuopts.model.outline import Outline, Step
from ipuopts.model.placement import Placement
from ipuopts.model.reading import outline_of
from ipuopts.rules.bound.loads import own_seats
from ipuopts.sdk.graph import Op
from ipuopts.sdk.settings import Settings
from ipuopts.trace.recorder import Recorder
from ipuopts.trace.tracing import NotTraced, run_forward

_ENTER, _LEAVE = "enter_module", "leave_module"


def follow(model: nn.Module, inputs: object, settings: Settings) -> Subject:
    """Trace one micro batch, and leave the model as it was. If forward fails, the model's declarations stand in.

    The strategy of `settings` numbers the model's own blocks. Raises `ModelError` if a parameter has no size.
    """
    for name, parameter in model.named_parameters():
        if isinstance(parameter, nn.UninitializedParameter):
            raise ModelError(f"{name} is lazy and has no size yet; call the model once before it is measured")
    outline = outline_of(model)
    try:
        with _marking_modules(model):
            trace = run_forward(model, *full_step(inputs, 1), settings, Origin("script")).trace
    except (NotTraced, ModelError) as error:
        return _as_declared(model, outline)._replace(failure=str(error).strip().partition("\n")[0][:200])
    seats = None if trace.blocks[-1].name is None else own_seats(trace)
    return Subject(outline, list(map(_step, trace.ops)), trace, own_seats=seats)


@contextlib.contextmanager
def _marking_modules(model: nn.Module) -> Iterator[None]:
    """Leave a mark in the trace at each place where `prepare_model` could put a hook."""

    def enter(path: str, *_: object) -> None:
        mark(_ENTER, path=path)

    def leave(path: str, module: nn.Module, inputs: object, outputs: object) -> None:
        recorder = active_recorder()
        if isinstance(recorder, Recorder):
            # Given as tensors, results that nothing uses would stay in the trace.
            mark(_LEAVE, path=path, results=[recorder.value_of(tensor).id for tensor in tensors_in(outputs)])

    with contextlib.ExitStack() as hooks:
        for path, module in model.named_modules():
            hooks.enter_context(module.register_forward_pre_hook(functools.partial(enter, path)))
            hooks.enter_context(module.register_forward_hook(functools.partial(leave, path)))
        yield


def _step(op: Op) -> Step:
    if op.name == f"poptorch.{_ENTER}":
        return Step("enter", op.arguments["path"])
    if op.name == f"poptorch.{_LEAVE}":
        return Step("leave", op.arguments["path"], results=tuple(op.arguments["results"]))
    return Step("compute", op.module, op.parameters, op)


def _as_declared(model: nn.Module, outline: Outline) -> Subject:
    """Of the model's own blocks, those of `BeginBlock` can be seen without running it."""
    subject = Subject.declared(outline)
    blocks = {path: block_of(module) for path, module in model.named_modules()}
    begun = {path: block.ipu_id for path, block in blocks.items() if block and block.ipu_id is not None}
    return subject._replace(own_seats=Placement(begun, {}).seats(subject.steps)) if begun else subject
