"""Keep the executable cache from handing back a stale executable.

PopART's key misses some of what shapes an executable. So a build caches in a sub-folder that is named by just that,
and whatever shapes nothing, such as the seed, the rate or the rank, leaves the cache warm.
"""

from __future__ import annotations

import copy
import hashlib
import json
import os
from typing import Any, Mapping, NamedTuple

from ipuopts.options.optimizer import TAKES, clips_gradients, forces_running_mean
from ipuopts.options.schema.plan import Plan
from ipuopts.options.session import CACHE_SUBFOLDER, cache_root
from ipuopts.rules.job import Job
from ipuopts.sdk.cache_key import CANCELLING, MISSED
from ipuopts.sdk.popart_keys import KEYS
from ipuopts.sdk.settings import DEFAULTS, MEAN_STRATEGY, RUNNING_MEAN, Settings

_VARIABLES = frozenset(
    "lr weight_decay momentum nesterov betas optimizer_eps rmsprop_decay loss_scaling velocity_scaling "
    "max_weight_norm".split()
)
_MOMENT_TYPES = ("accum_type", "first_order_momentum_accum_type", "second_order_momentum_accum_type")


def with_own_cache(job: Job) -> Plan:
    """Return the job's plan, with the cache in its sub-folder."""
    folder = _cache_folder(job)
    if folder is None:
        return job.plan
    plan = copy.copy(job.plan)
    plan.settings = Settings(plan.settings.poptorch, plan.settings.popart)
    plan.popart_written = dict(plan.popart_written)
    plan.put("model_cache_path", "cachePath", folder)
    plan.put("model_cache_path", "enableEngineCaching", True)
    return plan


def _cache_folder(job: Job) -> str | None:
    """Return the folder for the job's executable, or None if nothing turns the cache on."""
    environment = job.context.environment
    of_popart = environment.get("POPXL_CACHE_DIR") or environment.get("POPART_CACHE_DIR")
    root = job.popart.get("cachePath", of_popart or KEYS["cachePath"].default)
    if not root or not job.popart.get("enableEngineCaching", of_popart):
        return None
    digest = hashlib.sha256(json.dumps(_missed_by_key(job), sort_keys=True, default=sorted).encode()).hexdigest()
    return os.path.join(cache_root(root), CACHE_SUBFOLDER + digest[:12])


def _missed_by_key(job: Job) -> dict[str, Any]:
    settings = {**job.poptorch, **job.popart}
    missed = {name: settings[name] for name in (*MISSED, *CANCELLING) if name in settings}
    missed = {name: value for name, value in missed.items() if value != _default(name)}
    return {**missed, **compiled_optimizer(job.given, job).unhashed} if job.training else missed


def _default(setting: str) -> object:
    return KEYS[setting].default if setting in KEYS else DEFAULTS[setting]


class CompiledOptimizer(NamedTuple):
    """An optimizer as PopART compiles it."""

    hashed: dict[str, object]
    unhashed: dict[str, object]
    """What shapes the graph, and is missing from the cache key."""


def compiled_optimizer(values: Mapping[str, Any], job: Job) -> CompiledOptimizer:
    """Describe the optimizer that `build_optimizer` makes of these values.

    PopTorch makes each number that is passed to an optimizer a variable on the device, and leaves the others constants
    (optim.py, `_parseArgs`). PopART hashes a constant's value, but of a variable only that it is one
    (optimizervalue.cpp:50). So giving such a key for the first time recompiles, and changing its value does not.
    """
    name = values.get("optimizer", "sgd")
    passed = {key: values[key] for key in TAKES[name] if key in values}
    variables = {"lr", *_VARIABLES.intersection(passed)}
    if job.config.auto_loss_scaling:
        variables.add("loss_scaling")
    # The group of biases and norms has no decay, which is another constant only where the default is not 0.
    has_constant_decay = "weight_decay" not in passed and name.startswith(("adamw", "lamb"))
    hashed: dict[str, object] = {
        "variables": variables,
        "clipping": passed["max_grad_norm"] if clips_gradients(passed) else None,
        "constant decay of biases": has_constant_decay and values.get("decay_biases_and_norms", False),
        "running mean": forces_running_mean(values) or job.poptorch[MEAN_STRATEGY] == RUNNING_MEAN,
    }
    if name.startswith("sgd"):
        return _sgd(name, passed, variables, hashed, job)
    hashed.update({key: passed.get(key, "float32") for key in _MOMENT_TYPES})
    if name.startswith("rmsprop"):  # adaptive.cpp:508 leaves the variant out
        return CompiledOptimizer({**hashed, "kind": "rmsprop"}, {"variant": name})
    if name == "lamb" and passed.get("bias_correction") is False:
        name = "lamb_no_bias_correction"
    return CompiledOptimizer({**hashed, "kind": name}, {})  # adamw compiles alike with and without bias correction


def _sgd(
    name: str, passed: Mapping[str, Any], variables: set[str], hashed: dict[str, object], job: Job
) -> CompiledOptimizer:
    """Follows sgd.cpp:775, which hashes the variant and the types only where there is a velocity."""
    if "loss_scaling" in (passed if name == "sgd_combined" else variables):
        variables.add("velocity_scaling")
    hashed = {**hashed, "kind": "sgd", "variables": variables}
    if "momentum" in passed:
        types = [passed.get(key, "float32") for key in ("accum_type", "velocity_accum_type")]
        is_nesterov = bool(passed.get("nesterov") and passed["momentum"])  # sgd.cpp:157
        unhashed: dict[str, object] = {"nesterov": is_nesterov}
        if name == "sgd_combined" and passed.get("weight_decay"):
            # Its velocity starts as the scaled decay of the weights, which the executable stores (sgd1decompose.cpp).
            scale = passed.get("velocity_scaling", passed.get("loss_scaling", 1))
            unhashed["first velocity"] = float(passed["weight_decay"] * scale)
        return CompiledOptimizer({**hashed, "variant": name, "types": types}, unhashed)
    weight_type = "float32" if job.config.precision in ("16.32", "32.32") else "float16"
    accumulator = weight_type if name == "sgd_combined" else passed.get("accum_type", "float32")
    return CompiledOptimizer(hashed, {"accumulator": accumulator} if job.accumulation > 1 else {})
