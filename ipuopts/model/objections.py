"""What `prepare_model` cannot do, or can do only in a way that the user may not expect."""

from __future__ import annotations

import itertools
from typing import Iterator

import torch
from torch import nn

from ipuopts.config import Config
from ipuopts.diagnostics import ERROR, WARNING, Diagnostic, Severity
from ipuopts.fixes import Fix, set_key
from ipuopts.model import marks
from ipuopts.model.outline import Outline, is_inside
from ipuopts.model.placement import Placement, described, layer_blocks, split_key, split_weights
from ipuopts.options.pipeline import EXPLICIT_STAGES, LAYER_MODULES, LAYERS, PINS, SPLITS
from ipuopts.rules.job import Job
from ipuopts.sdk.layout import Layout, least_accumulation
from ipuopts.sdk.strategy import strategy_of
from ipuopts.wording import listed


def objections(model: nn.Module, outline: Outline, placement: Placement, job: Job) -> Iterator[Diagnostic]:
    """Yield the errors and warnings on a placement that is not yet on the model."""
    yield from _own_blocks(model, placement, job.config)
    yield from _unlisted_blocks(placement, job)
    yield from _undivided_lists(outline, job)
    yield from _unplaced(model, placement, job)
    yield from _layout_findings(outline, placement, job)
    yield from _precision_findings(model, job.config)


def _unlisted_blocks(placement: Placement, job: Job) -> Iterator[Diagnostic]:
    known = strategy_of(job.plan.settings).slots
    missing = [name for name in marks.block_ids(placement) if known and name not in known]
    if missing:
        key = "execution_phases" if job.phased else "execution_stages"
        message = f"prepare_model names each block by its module's path, and {key} lacks {listed(missing)}"
        yield _finding(job.config, key, "block-unknown", message, f"list those, or remove {key}", ERROR)


def _undivided_lists(outline: Outline, job: Job) -> Iterator[Diagnostic]:
    config = job.config
    if split_key(config) == LAYERS and not config.layer_modules:
        blocks, in_all = layer_blocks(outline, config, job.layout), sum(map(len, outline.block_lists))
        if len(blocks) != in_all:
            message = f"{LAYERS} divides only the {described(blocks)}, and the model's lists have {in_all}"
            fix = f"give counts that add up to {in_all}, or name the blocks in {LAYER_MODULES}"
            yield _finding(config, LAYERS, "layout-differs-from-model", message, fix)


def _own_blocks(model: nn.Module, placement: Placement, config: Config) -> Iterator[Diagnostic]:
    taken = [name for name in placement.before if marks.has_own_block(model.get_submodule(name))]
    if taken:
        key = split_key(config) or PINS
        message = f"{key} starts a block at {taken[0] or 'the model'}, where the model's own code has begun one"
        fix = "call poptorch.removeBlocks(model) first, or leave the placement to the model"
        yield _finding(config, key, "block-assigned-twice", message, fix, ERROR)


def _unplaced(model: nn.Module, placement: Placement, job: Job) -> Iterator[Diagnostic]:
    layout = job.layout
    if layout.key and layout.is_spread and not placement.has_blocks:
        if layout.key not in EXPLICIT_STAGES and not any(map(marks.has_own_block, model.modules())):
            message = (
                f"{layout.key} asks for {layout.ipus} IPUs, but nothing says where their stages start, "
                "so prepare_model marks none"
            )
            fix = f"give {LAYERS}, such as {['auto'] * layout.ipus}, or {SPLITS}".replace("'", "")
            yield _finding(job.config, layout.key, "layout-differs-from-model", message, fix)


def _layout_findings(outline: Outline, placement: Placement, job: Job) -> Iterator[Diagnostic]:
    """These go by the order of declaration, which may not be that of the forward pass. So they only warn."""
    if not job.pipelined or not placement.has_blocks:
        return
    config, steps = job.config, outline.declared_steps()
    seats = placement.seats(steps)
    for module, parameter, home in split_weights(steps, seats):
        if is_inside(module, parameter.rpartition(".")[0]):
            continue  # as in Hugging Face's heads, which hold their decoder's bias and never read it themselves
        message = f"{module} shares {parameter}, which is on IPU {home}, and a pipeline keeps a weight on one IPU"
        key = split_key(config) or PINS
        yield _finding(config, key, "weight-on-two-ipus", message, set_key(f"{PINS}.{module}", home))

    path = [ipu for ipu, _ in itertools.groupby(seat.ipu for seat in seats)]
    stages = Layout(tuple(path)).stages
    is_too_short = job.accumulation < least_accumulation(stages) if job.training else job.iterations < stages
    if config.pinned_modules and stages > job.layout.stages and is_too_short:
        message = (
            f"with {PINS} the model has {stages} stages, but the config's batch "
            f"is made for {job.layout.stages} and cannot fill them"
        )
        yield _finding(config, PINS, "layout-differs-from-model", message, set_key("stage_ipus", path))


def _precision_findings(model: nn.Module, config: Config) -> Iterator[Diagnostic]:
    types = {parameter.dtype for parameter in model.parameters()}
    if config.precision == "16.32":
        message = "precision 16.32 needs casts inside the model, which prepare_model cannot add"
        fix = 'use 16.16 or 32.32, or cast in the model\'s own forward and call prepare_model with unset="precision"'
        yield _finding(config, "precision", "precision-differs-from-model", message, fix, ERROR)
    elif config.precision and {torch.float16, torch.float32} <= types and not marks.is_made_half(model):
        message = f"the model mixes float16 and float32 weights, and precision {config.precision} gives all one type"
        fix = "cast the parts that need the other type after prepare_model"
        yield _finding(config, "precision", "precision-differs-from-model", message, fix)


def _finding(
    config: Config, key: str, rule: str, message: str, fix: Fix | str, severity: Severity = WARNING
) -> Diagnostic:
    return Diagnostic.at(config.origin(key), rule, severity, message, key, fix)
