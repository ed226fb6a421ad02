"""The hooks that `prepare_model` leaves on a model. They are plain objects, so the model can be copied and pickled."""

from __future__ import annotations

from types import ModuleType
from typing import Any, Callable

import torch
from torch import nn

from ipuopts.model.ops.blocks import as_block_hook
from ipuopts.model.ops.structure import map_tensors
from ipuopts.model.placement import Placement

# The attribute under which a module keeps the id of the block that we began on it.
_BLOCK_ID = "_ipuopts_block"


class _Checkpoint:
    def __init__(self, keep: Callable[[torch.Tensor], torch.Tensor]) -> None:
        self.keep = keep

    def __call__(self, module: nn.Module, inputs: object, outputs: object) -> Any:
        return map_tensors(outputs, self.keep)


class _BlockAfter:
    """Starts a block as a module returns, for whatever the model does next."""

    def __init__(self, block_class: Any, user_id: str, ipu: int) -> None:
        self.block_class, self.user_id, self.ipu = block_class, user_id, ipu

    def __call__(self, module: nn.Module, inputs: object, outputs: object) -> None:
        self.block_class.start(self.user_id, self.ipu)


class _InputCast:
    """Gives floating-point inputs the type that the weights have now, so that a later `model.float()` still works."""

    def __call__(self, model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> Any:
        if not _has_half_weights(model):
            return None
        return map_tensors(args if kwargs is None else (args, kwargs), _half)


def _has_half_weights(model: nn.Module) -> bool:
    return any(parameter.dtype == torch.float16 for parameter in model.parameters())


def _half(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.half() if tensor.is_floating_point() else tensor


def block_ids(placement: Placement) -> list[str]:
    """Return the ids of the blocks that `mark` begins."""
    return [*map(_id_before, placement.before), *map(_id_after, placement.after)]


def _id_before(name: str) -> str:
    return name or "the model"


def _id_after(name: str) -> str:
    return f"after {name}"


def mark(model: nn.Module, placement: Placement, poptorch: ModuleType) -> None:
    """Put a placement on a model, with PopTorch's blocks and ops or with ours. A block's id is its module's path."""
    for name, ipu in placement.before.items():
        module, user_id = model.get_submodule(name), _id_before(name)
        poptorch.BeginBlock(module, user_id, ipu)
        setattr(module, _BLOCK_ID, user_id)
    # Checkpoints come first, so that they are in the block that made their values.
    for name in placement.checkpoints:
        model.get_submodule(name).register_forward_hook(_Checkpoint(poptorch.recomputationCheckpoint))
    for name, ipu in placement.after.items():
        model.get_submodule(name).register_forward_hook(_BlockAfter(poptorch.Block, _id_after(name), ipu))


def make_half(model: nn.Module) -> None:
    """Cast a model to float16, and have it cast its floating-point inputs for as long as its weights have that type."""
    if is_made_half(model):
        return  # what the script has since cast back stays float32
    model.half()
    if _casts_inputs(model):
        return
    if hasattr(model, "_forward_pre_hooks_with_kwargs"):
        model.register_forward_pre_hook(_InputCast(), with_kwargs=True)
    else:  # torch 1.13 shows a hook only the positional inputs, which is how PopTorch passes all that have a name
        model.register_forward_pre_hook(_InputCast())


def is_made_half(model: nn.Module) -> bool:
    """Say whether `make_half` has cast a model, and its weights are still float16 at least in part."""
    return _casts_inputs(model) and _has_half_weights(model)


def _casts_inputs(model: nn.Module) -> bool:
    return any(isinstance(hook, _InputCast) for hook in model._forward_pre_hooks.values())


def unmark(model: nn.Module) -> None:
    """Take away the blocks and checkpoints of `mark`, and leave the model's own."""
    for module in model.modules():
        for key, hook in list(module._forward_pre_hooks.items()):
            if as_block_hook(hook) is not None and not has_own_block(module):
                del module._forward_pre_hooks[key]
        for key, hook in list(module._forward_hooks.items()):
            if isinstance(hook, (_Checkpoint, _BlockAfter)):
                del module._forward_hooks[key]
        vars(module).pop(_BLOCK_ID, None)


def has_own_block(module: nn.Module) -> bool:
    """Say whether something other than `mark` has begun a block on a module."""
    blocks = filter(None, map(as_block_hook, module._forward_pre_hooks.values()))
    return any(block.user_id is None or block.user_id != vars(module).get(_BLOCK_ID) for block in blocks)
