"""What a change of an optimizer key does to the executable, and to its cache key.

PopTorch makes each number that is passed to an optimizer a variable on the device, and leaves the others constants
(optim.py, `_parseArgs`). PopART hashes a constant's value, but of a variable only that it is one
(optimizervalue.cpp:50). So giving such a key for the first time recompiles, and changing its value does not.
"""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple

from ipuopts.options.optimizer import KEYS, TAKES, clips_gradients, forces_running_mean
from ipuopts.rules.job import Job
from ipuopts.sdk.settings import MEAN_STRATEGY, RUNNING_MEAN

_VARIABLES = frozenset(
    "lr weight_decay momentum nesterov betas optimizer_eps rmsprop_decay loss_scaling velocity_scaling "
    "max_weight_norm".split()
)
_MOMENT_TYPES = ("accum_type", "first_order_momentum_accum_type", "second_order_momentum_accum_type")


class Effect(NamedTuple):
    """What the executable cache makes of one key's change."""

    recompiles: bool
    stale_cache: bool


class _Compiled(NamedTuple):
    """An optimizer as PopART compiles it."""

    hashed: dict[str, object]
    unhashed: dict[str, object]
    """What shapes the graph, and is missing from the cache key."""


def optimizer_effects(old: Job, new: Job) -> dict[str, Effect]:
    """Return the effect of each optimizer key that differs. Changes that undo each other have none."""
    values = {key: old.given[key] for key in KEYS if key in old.given}
    first = before = _compiled(values, new)
    last = _compiled(new.given, new)
    effects = {}
    for key in [key for key in KEYS if old.given.get(key) != new.given.get(key)]:
        values.pop(key, None)
        if key in new.given:
            values[key] = new.given[key]
        after = _compiled(values, new)
        recompiles = first.hashed != last.hashed and before.hashed != after.hashed
        reshapes = first.unhashed != last.unhashed and before.unhashed != after.unhashed
        effects[key] = Effect(recompiles, reshapes and first.hashed == last.hashed)
        before = after
    return effects


def _compiled(values: Mapping[str, Any], settings: Job) -> _Compiled:
    name = values.get("optimizer", "sgd")
    passed = {key: values[key] for key in TAKES[name] if key in values}
    variables = set(_VARIABLES.intersection(passed))
    if settings.config.auto_loss_scaling:
        variables.add("loss_scaling")
    # The group of biases and norms has no decay, which is another constant only where the default is not 0.
    has_constant_decay = "weight_decay" not in passed and name.startswith(("adamw", "lamb"))
    hashed: dict[str, object] = {
        "variables": variables,
        "clipping": passed["max_grad_norm"] if clips_gradients(passed) else None,
        "constant decay of biases": has_constant_decay and values.get("decay_biases_and_norms", False),
        "running mean": forces_running_mean(values) or settings.poptorch[MEAN_STRATEGY] == RUNNING_MEAN,
    }
    if name.startswith("sgd"):
        return _sgd(name, passed, variables, hashed, settings)
    hashed.update({key: passed.get(key, "float32") for key in _MOMENT_TYPES})
    if name.startswith("rmsprop"):  # adaptive.cpp:508 leaves the variant out
        return _Compiled({**hashed, "kind": "rmsprop"}, {"variant": name})
    if name == "lamb" and passed.get("bias_correction") is False:
        name = "lamb_no_bias_correction"
    return _Compiled({**hashed, "kind": name}, {})  # adamw compiles alike with and without bias correction


def _sgd(
    name: str, passed: Mapping[str, Any], variables: set[str], hashed: dict[str, object], settings: Job
) -> _Compiled:
    """Follows sgd.cpp:775, which hashes the variant and the types only where there is a velocity."""
    variables = variables | {"lr"}  # build_optimizer always passes one
    if "loss_scaling" in (passed if name == "sgd_combined" else variables):
        variables.add("velocity_scaling")
    hashed = {**hashed, "kind": "sgd", "variables": variables}
    if "momentum" in passed:
        types = [passed.get(key, "float32") for key in ("accum_type", "velocity_accum_type")]
        is_nesterov = bool(passed.get("nesterov") and passed["momentum"])  # sgd.cpp:157
        return _Compiled({**hashed, "variant": name, "types": types}, {"nesterov": is_nesterov})
    weight_type = "float32" if settings.config.precision in ("16.32", "32.32") else "float16"
    accumulator = weight_type if name == "sgd_combined" else passed.get("accum_type", "float32")
    return _Compiled(hashed, {"accumulator": accumulator} if settings.accumulation > 1 else {})
