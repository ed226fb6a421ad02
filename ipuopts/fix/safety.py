"""What a fix changes besides speed and memory. A fix that changes anything else is applied only on request."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Iterator

from ipuopts.config import Config
from ipuopts.diagnostics import Diagnostic
from ipuopts.fix.workspace import Checked
from ipuopts.options.names import spelled
from ipuopts.rules.job import Job
from ipuopts.wording import shown

# Another value for one of these gives the same results. Any other key counts as part of the training, even where the
# SDK ignores it: the script may read it, and it says what its author meant.
_ONLY_SPEED_OR_MEMORY = """recompute_mode available_memory_proportion num_io_tiles buffering_depth merge_collectives
exchange_memory_target popart.defaultBufferingDepth popart.defaultPrefetchBufferingDepth popart.kahnTieBreaker
popart.outlineThreshold popart.swapLimitScheduler popart.timeLimitScheduler""".split()


def changes_between(old: Checked, new: Checked) -> list[str]:
    """Describe what an edit changes about one config's training, and what it takes from the script."""
    if old.jobs is new.jobs:
        return []
    versions = [(_outcome(job), _outcome(new.jobs[mode])) for mode, job in old.jobs.items() if mode in new.jobs]
    changes: dict[str, str] = {}
    for before, after in (*versions, (dict(old.config.given), dict(new.config.given))):
        for key in {**before, **after}:
            is_harmless = key.replace("inference.", "", 1) in _ONLY_SPEED_OR_MEMORY and key in after
            if before.get(key) != after.get(key) and key != "unset" and not is_harmless:
                changes.setdefault(key, f"{key} {_stated(before, key)} -> {_stated(after, key)}")
    return [
        *changes.values(),
        *(f"the script no longer gets {shown(key)}" for key in lost_keys(old.config, new.config)),
    ]


def _outcome(job: Job) -> dict[str, Any]:
    """Return one mode's values, and what follows from several of them."""
    strategy = "pipelined" if job.pipelined else "sharded" if job.sharded else "phased"
    batch = {"global batch": job.config.global_batch_size} if job.training else {}
    return {**batch, **job.given, "execution": job.given.get("execution", strategy)}


def _stated(values: Mapping[str, Any], key: str) -> str:
    return shown(values[key]) if key in values else "unset"


def lost_keys(old: Config, new: Config) -> list[str]:
    """Return the keys that a rename takes from the script, which may read `eps` under that very name."""
    remaining = new.extra
    return [key for key in old.extra if key not in remaining]


def keeps_applications_values(old: Config, new: Config, finding: Diagnostic) -> bool:
    """Say whether only the options changed, and no value that shares an anchor with one.

    An option can stand inside one of the application's maps, as `TRAIN.ACCUMULATION` or `train.ipu.replicas` do.
    """
    changed = [key for key in {*old.given, *new.given} if old.given.get(key) != new.given.get(key)]
    spellings = [config.origin(key).spelling for key in changed for config in (old, new)]
    names = [f".{spelled(name)}.".lower() for name in (*changed, *spellings, finding.key) if name]
    return all(any(name in f"{path}.".lower() for name in names) for path in _changed_paths(old.extra, new.extra))


def _changed_paths(old: object, new: object, path: str = "") -> Iterator[str]:
    if isinstance(old, Mapping) or isinstance(new, Mapping):
        before, after = (value if isinstance(value, Mapping) else {} for value in (old, new))
        for key in {*before, *after}:
            if before.get(key) != after.get(key):
                yield from _changed_paths(before.get(key), after.get(key), f"{path}.{spelled(str(key))}")
    else:
        yield path
