"""Raw keys and types"""

from __future__ import annotations

from typing import Any, Iterator

from ipuopts.diagnostics import ERROR, WARNING
from ipuopts.fixes import advice, set_key
from ipuopts.options.schema.maps import unknown_popart_key
from ipuopts.rules.job import Job
from ipuopts.rules.rule import BY_HAND, Finding, Findings, rule
from ipuopts.sdk.popart_keys import ENUMS, KEYS
from ipuopts.sdk.settings import MEAN_STRATEGY, TYPES
from ipuopts.sdk.value_types import fits, is_in_range, is_known, wanted_type
from ipuopts.wording import shown

_OVERWRITTEN = {
    "accumulationFactor": "gradient_accumulation",
    "accumulationAndReplicationReductionType": "reduction_type",
    "logDir": "compiler_log_dir",
}


def _untyped_keys(job: Job) -> Iterator[tuple[str, Any]]:
    """Yield the raw keys, if any may not have come through a config. An empty container is never looked up."""
    if not job.has_untyped_values:
        return
    for key, value in job.plan.settings.popart.items():
        if not isinstance(value, (list, tuple, set, dict)) or value:
            yield key, value


def _unknown(job: Job, rule: str) -> Findings:
    for key, _ in _untyped_keys(job):
        if not is_known(key) and key not in TYPES:
            problem = unknown_popart_key(str(key))
            if problem.rule == rule:
                yield Finding(
                    f"{shown(key)} {problem.problem}",
                    f"popart.{key}",
                    fix=advice("correct or delete that _Popart.set call"),
                )


@rule(
    "raw-key-unknown",
    ERROR,
    source="poptorch:popart_compiler/source/include/popart_compiler/SessionOptionsImpl.hpp:41",
    bad="popart.outlineThresold: 10",
    good="popart.outlineThresold: null, popart.outlineThreshold: 10",
)
def _key_unknown(job: Job) -> Findings:
    """_Popart.set takes any key, and the compile refuses one that PopTorch does not know."""
    return _unknown(job, "raw-key-unknown")


@rule(
    "raw-key-not-bound",
    ERROR,
    source="poptorch:popart_compiler/source/SessionOptions.cpp:95",
    bad="popart.enableVariablesCaching: false",
    good="popart.enableVariablesCaching: null, replicas: 1",
)
def _key_not_bound(job: Job) -> Findings:
    """The key is one of PopART's own options, but PopTorch has no way to pass it on, so the compile refuses it."""
    return _unknown(job, "raw-key-not-bound")


@rule(
    "raw-value-type",
    ERROR,
    source="poptorch:poptorch/source/SessionOptionsParser.cpp:55",
    form=BY_HAND,
    bad="_Popart.set('outlineThreshold', 10)",
    good="_Popart.set('outlineThreshold', 10.0)",
)
def _value_type(job: Job) -> Findings:
    """PopTorch looks a key up by the Python type of its value, so it reports a wrong type as an
    unknown key. A config's values are converted for you."""
    held = [(key, value, False) for key, value in _untyped_keys(job) if is_known(key)]
    if job.has_untyped_values:
        held += [
            (key, value, True) for key, value in job.plan.settings.poptorch.items() if key in TYPES and key[0] != "_"
        ]
    for key, value, is_poptorchs in held:
        wanted = wanted_type(key, is_poptorchs)
        name = "list" if isinstance(wanted, tuple) else wanted.__name__
        if not fits(value, wanted):
            message = f"{key} must be of type {name}, not {type(value).__name__}: {shown(value)}"
            yield Finding(message, job.key(key), fix=advice(f"pass it as {name}(...)"))
        elif not is_in_range(key, value):
            yield Finding(
                f"{key} must be from 0 to 2^64 - 1, not {shown(value)}",
                job.key(key),
                fix=advice("pass a number in range"),
            )


