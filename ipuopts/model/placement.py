"""Where each stage starts in a model, by the config's `pipeline_splits` or `layers_per_ipu`."""

from __future__ import annotations

from itertools import accumulate
from typing import Any, Sequence

from ipuopts.config import Config
from ipuopts.diagnostics import ERROR, ConfigError, Diagnostic
from ipuopts.model.outline import Blocks, Outline
from ipuopts.sdk.layout import Layout
from ipuopts.wording import counted, nearest, shown

SPLITS, LAYERS = "pipeline_splits", "layers_per_ipu"
EXPLICIT_STAGES = ("execution_stages", "execution_phases")


def split_key(config: Config) -> str | None:
    """Return the key that divides the model, if one does."""
    if config.pipeline_splits:
        return SPLITS
    return LAYERS if config.layers_per_ipu else None


def stage_starts(outline: Outline, config: Config, layout: Layout) -> list[int] | None:
    """Return the position of each stage's first part, or None where the config leaves that to the model's code."""
    key, stages = split_key(config), len(layout.path)
    if key is None:
        return [0] if layout.ipus == 1 and stages == 1 else None
    stated = len(config.pipeline_splits) + 1 if key == SPLITS else len(config.layers_per_ipu)
    if stated > stages or (key == SPLITS and stated < stages):
        if layout.key in EXPLICIT_STAGES:
            return None
        message = f"{key} makes {counted(stated, 'stage')}, but {layout.key} has {stages}"
        raise ConfigError([_problem(config, key, "layout-conflict", message)])
    if key == SPLITS:
        return [0, *_split_positions(outline, config)]
    blocks = _blocks(outline, config)
    counts = layer_counts(blocks, config, layout)
    counts += [0] * (stages - len(counts))
    return [0, *(blocks.edges[done] for done in accumulate(counts[:-1]))]


def layer_counts(blocks: Blocks, config: Config, layout: Layout) -> list[int]:
    """Return `layers_per_ipu` as whole numbers. The last of the `auto` stages take what does not divide evenly."""
    items: list[Any] = list(config.layers_per_ipu)
    if len(items) == 1:
        items *= min(config.given.get("ipus_per_replica", 1), len(layout.path))
    autos = [stage for stage, item in enumerate(items) if item == "auto"]
    placed = sum(item for item in items if item != "auto")
    if placed > blocks.length or (placed < blocks.length and not autos):
        message = (
            f"{LAYERS} places {counted(placed, 'block')}, but the model's longest list of repeated blocks, "
            f"{blocks.name or 'the model itself'}, has {blocks.length}"
        )
        fix = f"counts that add up to {blocks.length}, or {SPLITS} in their place"
        raise ConfigError([_problem(config, LAYERS, "layout-conflict", message, fix)])
    share, rest = divmod(blocks.length - placed, len(autos) or 1)
    for index, stage in enumerate(reversed(autos)):
        items[stage] = share + (index < rest)
    return items


def _blocks(outline: Outline, config: Config) -> Blocks:
    if outline.blocks is None:
        message = f"{LAYERS} divides a list of repeated blocks, and the model has none"
        raise ConfigError([_problem(config, LAYERS, "layout-conflict", message, f"{SPLITS} in its place")])
    return outline.blocks


def _split_positions(outline: Outline, config: Config) -> list[int]:
    positions: dict[str, int] = {}
    # A model that is wrapped with its loss keeps the names that it has alone.
    for prefix in ("", *outline.wrappers):
        for position, part in enumerate(outline.parts):
            if position and part.name.startswith(prefix):
                positions.setdefault(_dotted(part.name[len(prefix) :]), position)
    names: Sequence[str] = config.pipeline_splits
    problems = [_unknown_name(config, name, positions) for name in names if _dotted(name) not in positions]
    known = [name for name in names if _dotted(name) in positions]
    for earlier, later in zip(known, known[1:]):
        first, second = positions[_dotted(earlier)], positions[_dotted(later)]
        if first >= second:
            fault = "twice" if first == second else f"after {shown(earlier)}, but the model declares it before"
            fix = "name each module once, in the model's order"
            problems.append(_problem(config, SPLITS, "layout-conflict", f"{SPLITS} names {shown(later)} {fault}", fix))
    if problems:
        raise ConfigError(problems)
    return [positions[_dotted(name)] for name in names]


def _dotted(name: str) -> str:
    return name.replace("/", ".")


def _unknown_name(config: Config, name: str, positions: dict[str, int]) -> Diagnostic:
    message = f"{SPLITS} names {shown(name)}, which is no module of the model"
    match = nearest(_dotted(name), positions)
    if match:
        message += f"; did you mean {match.replace('.', '/') if '/' in name else match}?"
    else:
        message += f"; its top-level modules are {shown([known for known in positions if '.' not in known])}"
    return _problem(config, SPLITS, "invalid-value", message)


def _problem(config: Config, key: str, rule: str, message: str, fix: str = "") -> Diagnostic:
    return Diagnostic.at(config.origin(key), rule, ERROR, message, key, fix)
