"""Ops that tell the compiler something about a tensor, and leave its values alone or only reduce them."""

from __future__ import annotations

import enum
import sys
from typing import Any, TypeVar

import torch

from ipuopts.model.ops.errors import refusal, require_type
from ipuopts.model.ops.recording import active_computation, annotate, run_op
from ipuopts.model.ops.structure import map_tensors

T = TypeVar("T")

REDUCTIONS = {"sum": torch.sum, "mean": torch.mean, "none": torch.clone}


class MatMulSerializationMode(enum.Enum):
    """The dimension along which `serializedMatMul` splits a product."""

    InputChannels = "input_channels"
    ReducingDim = "reducing_dim"
    OutputChannels = "output_channels"
    Disabled = "none"


class OverlapMode(enum.Enum):
    """The loop within which a transfer to or from the host overlaps with compute."""

    NoOverlap = "no_overlap"
    OverlapAccumulationLoop = "overlap_accumulation_loop"
    OverlapDeviceIterationLoop = "overlap_device_iteration_loop"


class NameScope:
    """A prefix for the names of the ops inside. Only profiles show it, so a trace has no use for it."""

    def __init__(self, name: str) -> None:
        require_type("NameScope", str, AssertionError, name=name)
        self.name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass


def identity_loss(x: torch.Tensor, reduction: str) -> torch.Tensor:
    """Mark a tensor as a loss, and reduce it by "sum", "mean" or "none"."""
    if reduction not in REDUCTIONS:
        message = f'reduction of poptorch.identity_loss must be "sum", "mean" or "none", not {reduction!r}'
        raise refusal("op-argument-invalid", message, kind=AssertionError)
    require_type("identity_loss", torch.Tensor, RuntimeError, x=x)
    reduce: Any = REDUCTIONS[reduction]
    if computation := active_computation():
        is_integer_mean = reduction == "mean" and not x.is_floating_point()
        return computation.note_loss("identity_loss", x.float().mean().to(x.dtype) if is_integer_mean else reduce(x))
    if reduction == "mean" and x.is_meta:
        reduce = torch.sum  # the same shape and type, and PopTorch takes the mean of integers too
    return run_op("identity_loss", lambda: reduce(x), x=x, reduction=reduction)  # type: ignore[no-any-return]


def recomputationCheckpoint(*tensors: Any) -> Any:
    """Mark tensors to be kept for the backward pass. One tensor, list or tuple comes back as such."""
    if len(tensors) == 1 and isinstance(tensors[0], (tuple, list)):
        return type(tensors[0])(map(_checkpoint, tensors[0]))
    kept = tuple(map(_checkpoint, tensors))
    return kept[0] if len(kept) == 1 else kept


def _checkpoint(tensor: torch.Tensor) -> torch.Tensor:
    require_type("recomputationCheckpoint", torch.Tensor, ValueError, **{"each argument": tensor})
    return annotate("recomputation_checkpoint", tensor)


def serializedMatMul(
    lhs: torch.Tensor, rhs: torch.Tensor, mode: MatMulSerializationMode, factor: int = 0, keep_precision: bool = False
) -> torch.Tensor:
    """Return `lhs @ rhs`, which an IPU computes in `factor` parts."""
    require_type("serializedMatMul", MatMulSerializationMode, AssertionError, mode=mode)
    require_type("serializedMatMul", int, AssertionError, factor=factor)
    require_type("serializedMatMul", bool, AssertionError, keep_precision=keep_precision)
    return annotate("set_matmul_serialization", torch.matmul(lhs, rhs), mode=mode.value, factor=factor)


def set_available_memory(tensor: torch.Tensor, available_memory_proportion: float) -> torch.Tensor:
    """Set the share of temporary memory for the op that made a tensor."""
    require_type("set_available_memory", torch.Tensor, tensor=tensor)
    return annotate("set_available_memory", tensor, proportion=available_memory_proportion)


def set_overlap_for_input(input_tensors: T, mode: OverlapMode) -> T:
    """Have inputs of the model copied from the host while the IPU computes."""
    return _with_overlap("set_overlap_for_input", input_tensors, mode)


def set_overlap_for_output(output_tensors: T, mode: OverlapMode) -> T:
    """Have outputs of the model copied to the host while the IPU computes."""
    return _with_overlap("set_overlap_for_output", output_tensors, mode)


def _with_overlap(name: str, tensors: T, mode: OverlapMode) -> T:
    marked: T = map_tensors(tensors, lambda tensor: annotate(name, tensor, mode=mode.value))
    return marked


def nop(tensor: torch.Tensor) -> torch.Tensor:
    """An identity that the compiler never removes."""
    require_type("nop", torch.Tensor, tensor=tensor)
    return annotate("nop", tensor)


def ipu_print_tensor(tensor: torch.Tensor, title: str = "", *formatting: object, **options: object) -> torch.Tensor:
    """An identity that prints its tensor on an IPU, and nothing elsewhere."""
    require_type("ipu_print_tensor", torch.Tensor, tensor=tensor)
    if (computation := active_computation()) and not computation.is_rehearsal:
        print(f"{title}: {tensor.detach().cpu().numpy()}" if title else tensor.detach().cpu().numpy(), file=sys.stderr)
    return annotate("ipu_print_tensor", tensor, title=title)
