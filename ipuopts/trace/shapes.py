"""The shapes of results where PopTorch, on its torch 2.0.1, finds them in another way than the meta device does."""

from __future__ import annotations

import functools
from typing import Any, Callable, NamedTuple, Sequence

import torch
from torch import Tensor

from ipuopts.model.ops.structure import map_tensors, tensors_in
from ipuopts.sdk.aten import RECURRENT, WHOLE_LOSSES
from ipuopts.trace.recorder import Recorder


class WholeOp(NamedTuple):
    """`parameters` names the positional arguments, and `results` takes all arguments by name."""

    parameters: Sequence[str]
    results: Callable[..., Any]


def as_whole_op(
    recorder: Recorder, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Callable[[], Any], dict[str, Any]] | None:
    """If PopTorch takes a call as one op, return what gives its results, and its arguments by name."""
    if name not in _WHOLE_OPS:
        by_position = {str(position): argument for position, argument in enumerate(args)}
        return (lambda: _loss(func, args, kwargs), {**by_position, **kwargs}) if name in WHOLE_LOSSES else None
    arguments = {**dict(zip(_WHOLE_OPS[name].parameters, args)), **kwargs}
    if name in RECURRENT and not isinstance(arguments["has_biases"], bool):
        return None  # a packed sequence, which torch unrolls
    if name == "one_hot" and not _is_count(arguments.get("num_classes")):
        message = "one_hot has no constant num_classes, so the shape of its result depends on the data"
        recorder.guess("one-hot-needs-classes", message, "pass num_classes as an int")
        arguments["num_classes"] = 2
    if name == "bincount" and not _is_count(arguments.get("minlength")):
        message = "bincount has no minlength, so the shape of its result depends on the data"
        recorder.guess("bincount-needs-minlength", message, "pass the number of bins as minlength")
        arguments["minlength"] = 2
    return lambda: _WHOLE_OPS[name].results(**arguments), arguments


def with_fixed_shape(recorder: Recorder, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Note the calls that torch 2.0.1 computes by way of a dynamic shape, as a newer torch does not.

    Returns keywords with which any torch gives the result's shape.
    """
    if name == "repeat_interleave" and kwargs.get("output_size") is None:
        given = {**dict(zip(("input", "repeats", "dim"), args)), **kwargs}
        if isinstance(given.get("repeats"), int):
            tensor, dim = given["input"], given.get("dim")
            size = given["repeats"] * (tensor.numel() if dim is None else tensor.shape[dim])
            message = "repeat_interleave has no output_size, so the SDK's torch takes its shape from the data"
            recorder.fault("dynamic-output-shape", message, f"pass the result's length, here output_size={size}")
            return {**kwargs, "output_size": size}
    if name == "cross_entropy" and kwargs.get("label_smoothing") and not args[1].is_floating_point():
        if kwargs.get("size_average") is kwargs.get("reduce") is None and kwargs.get("reduction") == "mean":
            message = "with label_smoothing, the SDK's torch takes cross_entropy's mean over a dynamic shape"
            recorder.fault("dynamic-output-shape", message, "use reduction='sum', and divide by the batch size")
            return {**kwargs, "reduction": "sum"}
    return kwargs


def _is_count(value: Any) -> bool:
    return value is not None and not (isinstance(value, Tensor) and value.is_meta) and bool(value > 0)


def _like(source: Tensor, shape: Sequence[int]) -> Tensor:
    """Return a tensor that depends on `source` for autograd, as the real result would."""
    return source.sum().to(source.dtype).expand(tuple(shape)).clone(memory_format=torch.contiguous_format)


def _loss(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """PopTorch casts targets that are no floats, which a newer torch may refuse."""
    dtype = tensors_in([args, kwargs])[0].dtype
    return func(*map_tensors(tuple(args), lambda one: one if one.is_floating_point() else one.to(dtype)), **kwargs)


def _one_hot(num_classes: int, **indices: Tensor) -> Tensor:
    [tensor] = indices.values()  # torch's releases differ in its name
    return tensor.new_empty((*tensor.shape, int(num_classes)))


def _bincount(input: Tensor, minlength: int, weights: Tensor | None = None) -> Tensor:
    return input.new_empty(int(minlength), dtype=torch.int32 if weights is None else weights.dtype)


def _count_nonzero(input: Tensor, dim: int | tuple[int, ...] | None = None) -> Tensor:
    """PopTorch's shape function keeps the input's type, and one dimension."""
    return input.new_empty((1,) if dim is None or dim == () else input.sum(dim).shape)


def _take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None, **others: object) -> Tensor:
    if dim is None:
        return _like(input, (indices.numel(),))
    shape = [max(sizes) for sizes in zip(input.shape, indices.shape)]
    shape[dim] = indices.shape[dim]
    return _like(input, shape)


def _ctc_loss(log_probs: Tensor, reduction: str | int = "mean", **others: object) -> Tensor:
    is_per_sample = reduction in ("none", 0) and log_probs.dim() == 3
    return _like(log_probs, log_probs.shape[1:2] if is_per_sample else ())


def _recurrent(
    input: Tensor, hx: Any, params: list[Tensor], bidirectional: bool, **others: object
) -> tuple[Tensor, ...]:
    states = list(hx) if isinstance(hx, (list, tuple)) else [hx]
    features = states[0].shape[-1] * (2 if bidirectional else 1)
    shapes = [(*input.shape[:-1], features), *(state.shape for state in states)]
    dtype = functools.reduce(torch.promote_types, (one.dtype for one in (input, *states, params[0])))
    return tuple(_like(params[0], shape).to(dtype) for shape in shapes)


_RECURRENT = WholeOp(
    "input hx params has_biases num_layers dropout train bidirectional batch_first".split(), _recurrent
)
_WHOLE_OPS = {
    "one_hot": WholeOp(["tensor", "num_classes"], _one_hot),
    "bincount": WholeOp(["input", "weights", "minlength"], _bincount),
    "count_nonzero": WholeOp(["input", "dim"], _count_nonzero),
    "take_along_dim": WholeOp(["input", "indices", "dim"], _take_along_dim),
    "ctc_loss": WholeOp(
        "log_probs targets input_lengths target_lengths blank reduction zero_infinity".split(), _ctc_loss
    ),
    **dict.fromkeys(RECURRENT, _RECURRENT),
}
