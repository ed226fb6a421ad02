"""The split of a model that leaves the least on its fullest IPU, as a value for one of the two layout keys."""

from __future__ import annotations

from collections import Counter
from itertools import accumulate
from typing import Any, NamedTuple, Sequence

from ipuopts.config import Config
from ipuopts.fit.partition import partition
from ipuopts.fit.target import Target
from ipuopts.model.outline import Blocks, Outline
from ipuopts.model.placement import LAYERS, SPLITS, split_key


class Split(NamedTuple):
    key: str
    value: list[Any]
    fullest: int
    is_exact: bool = True


def key_to_propose(outline: Outline, config: Config) -> str:
    """Return the config's own key, or else the one that suits the model."""
    key, blocks = split_key(config), outline.blocks
    if key is not None and (key == SPLITS or blocks is not None):
        return key
    if SPLITS in config.given or blocks is None or blocks.length < 2:
        return SPLITS
    return LAYERS if 2 * outline.parameters(blocks.edges[0], blocks.edges[-1]) > outline.parameters() else SPLITS


def best_split(
    outline: Outline, target: Target, key: str, path: Sequence[int], layer_stages: int, at_most: int | None = None
) -> Split | None:
    """Return None if no split stays within `at_most`, or if the model has too few modules for the stages.

    `layer_stages` is how many of the path's leading stages take blocks.
    """
    sizes = (sum(target.costs.of(tensor).bytes for tensor in part.tensors) for part in outline.parts)
    before = [0, *accumulate(sizes)]
    if key == LAYERS and outline.blocks is not None:
        return _best_layers(outline.blocks, before, path, layer_stages, at_most)
    return _best_names(outline, before, path, target.config.pipeline_splits, at_most)


def _between(before: Sequence[int], edges: Sequence[int]) -> list[int]:
    return [before[end] - before[start] for start, end in zip(edges, edges[1:])]


def _best_layers(
    blocks: Blocks, before: Sequence[int], path: Sequence[int], stages: int, at_most: int | None
) -> Split | None:
    fixed = Counter({path[0]: before[blocks.edges[0]]})
    fixed[path[-1]] += before[-1] - before[blocks.edges[-1]]
    sizes, path = _between(before, blocks.edges), path[:stages]
    best = partition(sizes, path, fixed, [0] * stages, at_most)
    if best is None:
        return None
    # Among equals, take one that leaves no stage idle.
    wishes = ([1] * stages, [int(not fixed[ipu]) for ipu in path])
    equal = next(filter(None, (partition(sizes, path, fixed, least, best.fullest) for least in wishes)), best)
    return Split(LAYERS, equal.counts, equal.fullest, best.is_exact)


def _best_names(
    outline: Outline, before: Sequence[int], path: Sequence[int], given: Sequence[str], at_most: int | None
) -> Split | None:
    depths = {position: outline.parts[position].name.count(".") for position in _cuts(outline)}

    def cut(deepest: int, limit: int | None) -> Split | None:
        edges = [0, *(position for position, depth in depths.items() if depth <= deepest), len(outline.parts)]
        found = partition(_between(before, edges), path, {}, [1] * len(path), limit)
        if found is None:
            return None
        names = [outline.parts[edges[done]].name for done in accumulate(found.counts[:-1])]
        return Split(SPLITS, _in_style(names, given, outline), found.fullest, found.is_exact)

    deepest = max(depths.values(), default=0)
    best = cut(deepest, at_most)
    if best is None:
        return None
    # Among equals, take the one that cuts between the largest modules.
    equal = next(filter(None, (cut(depth, best.fullest) for depth in range(deepest))), best)
    return equal._replace(is_exact=best.is_exact)


def _cuts(outline: Outline) -> list[int]:
    """Return, for each gap between parameters, the outermost module that can start a stage there."""
    cuts: list[int] = []
    gap: list[int] = []
    has_passed_parameters = False
    for position, part in enumerate(outline.parts):
        if part.can_start_stage and has_passed_parameters:
            gap.append(position)
        if part.tensors:
            owners = [start for start in gap if f"{part.name}.".startswith(f"{outline.parts[start].name}.")]
            cuts += (owners or gap)[:1]
            gap, has_passed_parameters = [], True
    return cuts


def _in_style(names: list[str], given: Sequence[str], outline: Outline) -> list[str]:
    """Write names as the config does: with its separator, and from the wrapper or the model inside it."""
    known = {part.name for part in outline.parts}
    first = given[0].replace("/", ".") if given else ""
    prefix = next((prefix for prefix in ("", *outline.wrappers) if prefix + first in known), "")
    short = [name[len(prefix) :] for name in names]
    if all(name.startswith(prefix) for name in names) and known.isdisjoint(short):
        names = short
    separator = "." if any("." in name for name in given) else "/"
    return [name.replace(".", separator) for name in names]
