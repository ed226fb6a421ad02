"""Lend a model to the tracer, and give it back as it was.

A forward pass may change its model: Swin keeps device copies of its masks, and a rotary embedding its table.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from argparse import Namespace
from collections import OrderedDict, defaultdict, deque
from types import SimpleNamespace
from typing import Any, Callable, Iterator

import torch
from torch import nn

from ipuopts.model.callers import is_users_class
from ipuopts.model.ops.blocks import as_block_hook
from ipuopts.sdk.graph import Kind, Value
from ipuopts.trace.recorder import Recorder

_CONTAINERS = (dict, list, set, OrderedDict, defaultdict, deque)
_HOLDERS = (nn.Module, SimpleNamespace, Namespace)


@contextlib.contextmanager
def restored_afterwards(model: nn.Module) -> Iterator[None]:
    """Put back each module's attributes, and what they hold in containers and in objects of the user's classes."""
    saved = [(container, _contents(container)) for container in _containers_of(model)]
    weights = [(table, key, table[key]) for _, _, table, key in slots(model)]  # TorchScript keeps them in no dict
    try:
        yield
    finally:
        for container, contents in saved:
            now = _contents(container)
            if len(now) != len(contents) or not all(map(operator.is_, now, contents)):
                _refill(container, contents)
        for table, key, tensor in weights:
            table[key] = tensor


def _containers_of(model: nn.Module) -> Iterator[Any]:
    is_users: Callable[[type], bool] = functools.lru_cache(None)(is_users_class)
    seen = set()
    pending: list[Any] = list(model.modules())
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if type(value) in _CONTAINERS:  # a subclass, such as a frozen config, may refuse to be refilled
            yield value
            pending.extend(_contents(value))
        elif isinstance(value, tuple):
            pending.extend(value)
        elif hasattr(value, "__dict__") and (isinstance(value, _HOLDERS) or is_users(type(value))):
            pending.append(vars(value))


def _contents(container: Any) -> list[Any]:
    """Those of a dict are its keys and then its values."""
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _refill(container: Any, contents: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        container.update(zip(contents, contents[len(contents) // 2 :]))
    elif isinstance(container, set):
        container.update(contents)
    else:
        container.extend(contents)


def move_to_meta(model: nn.Module, recorder: Recorder) -> list[Value]:
    """Replace each parameter and buffer by a meta twin, keeping ties, and return their values."""
    twins: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
    values = []
    for name, kind, table, key in slots(model):
        original = table[key]
        if id(original) not in twins:
            if nn.parameter.is_lazy(original):
                raise ValueError(f"{name} is lazy and has no size yet; call the model once before it is traced")
            twin = recorder.twin_of(original)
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
        if isinstance(module, torch.jit.ScriptModule):
            continue  # it takes no hooks
        hooks = module._forward_pre_hooks
        hooks.update({key: as_block_hook(hook) or hook for key, hook in hooks.items()})
        module.register_forward_pre_hook(functools.partial(enter, path), prepend=True)
        module.register_forward_hook(functools.partial(leave, path))


def slots(model: nn.Module) -> Iterator[tuple[str, Kind, dict[str, Any], str]]:
    """Yield the name and kind of each parameter and buffer, with the table and the key that hold it."""
    for path, module in model.named_modules():
        tables: list[tuple[Kind, dict[str, Any]]] = [("parameter", module._parameters), ("buffer", module._buffers)]
        for kind, table in tables:
            for key, tensor in list(table.items()):
                if tensor is not None:
                    yield f"{path}.{key}" if path else key, kind, table, key
