"""What differs between two configs, and what the executable cache makes of each difference."""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple

from ipuopts.config import Config
from ipuopts.examine import Examination
from ipuopts.options import OPTIONS, option_of
from ipuopts.schema.option import META
from ipuopts.sdk.popart_keys import KEYS
from ipuopts.values import thaw

# PopART's cache key hashes the graph, the input shapes, the optimizer, the target and most session options.
_OWN_OUTSIDE_KEY = """random_seed log_dir max_repeat_logs model_name connection_type ipu_id distributed_process_id
sync_pattern""".split()
# Not hashed as session options, but they reach the key through the engine options or the graph.
_POPART_INSIDE_KEY = ("enablePrefetchDatastreams", "patterns_level")
# These change the executable but not the key, so a warm cache hands back the old one.
_MISSED_BY_KEY = """instrumentWithHardwareCycleCounter hardwareInstrumentations defaultBufferingDepth
defaultPrefetchBufferingDepth rearrangeStreamsOnHost enableMergeExchange useHostCopyOps enableExplicitMainLoops
updatableNamedBuffers customCodelets customCodeletCompileFlags transitiveClosureOptimizationThreshold""".split()
_SHAPES_GRAPH = """micro_batch_size pipeline_splits layers_per_ipu ipus_per_replica stage_ipus precision overlap_io sdk
gradient_accumulation replicas""".split()
# The learning rate is a variable on the device.
_FREE_OPTIMIZER_KEYS = ("lr",)
_UNSET: dict[str, Any] = {
    "ipu_version": 2,
    "use_model": False,
    "patterns_level": 2,
    "partialsTypeMatMuls": "float",
    "convolutionOptions.partialsType": "float",
    "location_optimizer.onChip": 1,
    "location_optimizer.useReplicatedTensorSharding": 0,
}


class Change(NamedTuple):
    """`recompiles` is None for an application's own key. `stale_cache` marks what should recompile and does not."""

    key: str
    old: Any
    new: Any
    recompiles: bool | None
    stale_cache: bool
    mode: str


def compare(old: Config, new: Config, mode: str | None = None) -> list[Change]:
    """Compare in `mode`, or in each that both serve. A change that shows in both is listed once."""
    shared = [name for name in old.modes if name in new.modes and mode in (None, name)]
    pairs = [(name, name) for name in shared] or [(old.mode or str(mode), new.mode or str(mode))]
    changes: dict[str, Change] = {}
    for old_mode, new_mode in pairs:
        for change in _changes(Examination(old, old_mode), Examination(new, new_mode)):
            is_own = any(f"inference.{change.key}" in config.given for config in (old, new)) and new_mode != pairs[0][1]
            twin = changes.get(change.key)
            if is_own and not (twin and twin[1:3] == change[1:3]):
                change = change._replace(key=f"inference.{change.key}")
            changes.setdefault(change.key, change)
    return list(changes.values())


def _settings(examination: Examination) -> dict[str, tuple[Any, str | None]]:
    """Return each setting, and each entry of a map, with the config key that wrote it."""
    draft, flat = examination.draft, {}
    for held, writers in ((draft.settings.own, draft.own_written), (draft.settings.popart, draft.popart_written)):
        for name, value in held.items():
            if isinstance(value, dict) and name != "available_memory_proportion":
                flat.update({f"{name}.{k}": (v, draft.entries_written.get(f"{name}.{k}")) for k, v in value.items()})
            else:
                flat[name] = (value, writers.get(name))
    return flat


def _is_hashed(setting: str) -> bool:
    name = setting if setting in KEYS else setting.partition(".")[0]
    if name in KEYS:
        return KEYS[name][2] or name in _POPART_INSIDE_KEY
    return name not in _OWN_OUTSIDE_KEY and not name.startswith("_")


def _value(config: Config, key: str) -> Any:
    return thaw(getattr(config, key) if key in OPTIONS else config.given.get(key))


def _changes(old: Examination, new: Examination) -> Iterator[Change]:
    before, after = _settings(old), _settings(new)
    touched: dict[str, list[str]] = {}
    for setting in {**before, **after}:
        unset = (_UNSET.get(setting, KEYS.get(setting, (None, None))[1]), None)
        (was, old_key), (now, new_key) = before.get(setting, unset), after.get(setting, unset)
        if was != now:
            touched.setdefault(new_key or old_key or setting, []).append(setting)
    mode = str(new.config.mode)
    writers = {key for _, key in (*before.values(), *after.values())}
    for key in {**old.config.given, **new.config.given, "gradient_accumulation": None, **touched}:
        was, now = _value(old.config, key), _value(new.config, key)
        option = option_of(key) if key.partition(".")[0] in OPTIONS else None
        if was == now and key not in touched:
            continue
        if key in touched:
            recompiles = any(map(_is_hashed, touched[key]))
            stale = not recompiles and any(setting in _MISSED_BY_KEY for setting in touched[key])
            if was != now or recompiles:
                yield Change(
                    key,
                    *((was, now) if was != now else _effect(before, after, touched[key][0])),
                    recompiles,
                    stale,
                    mode,
                )
        elif option and (key in _SHAPES_GRAPH or key == "global_batch_size"):
            yield Change(key, was, now, True, False, mode)
        elif option and key not in writers and option.role != META:
            is_optimizer = option.topic == OPTIONS["lr"].topic
            yield Change(key, was, now, is_optimizer and key not in _FREE_OPTIMIZER_KEYS, False, mode)
    mine, theirs = old.config.extra, new.config.extra
    for key in {**mine, **theirs}:
        if mine.get(key) != theirs.get(key) and key not in OPTIONS:
            yield Change(key, mine.get(key), theirs.get(key), None, False, mode)


def _effect(before: dict[str, Any], after: dict[str, Any], setting: str) -> tuple[Any, Any]:
    """Return a setting's two values, for a key that stays the same while the layout changes what it does."""
    return before.get(setting, (None,))[0], after.get(setting, (None,))[0]
