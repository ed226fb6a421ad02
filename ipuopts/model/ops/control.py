"""Loops and branches on the device, and calls back to the host."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch.utils import _python_dispatch

from ipuopts.model.ops.errors import refusal, require_type
from ipuopts.model.ops.recording import active_computation, computing_for, is_traced, mark, recording_to, run_op
from ipuopts.model.ops.structure import map_tensors

Body = Callable[..., Any]


def for_loop(count: int, body: Body, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
    """Run `body` on its own results `count` times on an IPU. Anywhere else it runs once, as PopTorch's does."""
    if not isinstance(inputs, list):
        message = f"poptorch.for_loop takes a list of tensors, and got a {type(inputs).__name__} (Object is not list)"
        raise refusal("loop-inputs-not-tensors", message, "pass them in a list", ValueError)
    for position, item in enumerate(inputs):
        if not isinstance(item, torch.Tensor):
            message = (
                f"poptorch.for_loop takes a list of tensors, and got one with a {type(item).__name__} "
                f"(Object contained in list at index {position} is not torch.tensor)"
            )
            raise refusal("loop-inputs-not-tensors", message, "let the body take it from its closure", ValueError)
    carried = [tensor.clone() for tensor in inputs]
    if active_computation():
        for _ in range(count):
            carried = _copies(_as_list(body(*carried)))
        return carried
    mark("start_for_loop", inputs=carried)
    return end_for_loop(_as_list(body(*carried)), carried, count)


def end_for_loop(outputs: list[torch.Tensor], inputs: list[torch.Tensor], count: int) -> list[torch.Tensor]:
    """Return the results of a loop whose body has run once."""
    return run_op("end_for_loop", lambda: _copies(outputs), outputs=outputs, inputs=inputs, count=count)


def cond(
    condition: torch.Tensor,
    then_body: Body,
    then_inps: list[torch.Tensor],
    else_body: Body,
    else_inps: list[torch.Tensor],
) -> list[torch.Tensor]:
    """Return the results of one of two functions, chosen on the device. A trace holds both."""
    require_type("cond", list, ValueError, then_inps=then_inps, else_inps=else_inps)
    if active_computation():  # a branch gets its inputs by value
        then_inps, else_inps = _copies(then_inps), _copies(else_inps)
    if not is_traced():
        return _as_list(then_body(*then_inps) if condition else else_body(*else_inps))
    mark("start_if_block", condition=condition)
    mark("start_else_block", outputs=_as_list(then_body(*then_inps)))
    return end_if_block(_as_list(else_body(*else_inps)), condition)


def end_if_block(outputs: list[torch.Tensor], condition: torch.Tensor) -> list[torch.Tensor]:
    """Return the results of a branch, given those of its second half."""
    return run_op("end_if_block", lambda: _copies(outputs), outputs=outputs, condition=condition)


class CPU:
    """A function that runs on the host in the middle of an inference model."""

    def __init__(self, layer_to_call: Body, ID: str) -> None:
        self._layer_to_call, self._ID = layer_to_call, ID
        if isinstance(layer_to_call, torch.nn.Module):
            layer_to_call.requires_grad_(False)

    def __call__(self, *inputs: torch.Tensor, **ignored: object) -> Any:
        if computation := active_computation():
            with computing_for(None), _python_dispatch._disable_current_modes():
                results = self._layer_to_call(*(tensor.to("cpu", copy=True) for tensor in inputs))
            return map_tensors(results, lambda tensor: tensor.to(computation.device))
        if not is_traced():
            return self._layer_to_call(*inputs)

        def shapes_from_zeros() -> Any:
            with recording_to(None):
                zeros = [torch.zeros(tensor.shape, dtype=tensor.dtype) for tensor in inputs]
                return map_tensors(self._layer_to_call(*zeros), lambda tensor: torch.empty_like(tensor, device="meta"))

        return run_op("call_cpu_op", shapes_from_zeros, inputs=inputs, id=self._ID)


def _as_list(results: Any) -> list[torch.Tensor]:
    return list(results) if isinstance(results, (list, tuple)) else [results]


def _copies(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    return [tensor.clone() for tensor in tensors]
