"""Where tensors of two types meet. PopTorch casts for most ops, but torch 2.0.1 checks a few before it can."""

from __future__ import annotations

from typing import Any, Sequence

import torch

from ipuopts.model.ops.structure import tensors_in
from ipuopts.sdk.aten import RECURRENT
from ipuopts.sdk.graph import Value
from ipuopts.sdk.routes import CALLS_OF_ONE_TYPE, OPS_OF_ONE_TYPE
from ipuopts.trace.recorder import Recorder


def type_for_call(recorder: Recorder, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> torch.dtype | None:
    """Note if torch 2.0.1 refuses a call for its types. Return the type to run it in, unless it is fine as it is."""
    if name not in CALLS_OF_ONE_TYPE:
        return None
    args = (*args, *(kwargs[key] for key in ("weight", "bias") if key in kwargs))
    if name == "linear" and (len(tensors_in(args)) < 3 or args[0].dim() not in (2, 3)):
        is_mixed = len({tensor.dtype for tensor in tensors_in(args)}) > 1 and args[0].is_floating_point()
        return args[0].dtype if is_mixed else None  # a matmul and a sum in place, which keep the input's type
    if name in RECURRENT and args[3] is not True:
        return None  # the same, for a layer without biases
    if name == "conv2d" and any(isinstance(padding, str) for padding in (*args, kwargs.get("padding"))):
        return None
    tensors = tensors_in([args[position] for position in CALLS_OF_ONE_TYPE[name] if position < len(args)])
    masks = []
    if name == "scaled_dot_product_attention":
        masks = tensors_in([args[3:4], kwargs.get("attn_mask")])
    elif name == "multi_head_attention_forward" and not kwargs.get("need_weights", True):  # it then calls that
        masks = tensors_in([kwargs.get("attn_mask"), kwargs.get("key_padding_mask")])
    tensors[:0] = [mask for mask in masks if mask.dtype != torch.bool]
    return _agreed_type(recorder, name, tensors)


def type_for_op(recorder: Recorder, name: str, arguments: dict[str, Any]) -> torch.dtype | None:
    """The same for an ATen op. A newer torch has `linear` end in addmm more often, so that call has its own test."""
    names = OPS_OF_ONE_TYPE.get(name.rstrip("_"))
    if names is None or recorder.function == "linear":
        return None
    return _agreed_type(recorder, recorder.function or name, tensors_in([arguments.get(key) for key in names]))


def _agreed_type(recorder: Recorder, function: str, tensors: list[torch.Tensor]) -> torch.dtype | None:
    if len({tensor.dtype for tensor in tensors}) < 2 or not all(tensor.is_meta for tensor in tensors):
        return None
    values = [recorder.value_of(tensor) for tensor in tensors]
    # The weights are most likely as the user meant them.
    right = next((position for position, value in enumerate(values) if value.is_variable), len(values) - 1)
    wanted = values[right].dtype
    odd = next(value for value in values if value.dtype != wanted)
    message = f"{function.strip('_')} is given {odd.dtype} together with {wanted}, and the SDK's torch wants one type"
    recorder.fault("mixed-types", message, f"cast {_source_of(odd, recorder)} with .to(torch.{wanted})")
    return tensors[right].dtype


def _source_of(value: Value, recorder: Recorder) -> str:
    """Name the tensor that brought a type in, such as one `torch.zeros` in a model of float16."""
    maker = recorder.maker_of(value)
    while maker is not None:
        alike = [one for one in maker.inputs if one.dtype == value.dtype and (one.shape or not value.shape)]
        if not alike:
            return f"the result of {maker.function.strip('_')} at {maker.library or maker.place}"
        value = alike[0]
        maker = recorder.maker_of(value)
    return f"the {value.kind} {value.name}" if value.name else "the tensor"
