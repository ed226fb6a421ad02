"""Where a config describes another model than the one that was traced."""

from __future__ import annotations

from typing import Iterator

from torch import nn

from ipuopts.config import Config
from ipuopts.diagnostics import ERROR, WARNING, Diagnostic, Origin
from ipuopts.model.names import is_for_another_model, unmatched_names
from ipuopts.model.reading import outline_of
from ipuopts.options.pipeline import layout_of
from ipuopts.rules.traced.agreement import LAYOUT_DIFFERS, PRECISION_DIFFERS
from ipuopts.sdk.graph import Trace
from ipuopts.sdk.layout import Layout
from ipuopts.trace.facts import types_of
from ipuopts.wording import counted, shown, suggestion


def differences(config: Config, model: object, trace: Trace, default: Origin) -> Iterator[Diagnostic]:
    """Compare one mode's config with its model. `default` is the place for a key that no file gives."""

    def place_of(key: str) -> Origin:
        return config.origin(key) if config.origin(key).file else default

    for key, message, fix in (*_other_stages(config, trace), *_unknown_names(config, model, trace)):
        yield Diagnostic.at(place_of(key), LAYOUT_DIFFERS, ERROR, message, key, fix)
    stated, types = config.given.get("precision"), types_of(trace)
    if stated is not None and types.weights is not None and types.precision != stated:
        message = (
            f"precision is {stated}, but the model keeps its weights in {types.weights} "
            f"and computes in {types.compute or types.weights}"
        )
        fix = "cast the model and its inputs" + (f", or state precision: {types.precision}" if types.precision else "")
        yield Diagnostic.at(place_of("precision"), PRECISION_DIFFERS, WARNING, message, "precision", fix)


def _other_stages(config: Config, trace: Trace) -> Iterator[tuple[str, str, str]]:
    stated, traced = layout_of(config.given), trace.stage_ipus
    if stated.key is None or _agrees(stated, traced, config):
        return
    if stated.key == "ipus_per_replica":
        claim = f"ipus_per_replica is {stated.ipus}"
    else:
        claim = f"{stated.key} gives stages on IPUs {shown(list(stated.path))}"
    if trace.blocks[-1].name is None:
        fix = "mark its stages, as ipuopts.prepare_model does"
        if stated.key == "ipus_per_replica":  # which does not say where a stage starts
            fix += f" with layers_per_ipu: [{', '.join(['auto'] * stated.ipus)}]"
        yield stated.key, f"{claim}, but the model opens no block", fix
    else:
        message = f"{claim}, but the model runs {counted(len(traced), 'stage')}, on IPUs {traced}"
        yield stated.key, message, f"change the model's blocks, or state stage_ipus: {traced}"


def _agrees(stated: Layout, traced: list[int], config: Config) -> bool:
    if stated.key == "ipus_per_replica":  # it gives no order, and may hold IPUs that only round the count up
        return stated.ipus // 2 < max(traced) + 1 <= stated.ipus
    if stated.key == "execution_phases":  # the stages of a phase run side by side
        return set(stated.path) == set(traced)
    if config.pinned_modules and stated.key not in ("stage_ipus", "execution_stages"):  # pins add stages anywhere
        return set(config.pinned_modules.values()) <= set(traced) and max(traced) == max(stated.path)
    path = list(stated.path)
    if stated.key == "layers_per_ipu":  # a stage without layers may hold something else, or not exist
        path = [ipu for ipu, layers in zip(path, config.layers_per_ipu) if layers != 0 or ipu in traced]
    # PopTorch counts from IPU 0 whether or not anything runs there.
    return _merged([0, *path]) == _merged([0, *traced])


def _merged(ipus: list[int]) -> list[int]:
    return [ipu for position, ipu in enumerate(ipus) if position == 0 or ipu != ipus[position - 1]]


def _unknown_names(config: Config, model: object, trace: Trace) -> Iterator[tuple[str, str, str]]:
    opened = [str(block.name) for block in trace.blocks if block.name is not None]
    phases = config.execution_phases if config.execution.endswith("phased") else ()
    listed = {"execution_stages": config.execution_stages, "execution_phases": [one for all_ in phases for one in all_]}
    for key, stages in listed.items():
        for name in [name for stage in stages for name in stage["blocks"] if name not in opened]:
            yield key, f"{key} names the block {shown(name)}, which the model never opens{suggestion(name, opened)}", ""
    if isinstance(model, nn.Module):
        for found in unmatched_names(outline_of(model), config):
            if not is_for_another_model(found, config):
                yield str(found.key), found.message, ""
