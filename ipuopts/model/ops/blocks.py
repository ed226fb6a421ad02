"""Blocks: the marks that put parts of a model on IPUs."""

from __future__ import annotations

import functools
from typing import Any, Callable, TypeVar

from torch import nn

from ipuopts.diagnostics import Origin
from ipuopts.model.callers import user_place
from ipuopts.model.ops.errors import refusal, require_type
from ipuopts.model.ops.recording import active_recorder

T = TypeVar("T")


class Block(nn.Module):
    """`with Block("encoder", ipu_id=1):` puts the ops inside in a block. Ops after it need another block."""

    def __init__(self, user_id: str | None = None, ipu_id: int | None = None) -> None:
        super().__init__()
        self._user_id, self._ipu_id = user_id, ipu_id

    @staticmethod
    def useAutoId() -> None:
        """Number the blocks that have no id from "0" again."""
        recorder = active_recorder()
        if recorder is not None:
            recorder.blocks.restart_ids()

    @staticmethod
    def start(user_id: str | None = None, ipu_id: int | None = None) -> None:
        """Open a block that lasts until the next one."""
        recorder = active_recorder()
        if recorder is not None:
            recorder.blocks.open(user_id, ipu_id, recorder.place())

    def __enter__(self) -> None:
        self.start(self._user_id, self._ipu_id)

    def __exit__(self, *exception: object) -> None:
        recorder = active_recorder()
        if recorder is not None:
            recorder.blocks.close()


class BlockHook:
    """What `BeginBlock` leaves on a module: a hook that opens the block before each call."""

    def __init__(self, user_id: str | None, ipu_id: int | None, place: Origin | None = None) -> None:
        self.user_id, self.ipu_id = user_id, ipu_id
        self.place = place  # where BeginBlock was called; PopTorch's own hooks do not say

    def __call__(self, module: object = None, arguments: object = None) -> None:
        recorder = active_recorder()
        if recorder is not None:
            user_id = self.user_id
            if user_id is None:
                user_id = recorder.blocks.automatic_id_of(self)
            recorder.blocks.open(user_id, self.ipu_id, self.place or recorder.place())

    def __repr__(self) -> str:
        return f"BeginBlock(user_id={self.user_id}, ipu_id={self.ipu_id})"


class _FunctionInBlock(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def BeginBlock(layer_to_call: Callable[..., Any], user_id: str | None = None, ipu_id: int | None = None) -> nn.Module:
    """Open a block each time that a module is called, and return the module. The block lasts until the next one."""
    if callable(layer_to_call) and not isinstance(layer_to_call, nn.Module):
        layer_to_call = _FunctionInBlock(layer_to_call)
    require_type("BeginBlock", nn.Module, layer_to_call=layer_to_call)
    assert isinstance(layer_to_call, nn.Module)
    earlier = block_of(layer_to_call)
    if earlier is not None:
        where = f", at {earlier.place}" if earlier.place else ""
        message = f"this {type(layer_to_call).__name__} has already been assigned to a block{where}"
        raise refusal("block-assigned-twice", message, "call poptorch.removeBlocks on it first")
    layer_to_call.register_forward_pre_hook(BlockHook(user_id, ipu_id, user_place()))
    return layer_to_call


def BlockFunction(
    user_id: str | None = None, ipu_id: int | None = None
) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Return a decorator that runs a function inside `with Block(user_id, ipu_id)`."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        @functools.wraps(function)
        def in_block(*args: Any, **kwargs: Any) -> T:
            with Block(user_id, ipu_id):
                return function(*args, **kwargs)

        return in_block

    return decorate


def removeBlocks(module: nn.Module) -> None:
    """Undo `BeginBlock` on a module and on all that it holds."""
    require_type("removeBlocks", nn.Module, AssertionError, module=module)
    for part in module.modules():
        for key, hook in list(part._forward_pre_hooks.items()):
            if as_block_hook(hook) is not None:
                del part._forward_pre_hooks[key]


def block_of(module: nn.Module) -> BlockHook | None:
    """Return the block that a module begins, whether this `BeginBlock` marked it or PopTorch's."""
    return next(filter(None, map(as_block_hook, module._forward_pre_hooks.values())), None)


def as_block_hook(hook: Any) -> BlockHook | None:
    """Return a hook if it is a block's, or our equal of it if it is that of a block of PopTorch's."""
    if isinstance(hook, BlockHook):
        return hook
    if (type(hook).__module__, type(hook).__name__) == ("poptorch.ops", "_BlockHook"):
        return BlockHook(hook._user_id, hook._ipu_id)
    return None
