"""What PopTorch expects of a model's modules, parameters and buffers, before forward and after it."""

from __future__ import annotations

from typing import Dict, Tuple

import torch
from torch import nn
from torch.jit._script import RecursiveScriptModule

from ipuopts.diagnostics import Origin
from ipuopts.sdk.graph import Kind, Site
from ipuopts.trace.borrowing import slots
from ipuopts.trace.recorder import Recorder

Weights = Dict[str, Tuple[Kind, torch.Tensor]]

_MAY_REPLACE_BUFFERS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def note_unmovable_parts(model: nn.Module, recorder: Recorder, names_scopes: bool) -> None:
    """Note the parts that PopTorch fails on as it moves a model to the IPU and back."""
    first_names: dict[int, str] = {}
    for name, buffer in model.named_buffers(remove_duplicate=False):
        first = first_names.setdefault(id(buffer), name)
        if first != name:
            fix = "register it, or its module, under one name only; or give each its own clone()"
            recorder.fault("buffer-shared", f"the buffers {first} and {name} are one tensor", fix)
            break
    for name, kind, table, key in slots(model):
        if table[key].layout != torch.strided:
            message = f"the {kind} {name} is sparse, and an IPU has only dense tensors"
            recorder.fault("input-dtype-unsupported", message, "keep its to_dense(), or its indices and values")
    scripted = [name for name, module in model.named_modules() if isinstance(module, RecursiveScriptModule)]
    if scripted and (names_scopes or not scripted[0]):
        message = f"{f'the module {scripted[0]}' if scripted[0] else 'the model'} comes from torch.jit.script"
        fix = "use the plain module" + (", or call options.disableModuleNamescope()" if scripted[0] else "")
        recorder.fault("scripted-module", message, fix)


def fixed_weights(model: nn.Module) -> Weights:
    """Return the parameters and buffers that PopTorch expects to find again after forward."""
    exempt = {id(module._buffers) for module in model.modules() if isinstance(module, _MAY_REPLACE_BUFFERS)}
    return {name: (kind, table[key]) for name, kind, table, key in slots(model) if id(table) not in exempt}


def note_changed_weights(before: Weights, after: Weights, recorder: Recorder, forward: Origin) -> None:
    """`forward` is the line for a change whose own is not known."""

    def site_of(tensor: torch.Tensor) -> Site:
        maker = recorder.maker_of(recorder.value_of(tensor))
        return Site(forward) if maker is None else maker.site

    for name, (kind, _) in before.items():
        if name not in after:
            message = f"forward removes the {kind} {name}"
            recorder.fault("buffer-removed-in-forward", message, "leave it there", Site(forward))
    for name, (kind, tensor) in after.items():
        attribute = name.rpartition(".")[2]
        if name in before and before[name][1] is not tensor:
            message = f"forward puts another tensor in the {kind} {attribute}"
            fix = f"write into it, with {attribute}.copy_(...)"
            recorder.fault("buffer-reassigned-in-forward", message, fix, site_of(tensor))
        elif name not in before and tensor.is_meta:
            fix = "make it in __init__, or keep it in a plain attribute"
            recorder.fault("buffer-made-in-forward", f"forward adds the {kind} {attribute}", fix, site_of(tensor))
