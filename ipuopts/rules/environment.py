"""Environment variables"""

from __future__ import annotations

import json
import os
from typing import Any

from ipuopts.config.launch import VARIABLES as LAUNCHERS
from ipuopts.diagnostics import NOTE, WARNING
from ipuopts.fixes import advice
from ipuopts.rules.job import Job
from ipuopts.rules.rule import Finding, Findings, rule
from ipuopts.wording import listed, shown

_LOG_LEVELS = ("TRACE", "TRACE_ALL", "DEBUG", "DEBUG_IR", "INFO", "WARN", "ERR", "OFF")
_CACHES = ("POPTORCH_CACHE_DIR", "POPXL_CACHE_DIR", "POPART_CACHE_DIR")
_NUMBERS = ("POPTORCH_IPU_MODEL", "POPTORCH_SMALL_IPU_MODEL", "POPTORCH_WAIT_FOR_IPU")
_OTHERS = ("POPTORCH_DEFAULT_OPTIONS", "POPLAR_ENGINE_OPTIONS", "POPTORCH_IPU_MODEL_VERSION", "POPTORCH_LOG_LEVEL")
VARIABLES = (*_CACHES, *_NUMBERS, *_OTHERS)


@rule(
    "cache-not-writable",
    WARNING,
    source="popart:willow/src/popx/devicex.cpp:1771",
    on="cachePath",
    environment={},
    bad="model_cache_path: /dev/null/exe_cache",
    good="model_cache_path: exe_cache",
)
def _cache_not_writable(job: Job) -> Findings:
    """PopART writes to the executable cache only once it has compiled, so a folder that cannot be written costs
    a whole compile. The builders and `show` look at the folder. `check` does not, as it may run elsewhere."""
    key, folder = job.plan.popart_written.get("cachePath"), job.popart["cachePath"]
    if job.context.options_only and key and folder and job.popart.get("enableEngineCaching"):
        obstacle = _obstacle(folder)
        if obstacle:
            message = f"{key}: {shown(folder)} cannot be written, since {obstacle}; a new executable cannot be cached"
            yield Finding(message, key, fix="name a folder that can be written")


def _obstacle(folder: str) -> str | None:
    nearest = os.path.normpath(folder)
    while not os.path.lexists(nearest) and nearest != os.curdir:
        nearest = os.path.dirname(nearest) or os.curdir
    if not os.path.isdir(nearest):
        return f"{shown(nearest)} is not a folder"
    if not os.access(nearest, os.W_OK | os.X_OK):
        return f"the folder {shown(nearest)} is read-only for this user"
    return None


def _engine_options(job: Job) -> dict[str, Any] | None:
    try:
        options = json.loads(job.context.environment["POPLAR_ENGINE_OPTIONS"])
    except (ValueError, RecursionError):
        return None
    return options if isinstance(options, dict) else None


@rule(
    "environment-changes-options",
    WARNING,
    source="poptorch:python/options.py:1193",
    environment={"POPTORCH_CACHE_DIR": "shared_cache"},
    bad="replicas: 1",
    good="model_cache_path: exe_cache",
)
def _changes(job: Job) -> Findings:
    """The SDK reads variables that add to the options or override them. The builders and `show` report those that
    are set; `check` judges the config alone. A variable that the config overrides, or that is harmless, is a note."""
    if job.context.launch.launcher is not None:
        launch = job.context.launch
        variable = f" ({LAUNCHERS[launch.launcher][0]})" if launch.launcher in LAUNCHERS else ""
        yield Finding(f"{launch.launcher}{variable} makes this rank {launch.rank} of {launch.processes}", severity=NOTE)
    for name, value in job.context.environment.items():
        effect, changes_result = _effect(job, name, value)
        if value and effect:
            yield Finding(
                f"{name}={shown(value)} {effect}",
                fix=advice(f"unset {name}") if changes_result else None,
                severity=None if changes_result else NOTE,
            )


def _effect(job: Job, name: str, value: str) -> tuple[str, bool]:
    """Return what a variable does, and whether that changes the result."""
    if name in _CACHES:
        keys = job.plan.popart_written if name == "POPTORCH_CACHE_DIR" else job.popart
        if "enableEngineCaching" in keys:
            return "has no effect, since the options set the cache themselves", False
        return "turns the executable cache on", True
    if name == job.ipu_model_variable():
        if "use_model" in job.poptorch:
            return "has no effect, since use_ipu_model is set", False
        return "selects the IPU Model, a simulator", True
    if name == "POPTORCH_IPU_MODEL_VERSION" and job.ipu_model:
        return "chooses the IPU Model's chip", False
    if name == "POPTORCH_WAIT_FOR_IPU" and value.strip("0"):
        return "makes attaching wait until a device is free", False
    if name == "POPTORCH_DEFAULT_OPTIONS" and value.replace(" ", "") != "{}":
        return "sets options wherever the config does not", True
    engine = _engine_options(job) if name == "POPLAR_ENGINE_OPTIONS" else None
    if engine:
        held = job.popart.get("engineOptions", {})
        overridden = [key for key, given in engine.items() if key in held and held[key] != given]
        return (f"overrides the engine option {listed(overridden)}" if overridden else "adds engine options"), True
    return "", False


@rule(
    "environment-invalid",
    WARNING,
    source="poptorch:popart_compiler/source/Utils.cpp:31",
    environment={"POPTORCH_IPU_MODEL": "true"},
    bad="replicas: 1",
    good="",
)
def _invalid(job: Job) -> Findings:
    """The SDK fails on a variable that it cannot parse. It is an error if poptorch.Options() itself fails."""
    for name, value in job.context.environment.items():
        expected = ""
        if name in _NUMBERS and not value.strip().lstrip("+-")[:1].isdecimal():
            expected = "0 or 1"
        elif name == "POPTORCH_LOG_LEVEL" and value not in _LOG_LEVELS:
            expected = listed(_LOG_LEVELS, "or")
        elif name == "POPTORCH_IPU_MODEL_VERSION" and value not in ("ipu1", "ipu2", "ipu21") and "ipu:" not in value:
            expected = "ipu1, ipu2 or ipu21"
        elif name == "POPLAR_ENGINE_OPTIONS" and value and _engine_options(job) is None:
            expected = "a JSON object"
        if expected:
            yield Finding(
                f"{name} must be {expected}, not {shown(value)}; the SDK will fail on it", fix=advice(f"unset {name}")
            )
