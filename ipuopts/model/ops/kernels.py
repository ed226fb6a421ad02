"""Ops that PopTorch adds to torch's. On the host, those that only an IPU computes give zeros, as PopTorch's do."""

from __future__ import annotations

import math
from typing import Mapping, Sequence

import torch

from ipuopts.model.ops import searches
from ipuopts.model.ops.errors import refusal, require_type
from ipuopts.model.ops.recording import active_computation, is_traced, isRunningOnIpu, run_op, type_on_ipu


def dynamic_slice(tensor: torch.Tensor, dim: int, start: torch.Tensor, size: int, step: int) -> torch.Tensor:
    """Return every `step`th of `size` elements along `dim`, from a start that the device computes."""
    require_type("dynamic_slice", torch.Tensor, tensor=tensor, start=start)
    require_type("dynamic_slice", int, dim=dim, size=size, step=step)
    if step < 1:
        raise refusal("op-argument-invalid", f"step of poptorch.dynamic_slice must be at least 1, not {step}")

    def compute() -> torch.Tensor:
        if is_traced():
            shape = list(tensor.shape)
            shape[dim] = max(1, math.ceil(size / step))  # the rules report a size that is none
            return tensor.new_empty(shape)
        first = int(start.flatten()[0])
        return tensor.transpose(0, dim)[first : first + size : step].transpose(0, dim)

    return run_op("dynamic_slice", compute, tensor=tensor, dim=dim, start=start, size=size, step=step)


def dynamic_update(input: torch.Tensor, src: torch.Tensor, dim: int, start: torch.Tensor, size: int) -> torch.Tensor:
    """Return `input` with `size` elements along `dim` taken from `src`, from a start that the device computes."""
    require_type("dynamic_update", torch.Tensor, input=input, src=src, start=start)
    require_type("dynamic_update", int, dim=dim, size=size)
    if input.dim() != src.dim():
        message = f"poptorch.dynamic_update got an input of {input.dim()} dimensions and a src of {src.dim()}"
        raise refusal("dynamic-update-mismatch", message, "reshape src to as many dimensions")
    is_alike_on_ipu = isRunningOnIpu() and type_on_ipu(input.dtype) == type_on_ipu(src.dtype)
    if input.dtype != src.dtype and not is_alike_on_ipu:
        message = f"poptorch.dynamic_update got an input of {input.dtype} and a src of {src.dtype}"
        raise refusal("dynamic-update-mismatch", message, "cast src to the input's type")

    def compute() -> torch.Tensor:
        if is_traced():
            return input.clone()
        first = int(start.flatten()[0])
        return torch.slice_scatter(input, src, dim, first, first + size)

    return run_op("dynamic_update", compute, input=input, src=src, dim=dim, start=start, size=size)


def custom_op(
    inputs: Sequence[torch.Tensor],
    name: str,
    domain: str,
    domain_version: int,
    example_outputs: Sequence[torch.Tensor],
    attributes: Mapping[str, object] | None = None,
) -> list[torch.Tensor]:
    """Stand for an op of a PopART library, which is not loaded: return zeros like `example_outputs`."""
    for key, value in (attributes or {}).items():
        _check_attribute(name, key, value)
    if active_computation():
        raise NotImplementedError(
            f"the custom op {name} is C++ for the IPU, so ipuopts' stand-in cannot compute it. Check this model with "
            "`ipuopts trace`, or give it a path in plain torch to run it here"
        )
    device = "meta" if is_traced() else None
    examples = list(example_outputs)

    def compute() -> list[torch.Tensor]:
        # Not leaves, so that the model may go on to change them in place.
        zeros = [torch.zeros_like(like, device=device, requires_grad=like.requires_grad) for like in examples]
        return [tensor.clone() for tensor in zeros]

    described = {"op": name, "domain": domain, "version": domain_version, "attributes": dict(attributes or {})}
    return run_op("custom_operation", compute, inputs=list(inputs), **described)


def _check_attribute(op: str, key: object, value: object) -> None:
    items = list(value) if isinstance(value, (list, tuple)) else [value]
    is_uniform = all(isinstance(item, (float, int, str)) and isinstance(item, type(items[0])) for item in items)
    if not isinstance(key, str) or not is_uniform:
        message = (
            f"attribute {key!r} of the custom op {op} must have a string for its name, "
            "and for its value a float, an int, a string, or a list of one of those types"
        )
        raise refusal("op-argument-invalid", message, kind=ValueError)
    if not all(text.isascii() for text in (key, *items) if isinstance(text, str)):
        message = f"attribute {key!r} of the custom op {op} has characters that are not ASCII"
        raise refusal("custom-attribute-not-ascii", message, kind=ValueError)


def ctc_beam_search_decoder(
    probs: torch.Tensor, lengths: torch.Tensor, blank: int = 0, beam_width: int = 100, top_paths: int = 1
) -> tuple[torch.Tensor, ...]:
    """Return the log probabilities, the lengths and the labels of the likeliest paths."""
    require_type("ctc_beam_search_decoder", torch.Tensor, probs=probs, lengths=lengths)
    if active_computation():
        return searches.likeliest_paths(probs, lengths, blank, beam_width, top_paths)
    steps, batch, _ = probs.shape
    shapes = [(batch, top_paths), (batch, top_paths), (batch, top_paths, steps)]
    return run_op("ctc_beam_search_decoder", lambda: tuple(map(probs.new_zeros, shapes)), probs=probs, lengths=lengths)


def fps(src: torch.Tensor, ptr: list[int], ratio: float = 0.5, random_start: bool = False) -> torch.Tensor:
    """Return the indices that farthest point sampling picks from each range of `ptr`."""
    require_type("fps", torch.Tensor, src=src)
    require_type("fps", list, ptr=ptr)
    require_type("fps", float, ratio=ratio)
    require_type("fps", bool, random_start=random_start)
    if len(ptr) < 2 or not 0 < ratio <= 1:
        raise refusal("op-argument-invalid", "poptorch.fps needs two or more offsets in ptr, and a ratio in (0, 1]")
    counts = [math.ceil((end - start) * ratio) for start, end in zip(ptr, ptr[1:])]
    if active_computation():
        ranges = zip(ptr, ptr[1:], counts)
        picked = [start + searches.farthest_points(src[start:end], count, random_start) for start, end, count in ranges]
        return torch.cat(picked).int()
    return run_op("fps", lambda: src.new_zeros(sum(counts), dtype=torch.int32), src=src)


def nearest(
    x: torch.Tensor,
    y: torch.Tensor,
    batch_x: list[int] | torch.Tensor | None = None,
    batch_y: list[int] | torch.Tensor | None = None,
) -> torch.Tensor:
    """Return the index of the point of `y` that is nearest to each point of `x`."""
    require_type("nearest", torch.Tensor, x=x, y=y)
    if active_computation():
        return searches.nearest_points(x, y, batch_x, batch_y).int()
    return run_op("nearest", lambda: x.new_zeros(len(x), dtype=torch.int32), x=x, y=y, batches=[batch_x, batch_y])
