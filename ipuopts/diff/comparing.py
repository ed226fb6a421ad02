"""What differs between two configs, and what the executable cache makes of each difference."""

from __future__ import annotations

from typing import Dict, Iterable, Iterator, NamedTuple, Optional, Tuple

from ipuopts.caching import compiled_optimizer
from ipuopts.config import Config
from ipuopts.diagnostics import TRAIN, Mode
from ipuopts.options import OPTIONS, optimizer, option_of
from ipuopts.options.pipeline import PLACEMENT_KEYS
from ipuopts.options.schema.option import META
from ipuopts.redaction import hides_a_secret, without_secrets
from ipuopts.rules.job import Job
from ipuopts.rules.run import Examination, examine
from ipuopts.sdk import cache_key
from ipuopts.sdk.hardware import SYSTEMS
from ipuopts.sdk.popart_keys import KEYS
from ipuopts.values import thaw

# Keys that shape the graph or its inputs without being a setting.
_SHAPE_GRAPH = (
    *("micro_batch_size", "global_batch_size", "replicas", "precision", "overlap_io", "sdk"),
    *("layer_modules", "pinned_modules", "checkpoint_modules"),
    *PLACEMENT_KEYS,
)
# What the SDK uses for a setting that nothing wrote, where that is not a PopART key's own default.
_UNSET: dict[str, object] = {
    "ipu_version": 2,
    "use_model": False,
    "patterns_level": 2,
    "partialsTypeMatMuls": "float",
    "convolutionOptions.partialsType": "float",
    "location_optimizer.onChip": 1,
    "location_optimizer.useReplicatedTensorSharding": 0,
}

# Each setting, and each entry of a map: its value, and the config key that wrote it.
_Settings = Dict[str, Tuple[object, Optional[str]]]


class Change(NamedTuple):
    """One key that differs between two configs."""

    key: str
    old: object
    """The first config's value. None for a key that it leaves unset and that has no default."""
    new: object
    recompiles: bool | None
    """Whether the executable cache misses because of it. None for an application's key, which may shape the model."""
    stale_cache: bool
    """Always false, since the builders keep apart the executables that PopART's key would confuse."""
    mode: Mode
    """The first mode in which the change shows."""


def compare(old: Config, new: Config, mode: Mode | None = None) -> list[Change]:
    """Compare in `mode`, or in each that both serve. A change that shows in both is listed once."""
    shared = [name for name in old.modes if name in new.modes and mode in (None, name)]
    pairs = [(name, name) for name in shared] or [(old.mode or mode or TRAIN, new.mode or mode or TRAIN)]
    changes: dict[str, Change] = {}
    for old_mode, new_mode in pairs:
        for change in _changes(examine(old, old_mode), examine(new, new_mode)):
            is_second_mode = new_mode != pairs[0][1]
            is_in_section = any(f"inference.{change.key}" in config.given for config in (old, new))
            twin = changes.get(change.key)
            is_listed = twin is not None and (twin.old, twin.new) == (change.old, change.new)
            if is_second_mode and is_in_section and not is_listed:
                change = change._replace(key=f"inference.{change.key}")
            changes.setdefault(change.key, change)
    # A key can stay the same while another changes what it sets. That is worth a row only if nothing else recompiles.
    differing = [change for change in changes.values() if change.old != change.new]
    if not any(change.recompiles for change in differing):
        differing = [change for change in changes.values() if change.old != change.new or change.recompiles]
    return keeping_secrets(differing)


def keeping_secrets(changes: Iterable[Change]) -> list[Change]:
    """Hide the secrets in each change. A saved config holds none, so where it hid one, any secret is the same."""
    kept = []
    for change in changes:
        old, new = without_secrets(change.old, change.key), without_secrets(change.new, change.key)
        if not (old == new and hides_a_secret([change.old, change.new])):
            kept.append(change._replace(old=old, new=new))
    return kept


def _settings(examination: Examination) -> _Settings:
    plan, flat = examination.plan, {}
    for held, writers in ((plan.settings.poptorch, plan.poptorch_written), (plan.settings.popart, plan.popart_written)):
        for name, value in held.items():
            if isinstance(value, dict) and name != "available_memory_proportion":
                flat.update({f"{name}.{k}": (v, plan.entries_written.get(f"{name}.{k}")) for k, v in value.items()})
            else:
                flat[name] = (value, writers.get(name))
    return flat


def _value(config: Config, key: str) -> object:
    return thaw(getattr(config, key) if key in OPTIONS else config.given.get(key))


def _changed_settings(before: _Settings, after: _Settings) -> dict[str, list[str]]:
    """Return the settings that differ, under the config key that wrote each."""
    touched: dict[str, list[str]] = {}
    for setting in {**before, **after}:
        default = KEYS[setting].default if setting in KEYS else None
        unset = (_UNSET.get(setting, default), None)
        (was, old_key), (now, new_key) = before.get(setting, unset), after.get(setting, unset)
        if was != now:
            touched.setdefault(new_key or old_key or setting, []).append(setting)
    if "global_batch_size" in touched:
        touched["gradient_accumulation"] = touched.pop("global_batch_size")
    return touched


def _changes(old: Examination, new: Examination) -> Iterator[Change]:
    before, after = _settings(old), _settings(new)
    touched = _changed_settings(before, after)
    mode = new.config.modes[0]
    writers = {key for _, key in (*before.values(), *after.values())}.difference(_SHAPE_GRAPH)
    of_optimizer = _optimizer_recompiles(old.job, new.job) if mode == TRAIN else set()
    for key in {**old.config.given, **new.config.given, **touched}:
        was, now = _value(old.config, key), _value(new.config, key)
        if key in touched:
            recompiles = any(cache_key.shapes_executable(setting, mode == TRAIN) for setting in touched[key])
            yield Change(key, was, now, recompiles, stale_cache=False, mode=mode)
        elif was != now and key not in writers and option_of(key).role != META:
            recompiles = key in of_optimizer or _fact_recompiles(key, was, now)
            yield Change(key, was, now, recompiles, stale_cache=False, mode=mode)
    old_extra, new_extra = old.config.extra, new.config.extra
    for key in {**old_extra, **new_extra}:
        if old_extra.get(key) != new_extra.get(key) and key not in OPTIONS:
            yield Change(key, old_extra.get(key), new_extra.get(key), recompiles=None, stale_cache=False, mode=mode)


def _optimizer_recompiles(old: Job, new: Job) -> set[str]:
    """Return the optimizer keys whose change recompiles. Changes that undo each other do not."""
    values = {key: old.given[key] for key in optimizer.KEYS if key in old.given}
    before = compiled_optimizer(values, new)
    if before == compiled_optimizer(new.given, new):
        return set()
    keys = set()
    for key in [key for key in optimizer.KEYS if old.given.get(key) != new.given.get(key)]:
        values.pop(key, None)
        if key in new.given:
            values[key] = new.given[key]
        after = compiled_optimizer(values, new)
        if after != before:
            keys.add(key)
        before = after
    return keys


def _fact_recompiles(key: str, was: object, now: object) -> bool:
    if key == "system":
        return len({SYSTEMS[str(system or "pod16")][1] for system in (was, now)}) > 1
    name, _, entry = key.partition(".")
    return name in _SHAPE_GRAPH and bool(entry or was or now)
