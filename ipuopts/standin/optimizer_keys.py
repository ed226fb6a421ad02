"""Find the config keys from which `build_optimizer` makes a script's own optimizer, and prove it by building."""

from __future__ import annotations

import contextlib
import logging
import warnings
from typing import Any, Iterator, Mapping

from ipuopts import reporting
from ipuopts.diagnostics import ConfigError
from ipuopts.optim import values_of
from ipuopts.trace.facts import facts_of_optimizer
from ipuopts.training.optimizers import build_optimizer
from ipuopts.values import thaw

_SET_BY_A_CYCLE = ("max_lr", "max_momentum")  # OneCycleLR and CyclicLR overwrite what the optimizer was given


class _Inexpressible(Exception):
    """No config gives this optimizer. The message says why."""


def keys_of(optimizer: Any, model: Any, config: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return the keys to add to `config`, which are none unless they give this very optimizer, and what they omit."""
    try:
        with _quietly():
            keys = _proven_keys(optimizer, model, config)
    except _Inexpressible as reason:
        return {}, [f"the optimizer is left out, so keep the script's own: {reason}"]
    is_scheduled = any("initial_lr" in group for group in optimizer.param_groups)
    return keys, ["the schedule is left out, and lr is the rate that it scales"] if is_scheduled else []


def _proven_keys(optimizer: Any, model: Any, config: Mapping[str, Any]) -> dict[str, Any]:
    _require_a_known_rate(optimizer)
    wanted = _treatment(optimizer, model)
    keys = _telling_values(optimizer, model)
    keys["lr"] = _rate_of(optimizer.param_groups[0])
    decays = [values["weight_decay"] for values in wanted.values()]
    if any(decays) or "weight_decay" in keys:
        keys["weight_decay"] = max(decays)
    spares_norms, decays_all = keys, {**keys, "decay_biases_and_norms": True}
    candidate = decays_all if len(set(decays)) == 1 and any(decays) else spares_norms
    built = _treatment(_built(model, {**config, **candidate}), model)
    for name, values in wanted.items():
        for what, value in values.items():
            if built[name][what] != value:
                raise _Inexpressible(f"it has {what} {value} for {name}, where a config gives {built[name][what]}")
    return candidate


def _require_a_known_rate(optimizer: Any) -> None:
    groups = optimizer.param_groups
    if any(name in group for group in groups for name in _SET_BY_A_CYCLE):
        raise _Inexpressible("a cyclic scheduler has replaced its values")
    rates = {_rate_of(group) for group in groups}
    is_changed = "initial_lr" not in groups[0] and rates != {optimizer.defaults["lr"]}
    if rates == {0} or (len(rates) == 1 and is_changed):
        raise _Inexpressible(f"the script sets its rate by hand, to {rates.pop()} at the compile")


def _rate_of(group: Mapping[str, Any]) -> Any:
    """A scheduler keeps the rate that the optimizer was made with, and a warm-up starts it at 0."""
    return group.get("initial_lr", group["lr"])


def _telling_values(optimizer: Any, model: Any) -> dict[str, Any]:
    """Leave out the defaults that the script did not pass: PopTorch compiles those as constants."""
    facts = {key: fact.value for key, fact in facts_of_optimizer(optimizer, None).items()}
    facts.pop("bias_correction", None)  # LAMB's is in its name, and AdamW ignores it
    name = {"optimizer": facts["optimizer"]}
    usual = {key: fact.value for key, fact in facts_of_optimizer(_built(model, name), None).items()}
    variables = {{"eps": "optimizer_eps", "alpha": "rmsprop_decay"}.get(one, one) for one in _variables(optimizer)}
    if "loss_scaling" in variables:  # a config's velocity_scaling defaults to it
        variables.add("velocity_scaling")
    return {**name, **{key: thaw(value) for key, value in facts.items() if key in variables or value != usual.get(key)}}


def _variables(optimizer: Any) -> set[str]:
    return {name for group in values_of(optimizer).groups for name in group.variables}


def _treatment(optimizer: Any, model: Any) -> dict[str, dict[str, Any]]:
    """Return all that decides the update of each trainable parameter, by its name."""
    try:
        values = values_of(optimizer)
    except (AssertionError, ValueError) as error:
        raise _Inexpressible("PopTorch refuses it") from error
    common = {
        "kind": values.kind,
        "max_grad_norm": values.max_grad_norm,
        "centered": values.is_centered,
        **values.types,
    }
    by_parameter = {
        id(parameter): {**common, **group.values, "lr": _rate_of(given), "maximize": bool(given.get("maximize"))}
        for given, group in zip(optimizer.param_groups, values.groups)
        for parameter in given["params"]
    }
    trainable = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    for name, parameter in trainable.items():
        if id(parameter) not in by_parameter:
            raise _Inexpressible(f"it does not hold {name}, and a config's holds every trainable parameter")
    return {name: by_parameter[id(parameter)] for name, parameter in trainable.items()}


def _built(model: Any, config: Mapping[str, Any]) -> Any:
    try:
        return build_optimizer(model, config)
    except ConfigError as error:
        raise _Inexpressible(f"a config with its values is refused: {error.diagnostics[0].message}") from error
    except (TypeError, ValueError) as error:
        raise _Inexpressible(str(error)) from error


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """What a trial build finds is none of the script's findings."""
    listeners, level = reporting.listeners[:], reporting.log.level
    reporting.listeners.clear()
    reporting.log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        reporting.listeners[:] = listeners
        reporting.log.setLevel(level)
