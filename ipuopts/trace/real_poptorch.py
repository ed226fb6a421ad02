"""Trace a model that was written with real PopTorch, and never reach its native core.

PopTorch's Python functions end in `torch.ops.poptorch` and in a manager of stages. For the time of a trace, both
lead to our ops instead.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from types import SimpleNamespace
from typing import Any, Iterator

import torch

from ipuopts.diagnostics import ERROR
from ipuopts.model import ops
from ipuopts.model.callers import library_among, lines_of, place_among
from ipuopts.model.ops.annotations import REDUCTIONS
from ipuopts.model.ops.control import end_for_loop, end_if_block
from ipuopts.model.ops.recording import annotate, mark
from ipuopts.sdk.graph import Site
from ipuopts.trace.recorder import Recorder


@contextlib.contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Give an attribute another value for a while."""
    is_inherited = isinstance(owner, type) and name not in vars(owner)
    before = vars(owner)[name] if isinstance(owner, type) and not is_inherited else getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if is_inherited:
            delattr(owner, name)
        else:
            setattr(owner, name, before)


@contextlib.contextmanager
def redirected(recorder: Recorder) -> Iterator[None]:
    """Send real PopTorch's blocks and ops to the recorder, if it has been imported."""
    real: Any = sys.modules.get("poptorch.ops")
    with contextlib.ExitStack() as stack:
        if hasattr(real, "_BlockHook"):
            manager = SimpleNamespace(
                beginStage=ops.Block.start, nextAutoId=recorder.blocks.automatic_id, resetAutoId=ops.Block.useAutoId
            )
            for owner, name, value in [
                (torch.ops, "poptorch", _primitives(real)),
                (real.Block, "_stages_manager", manager),
                (real, "_end_ipu_block", recorder.blocks.close),
                (real.CPU, "__call__", ops.CPU.__call__),
                (real._impl, "_is_ipu_context", True),
            ]:
                stack.enter_context(replaced(owner, name, value))
            stack.enter_context(_refusals_explained(real, recorder))
        yield


@contextlib.contextmanager
def _refusals_explained(real: Any, recorder: Recorder) -> Iterator[None]:
    """PopTorch's Python functions test their own arguments. What they raise is a refusal, at the line that called."""
    try:
        yield
    except (real._impl.poptorch_core.Error, ValueError, AssertionError) as error:
        lines = lines_of(error)
        if lines[0][0] == real.__file__:
            site = Site(place_among(lines, recorder.place()), recorder.running_modules[-1], library_among(lines))
            reason = getattr(error, "message", error)
            vars(error)["diagnostics"] = [site.finding("op-argument-invalid", ERROR, f"PopTorch says: {reason}")]
        raise


def _primitives(real: Any) -> SimpleNamespace:
    def custom_operation(inputs: Any, name: str, domain: str, version: int, _: int, examples: Any, key: str) -> Any:
        held = (attributes for attributes in real.attributes_lists if key.endswith(hex(id(attributes))))
        return ops.custom_op(inputs, name, domain, version, examples, next(held, None))

    def annotation(name: str, tensor: torch.Tensor, *settings: object) -> torch.Tensor:
        has_mode = "overlap" in name or name == "set_matmul_serialization"
        return annotate(name, tensor, **dict(zip(("mode", "factor"), settings if has_mode else ())))

    def marker(name: str, *arguments: object) -> None:
        mark(name, arguments=arguments)

    def unrecorded(*arguments: object) -> None:
        pass

    annotations = """ipu_print_tensor nop recomputation_checkpoint set_available_memory set_matmul_serialization
        set_overlap_for_input set_overlap_for_output""".split()
    markers = "start_for_loop start_if_block start_else_block begin_multi_conv end_multi_conv".split()
    return SimpleNamespace(
        **{name: functools.partial(annotation, name) for name in annotations},
        **{name: functools.partial(marker, name) for name in markers},
        **dict.fromkeys(("push_name_scope", "pop_name_scope", "set_attribute", "clear_attribute"), unrecorded),
        identity_loss=lambda x, reduction: ops.identity_loss(x, list(REDUCTIONS)[reduction]),
        custom_operation=custom_operation,
        end_for_loop=end_for_loop,
        end_if_block=end_if_block,
        dynamic_slice=ops.dynamic_slice,
        dynamic_update=ops.dynamic_update,
        ctc_beam_search_decoder=ops.ctc_beam_search_decoder,
        fps=ops.fps,
        nearest=ops.nearest,
        nearest_batch_list=ops.nearest,
    )