@rule(
    "raw-enum-range",
    ERROR,
    source="poptorch:popart_compiler/source/SessionOptions.cpp:292",
    bad="popart.autoRecomputation: 5",
    good="popart.autoRecomputation: 4",
)
def _enum_range(job: Job) -> Findings:
    """PopART's enums reach C++ as numbers, and a number that no member has is refused."""
    for key, value in _untyped_keys(job):
        members = ENUMS.get(KEYS[key].type, ()) if key in KEYS else ()
        if members and key in job.popart and value >= len(members):
            message = f"{key} must be from 0 to {len(members) - 1} ({', '.join(members)}), not {shown(value)}"
            yield Finding(message, job.key(key), fix=job.drop(job.key(key)))


@rule(
    "raw-key-overwritten",
    WARNING,
    source="poptorch:python/options.py:1883",
    bad="popart.accumulationFactor: 8",
    good="popart.accumulationFactor: null, gradient_accumulation: 8",
)
def _overwritten(job: Job) -> Findings:
    """PopTorch writes these keys from settings of its own, later and in silence, even at their defaults."""
    for setting, option in _OVERWRITTEN.items():
        if setting in job.popart:
            key = f"popart.{setting}"
            fix = set_key(option, job.given.get(key, job.popart[setting])) + job.drop(key)
            yield Finding(f"PopTorch overwrites {setting}; use {option}", key, fix=fix)


@rule(
    "raw-key-collides",
    ERROR,
    source="poptorch:python/_options_impl.py:170",
    firm=True,
    bad="num_io_tiles: 64, popart.numIOTiles: 128",
    good="popart.numIOTiles: null",
)
def _collides(job: Job) -> Findings:
    """A raw key with the name of one of PopTorch's own settings fails when the two are merged, and the message
    names no key."""
    for setting in job.plan.settings.popart:
        if setting in job.poptorch and setting not in ("execution_mode", "auto_stage", "stages", "phases"):
            option = {MEAN_STRATEGY: "mean_reduction_strategy", "numIOTiles": "num_io_tiles"}.get(setting, "its setter")
            key = f"popart.{setting}"
            yield Finding(
                f"the raw key {setting} clashes with PopTorch's own; use {option} alone", key, fix=job.drop(key)
            )


@rule(
    "map-value-type",
    ERROR,
    source="poptorch:python/poptorch.cpp:253",
    form=BY_HAND,
    bad="_Popart.set('matmulOptions', {'availableMemoryProportion': 0.3})",
    good="_Popart.set('matmulOptions', {'availableMemoryProportion': '0.3'})",
)
def _map_value_type(job: Job) -> Findings:
    """Inside a map or a list, C++ takes strings, bools and unsigned ints. A config's values are converted for you."""
    for setting, held in _untyped_keys(job):
        if setting in job.popart and setting != "patterns" and isinstance(held, (list, tuple, set, dict)):
            values = held.values() if isinstance(held, dict) else held
            for value in values:
                if not isinstance(value, str) and not (isinstance(value, int) and 0 <= value < 2**64):
                    message = f"{setting} holds {shown(value)}, and takes only strings, bools and unsigned ints"
                    yield Finding(message, job.key(setting), fix=advice("pass it as a string"))


@rule(
    "missing-setter",
    ERROR,
    firm=True,
    on="updatableNamedBuffers",
    source="poptorch:python/_options_impl.py:158",
    bad="sdk: 3.2, updatable_named_buffers: [cache]",
    good="sdk: 3.3",
)
def _too_new(job: Job) -> Findings:
    """Updatable buffers came with SDK 3.3. They are the only setting that differs between 3.1 and 3.4.
    Setters of older releases, such as anchorMode in a call-per-line file, are gone from all of them."""
    installed, key = job.context.installed_sdk, job.key("updatableNamedBuffers")
    if installed is not None and installed < "3.3":
        yield Finding(f"{key} needs SDK 3.3, but PopTorch {installed} is installed", key, fix=job.drop(key))
    elif (job.fact("sdk") or "3.3") < "3.3":
        yield Finding(
            f"{key} needs SDK 3.3, but sdk is {job.given['sdk']}",
            key,
            "sdk",
            fix=[set_key("sdk", "3.3"), job.drop(key)],
        )
