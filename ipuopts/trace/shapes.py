"""The shapes of results where PopTorch, on its torch 2.0.1, finds them in another way than the meta device does."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple, Sequence

import torch
from torch import Tensor

from ipuopts.model.ops.errors import refusal
from ipuopts.sdk.aten import RECURRENT


class WholeOp(NamedTuple):
    """`parameters` names the positional arguments, and `results` takes all arguments by name."""

    parameters: Sequence[str]
    results: Callable[..., Any]


def named_arguments(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any] | None:
    """Return a call's arguments by name, or None for a recurrent layer's packed sequence, which is not taken whole."""
    parameters = WHOLE_OPS[name].parameters if name in WHOLE_OPS else [str(place) for place in range(len(args))]
    arguments = {**dict(zip(parameters, args)), **kwargs}
    if name in RECURRENT and not isinstance(arguments["has_biases"], bool):
        return None
    return arguments


def refuse_hidden_dynamic_shape(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Refuse the calls that the SDK's torch, 2.0.1, computes by way of a dynamic shape. A newer torch does not."""
    if name == "repeat_interleave" and kwargs.get("output_size") is None:
        message = "repeat_interleave has no output_size, so the SDK's torch takes its shape from the data"
        raise refusal("dynamic-output-shape", message, "pass the length of the result's dimension as output_size")
    if name == "cross_entropy" and kwargs.get("label_smoothing") and not args[1].is_floating_point():
        is_mean = kwargs.get("size_average") is kwargs.get("reduce") is None and kwargs.get("reduction") == "mean"
        if is_mean:
            message = "with label_smoothing, the SDK's torch takes cross_entropy's mean over a dynamic shape"
            raise refusal("dynamic-output-shape", message, "use reduction='sum', and divide by the batch size")


def _like(source: Tensor, shape: Sequence[int]) -> Tensor:
    """Return a tensor that depends on `source` for autograd, as the real result would."""
    return source.sum().to(source.dtype).expand(tuple(shape)).clone(memory_format=torch.contiguous_format)


def _one_hot(tensor: Tensor | None = None, num_classes: int = -1, input: Tensor | None = None) -> Tensor:
    indices = tensor if input is None else input
    assert indices is not None
    if isinstance(num_classes, Tensor) or num_classes == -1:
        message = "one_hot has no constant num_classes, so the shape of its result depends on the data"
        raise refusal("one-hot-needs-classes", message, "pass num_classes as an int")
    return indices.new_empty((*indices.shape, num_classes))


def _bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    if minlength <= 0:
        message = "bincount has no minlength, so the shape of its result depends on the data"
        raise refusal("bincount-needs-minlength", message, "pass the number of bins as minlength")
    return (input if weights is None else weights).new_empty(minlength)


def _ctc_loss(log_probs: Tensor, reduction: str | int = "mean", **others: object) -> Tensor:
    is_per_sample = reduction in ("none", 0) and log_probs.dim() == 3
    return _like(log_probs, log_probs.shape[1:2] if is_per_sample else ())


def _recurrent(
    input: Tensor, hx: Any, params: list[Tensor], bidirectional: bool, **others: object
) -> tuple[Tensor, ...]:
    states = list(hx) if isinstance(hx, (list, tuple)) else [hx]
    features = states[0].shape[-1] * (2 if bidirectional else 1)
    shapes = [(*input.shape[:-1], features), *(state.shape for state in states)]
    return tuple(_like(params[0], shape) for shape in shapes)


_RECURRENT = WholeOp(
    "input hx params has_biases num_layers dropout train bidirectional batch_first".split(), _recurrent
)
WHOLE_OPS = {
    "one_hot": WholeOp(["tensor", "num_classes"], _one_hot),
    "bincount": WholeOp(["input", "weights", "minlength"], _bincount),
    "ctc_loss": WholeOp(
        "log_probs targets input_lengths target_lengths blank reduction zero_infinity".split(), _ctc_loss
    ),
    **dict.fromkeys(RECURRENT, _RECURRENT),
}
