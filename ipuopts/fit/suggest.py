"""What `--suggest` proposes: the best split, and for a refused config, what would bring it under the bound."""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple

from ipuopts.config.loading import Loader
from ipuopts.fit.bound import Bound, lower_bound
from ipuopts.fit.costs import total
from ipuopts.fit.splitting import Split, best_split, key_to_propose
from ipuopts.fit.target import C600, CANNOT_FIT, Target, target_of
from ipuopts.model.placement import EXPLICIT_STAGES, LAYERS, SPLITS, layer_counts, split_key
from ipuopts.sdk.hardware import MOST_IPUS_PER_PROCESS
from ipuopts.sdk.layout import Layout, least_accumulation

# Each ladder is climbed only as far as it must be, since every step costs speed.
_SHARDING = (
    {"enable_optimizer_rts": True},
    {"accumulator_location.replicated_tensor_sharding": True},
    {"weight_location.replicated_tensor_sharding": True},
)
_OFFLOADING = ({"offload_optimizer": True}, {"accumulator_location.on_chip": False}, {"weight_location.on_chip": False})


class Remedy(NamedTuple):
    """Overrides that bring the config under the bound, with the IPUs of a replica and the fullest one's bytes."""

    changes: dict[str, Any]
    ipus: int
    fullest: int


class Suggestion(NamedTuple):
    """`split` is None where the model has fewer modules than stages. `is_current` says the config has it already."""

    key: str
    split: Split | None
    is_current: bool
    fewest_ipus: Remedy | None
    settings: list[Remedy]


def suggest(bound: Bound) -> Suggestion:
    key = key_to_propose(bound.outline, bound.target.config)
    split = _resplit(bound, key)
    is_current = bound.is_placed and (split is None or split.fullest >= bound.fullest)
    if is_current and split_key(bound.target.config):
        split = Split(key, _current(bound), bound.fullest, split is None or split.is_exact)
    if bound.verdict != CANNOT_FIT:
        return Suggestion(key, split, is_current, None, [])
    return Suggestion(key, split, is_current, _fewest_ipus(bound, key), list(_settings(bound, key)))


def _current(bound: Bound) -> list[Any]:
    config, blocks = bound.target.config, bound.outline.blocks
    if split_key(config) == LAYERS and blocks is not None:
        return layer_counts(blocks, config, bound.target.layout)
    return list(config.pipeline_splits)


def _returns_to_first_ipu(path: tuple[int, ...]) -> bool:
    return len(path) > 2 and path == (*range(len(path) - 1), 0)


def _resplit(bound: Bound, key: str, at_most: int | None = None) -> Split | None:
    """Return the best split over the stages that the config has."""
    path = bound.target.layout.path
    has_counts = bound.is_placed and split_key(bound.target.config) == LAYERS
    layer_stages = len(_current(bound)) if has_counts else len(path)
    return best_split(bound.outline, bound.target, key, path, layer_stages, at_most)


def _changed(target: Target, changes: dict[str, Any]) -> Target:
    return target_of(Loader.with_overrides(changes).load(target.config), target.mode)


def _fewest_ipus(bound: Bound, key: str) -> Remedy | None:
    """Try each count in turn, since more IPUs can bring accumulators, or leave a process fewer replicas to shard on."""
    target, given = bound.target, bound.target.config.given
    if target.layout.key in EXPLICIT_STAGES:
        return None
    for ipus in range(1, MOST_IPUS_PER_PROCESS + 1):
        path = tuple(range(ipus))
        if ipus > 1 and _returns_to_first_ipu(target.layout.path):
            path += (0,)
        changes: dict[str, Any] = {}
        if "stage_ipus" in given:
            changes["stage_ipus"] = list(path)
        if "ipus_per_replica" in given:
            changes["ipus_per_replica"] = ipus
        if key == SPLITS and LAYERS in given:
            changes["unset"] = [LAYERS]
        least = least_accumulation(Layout(path).stages)
        if target.settings.training and target.settings.pipelined and target.settings.accumulation < least:
            changes["gradient_accumulation"] = least
        resized = _changed(target, {**changes, "stage_ipus": list(path), "ipus_per_replica": ipus})
        split = best_split(bound.outline, resized, key, path, ipus, target.capacity)
        if split is not None:
            return Remedy({key: split.value, **changes}, ipus, split.fullest)
    return None


def _settings(bound: Bound, key: str) -> Iterator[Remedy]:
    target = bound.target
    for ladder in (_SHARDING, _OFFLOADING) if target.chip != C600 else (_SHARDING,):
        changes: dict[str, Any] = {}
        reached = bound
        for step in ladder:
            tried = lower_bound(bound.outline, _changed(target, {**changes, **step}))
            if total(tried.loads).bytes >= total(reached.loads).bytes:
                continue
            changes, reached = {**changes, **step}, tried
            if tried.verdict != CANNOT_FIT and tried.is_placed:
                yield Remedy(changes, target.layout.ipus, tried.fullest)
                break
            split = _resplit(tried, key, target.capacity)
            if split is not None:
                yield Remedy({**changes, key: split.value}, target.layout.ipus, split.fullest)
                break
