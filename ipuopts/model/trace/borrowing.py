"""Lend a model to the tracer, and give it back as it was.

A forward pass may change its model: Swin keeps device copies of its masks, and a rotary embedding its table.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Iterator

import torch
from torch import nn

from ipuopts.model.ops.blocks import as_block_hook
from ipuopts.model.trace.recorder import Recorder
from ipuopts.sdk.graph import Kind, Value

_CONTAINERS = (dict, list, set)
_MAY_REPLACE_BUFFERS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


@contextlib.contextmanager
def restored_afterwards(model: nn.Module) -> Iterator[None]:
    """Put back each module's attributes, and the contents of the dicts, lists and sets among them."""
    saved: dict[int, tuple[Any, Any]] = {}
    pending: list[Any] = [vars(module) for module in model.modules()]
    while pending:
        container = pending.pop()
        if id(container) not in saved:
            is_dict = isinstance(container, dict)
            saved[id(container)] = container, list(container.items() if is_dict else container)
            items = container.values() if is_dict else container
            pending.extend(item for item in items if _is_plain_container(item))
    try:
        yield
    finally:
        for container, contents in saved.values():
            container.clear()
            if isinstance(container, list):
                container.extend(contents)
            else:
                container.update(dict(contents) if isinstance(container, dict) else contents)


def _is_plain_container(value: object) -> bool:
    """A subclass from elsewhere, such as a frozen config, may refuse to be refilled."""
    return isinstance(value, _CONTAINERS) and type(value).__module__ in ("builtins", "collections")


def move_to_meta(model: nn.Module, recorder: Recorder) -> list[Value]:
    """Replace each parameter and buffer by a meta twin, keeping ties, and return their values."""
    twins: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
    values = []
    for name, kind, table, key in _slots(model):
        original = table[key]
        if id(original) not in twins:
            if nn.parameter.is_lazy(original):
                raise ValueError(f"{name} is lazy and has no size yet; call the model once before it is traced")
            twin = torch.empty(original.shape, dtype=original.dtype, device="meta")
            if kind == "parameter":
                twin = nn.Parameter(twin, original.requires_grad)
            vars(twin).update(vars(original))
            twins[id(original)] = original, twin
            values.append(recorder.declare(twin, kind, name))
        table[key] = twins[id(original)][1]
    return values


def follow_modules(model: nn.Module, recorder: Recorder) -> None:
    """Have the recorder know which module is running, and which blocks real PopTorch has put on them."""

    def enter(path: str, *_: object) -> None:
        recorder.running_modules.append(path)
        recorder.called_modules[path] = None

    def leave(path: str, *_: object) -> None:
        # The model may have caught an exception from an inner module, which then never left.
        while recorder.running_modules.pop() != path:
            pass

    for path, module in model.named_modules():
        hooks = module._forward_pre_hooks
        hooks.update({key: as_block_hook(hook) or hook for key, hook in hooks.items()})
        module.register_forward_pre_hook(functools.partial(enter, path), prepend=True)
        module.register_forward_hook(functools.partial(leave, path))


def fixed_weights(model: nn.Module) -> dict[str, tuple[Kind, torch.Tensor]]:
    """Return the parameters and buffers that PopTorch expects to find again after forward."""
    exempt = {id(module._buffers) for module in model.modules() if isinstance(module, _MAY_REPLACE_BUFFERS)}
    return {name: (kind, table[key]) for name, kind, table, key in _slots(model) if id(table) not in exempt}


def _slots(model: nn.Module) -> Iterator[tuple[str, Kind, dict[str, Any], str]]:
    for path, module in model.named_modules():
        tables: list[tuple[Kind, dict[str, Any]]] = [("parameter", module._parameters), ("buffer", module._buffers)]
        for kind, table in tables:
            for key, tensor in list(table.items()):
                if tensor is not None:
                    yield f"{path}.{key}" if path else key, kind, table, key
