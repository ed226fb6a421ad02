"""What `--suggest` proposes: the best split, and for a refused config, what would bring it under the bound."""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple

from ipuopts.diagnostics import ConfigError
from ipuopts.fit.placing import Subject, changed, lower_bound, stray_weights
from ipuopts.fit.splitting import Split, best_split, filling_batch, key_to_propose
from ipuopts.model.placement import layer_blocks, layer_counts, split_key, stated_counts
from ipuopts.options.pipeline import EXPLICIT_STAGES, LAYERS, SPLITS
from ipuopts.rules.bound.costs import total
from ipuopts.rules.bound.loads import C600, CANNOT_FIT, Bound, bound_of, stated_chip
from ipuopts.rules.job import Job
from ipuopts.sdk.hardware import MOST_IPUS_PER_PROCESS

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
    """All that is proposed for one config."""

    key: str
    split: Split | None
    """None where the model cannot be cut into so many stages."""
    is_current: bool
    """Whether the model is already placed as `split` says."""
    fewest_ipus: Remedy | None
    settings: list[Remedy]


def suggest(subject: Subject, bound: Bound, job: Job) -> Suggestion:
    """`job` is the config as it was given. Its stages are kept, and the model's own only if it states none."""
    if job.layout.key is None:
        job = bound.job
    key = key_to_propose(subject, job)
    split, current = _resplit(subject, job, key), _current(subject, bound, job)
    is_current = current is not None and (split is None or _rank(subject, bound) <= _rank(subject, split.bound))
    if current is not None and is_current:
        key, split = current.key, current._replace(is_exact=split is None or split.is_exact)
    if bound.verdict != CANNOT_FIT:
        return Suggestion(key, split, is_current, None, [])
    return Suggestion(key, split, is_current, _fewest_ipus(subject, job), list(_settings(subject, bound, job)))


def _rank(subject: Subject, bound: Bound) -> tuple[bool, bool, int, int]:
    """Order placements as `best_split` does, the best first."""
    is_over = bound.verdict == CANNOT_FIT
    first, second = (bound.fullest, bound.busiest) if is_over else (bound.busiest, bound.fullest)
    return bool(stray_weights(subject, bound)), is_over, first, second


def _current(subject: Subject, bound: Bound, job: Job) -> Split | None:
    """Return the config's own split, if it has one and the model's blocks do not say otherwise."""
    subject, config, key = subject._replace(own_seats=None), job.config, split_key(job.config)
    try:
        if key is None or not bound.is_placed or lower_bound(subject, job).loads != bound.loads:
            return None
    except ConfigError:
        return None
    if key == SPLITS:
        return Split(key, {key: list(config.pipeline_splits)}, bound)
    counts = layer_counts(layer_blocks(subject.outline, config, job.layout), config, job.layout)
    return Split(key, {key: counts}, bound)


def _resplit(subject: Subject, job: Job, key: str, must_fit: bool = False) -> Split | None:
    """Return the best split over the stages that the config has."""
    config, layout = job.config, job.layout
    stages = len(set(layout.path)) if config.pinned_modules else len(layout.path)
    if key == LAYERS == split_key(config) and layout.key not in EXPLICIT_STAGES:
        stages = len(stated_counts(config, layout))
    return best_split(subject, job, key, stages, must_fit)


def _returns_to_first_ipu(path: tuple[int, ...]) -> bool:
    return len(path) > 2 and path[-1] == 0


def _fewest_ipus(subject: Subject, job: Job) -> Remedy | None:
    """Try each count in turn, since more IPUs can bring accumulators, or leave a process fewer replicas to shard on."""
    if job.layout.key in EXPLICIT_STAGES:
        return None
    given = job.config.given
    for ipus in range(1 + max(job.config.pinned_modules.values(), default=0), MOST_IPUS_PER_PROCESS + 1):
        path = list(range(ipus))
        if ipus > 1 and _returns_to_first_ipu(job.layout.path):
            path.append(0)
        layout = {"stage_ipus": path, "ipus_per_replica": ipus}
        changes: dict[str, Any] = {name: value for name, value in layout.items() if name in given}
        changes.update(filling_batch(changed(job, layout), 0))
        resized = changed(job, {**changes, **layout})
        spread = bound_of(resized, subject.trace, None)
        if max(load.one_op for load in spread.loads) > spread.capacity:
            break
        if spread.verdict == CANNOT_FIT:
            continue
        key = key_to_propose(subject, resized)
        split = best_split(subject, resized, key, ipus if key == LAYERS else len(path), must_fit=True)
        if split is not None:
            changes = {key: split.value, **changes, **split.changes}
            if key == SPLITS and LAYERS in given:
                changes["unset"] = [LAYERS]
            return Remedy(changes, ipus, split.bound.fullest)
    return None


def _settings(subject: Subject, bound: Bound, job: Job) -> Iterator[Remedy]:
    for ladder in (_SHARDING, _OFFLOADING) if stated_chip(job) != C600 else (_SHARDING,):
        changes: dict[str, Any] = {}
        reached = bound
        for step in ladder:
            moved = changed(job, {**changes, **step})
            tried = lower_bound(subject, moved)
            if total(tried.loads).bytes >= total(reached.loads).bytes:
                continue
            changes, reached = {**changes, **step}, tried
            if tried.verdict != CANNOT_FIT and tried.is_placed and not stray_weights(subject, tried):
                yield Remedy(changes, len(tried.loads), tried.fullest)
                break
            split = _resplit(subject, moved, key_to_propose(subject, moved), must_fit=True)
            if split is not None:
                yield Remedy({**changes, **split.changes}, len(split.bound.loads), split.bound.fullest)
                break
