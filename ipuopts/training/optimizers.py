"""The config's optimizer: PopTorch's, or without the SDK, its twin in torch."""

from __future__ import annotations

import importlib
from typing import Any, NamedTuple

from ipuopts import backends, offline
from ipuopts.building import log, report, warn
from ipuopts.config import Config
from ipuopts.diagnostics import ERROR, TRAIN, ConfigError
from ipuopts.examine import Examination
from ipuopts.loading import Loader
from ipuopts.options import OPTIONS
from ipuopts.options.optimizer import clips_gradients
from ipuopts.wording import listed


class Recipe(NamedTuple):
    """The class in `poptorch.optim`, the options that it takes, and the arguments that make it this variant."""

    name: str
    takes: tuple[str, ...]
    fixed: dict[str, Any]


_EVERY = ("lr", "weight_decay", "loss_scaling")
_MOMENTS = ("optimizer_eps", "accum_type", "first_order_momentum_accum_type", "second_order_momentum_accum_type")
_SGD = (*_EVERY, "momentum", "nesterov", "max_grad_norm")
_ADAM = (*_EVERY, *_MOMENTS, "betas", "max_grad_norm")
_LAMB = (*_EVERY, *_MOMENTS, "betas", "max_weight_norm", "bias_correction")
_RMSPROP = (*_EVERY, *_MOMENTS, "momentum", "rmsprop_decay")
RECIPES = {
    "sgd": Recipe("SGD", (*_SGD, "accum_type", "velocity_accum_type"), {"use_combined_accum": False}),
    "sgd_combined": Recipe("SGD", (*_SGD, "velocity_scaling"), {"use_combined_accum": True}),
    "adam": Recipe("Adam", _ADAM, {}),
    "adamw": Recipe("AdamW", (*_ADAM, "bias_correction"), {}),
    "lamb": Recipe("LAMB", _LAMB, {}),
    "lamb_no_bias_correction": Recipe("LAMB", _LAMB, {"bias_correction": False}),
    "rmsprop": Recipe("RMSprop", _RMSPROP, {}),
    "rmsprop_tf": Recipe("RMSprop", _RMSPROP, {"use_tf_variant": True}),
}
_ARGUMENT = {"optimizer_eps": "eps", "rmsprop_decay": "alpha"}
_IN_TORCH = ("lr", "weight_decay", "momentum", "nesterov", "betas", "eps", "alpha")
_NEUTRAL = {"use_combined_accum": False, "bias_correction": True}  # as torch does anyway
_KEYS = [name for name, option in OPTIONS.items() if option.topic == OPTIONS["optimizer"].topic]
_DEFAULT_SGD_RATE = 0.01  # as in PopTorch's own default optimizer


def build_optimizer(model: Any, source: Any = None, **overrides: Any) -> Any:
    """Return the config's `poptorch.optim` optimizer (SGD if it names none) over the trainable parameters."""
    import torch

    config = Loader(overrides).load({} if source is None else source)
    _check(config)
    name = config.optimizer or "sgd"
    recipe = RECIPES[name]
    arguments = _arguments(config, recipe, torch)
    groups = _parameter_groups(model, config.decay_biases_and_norms)
    if backends.choose("auto") is not offline:
        return _made(getattr(importlib.import_module("poptorch.optim"), recipe.name), groups, arguments, config)
    if not hasattr(torch.optim, recipe.name):
        message = f"{name} needs PopTorch, which is not installed, and torch.optim has no twin of it"
        raise ConfigError.at(
            config.origin("optimizer"), "optimizer-unsupported", message, "optimizer", "optimizer: adamw"
        )
    kept = {key: value for key, value in arguments.items() if key in _IN_TORCH}
    optimizer = _made(getattr(torch.optim, recipe.name), groups, kept, config)
    left_out = [key for key, value in arguments.items() if key not in kept and value is not _NEUTRAL.get(key)]
    warn(
        f"PopTorch is not installed, so this is torch.optim.{recipe.name}"
        + f", without {listed(left_out)}" * bool(left_out)
    )
    return optimizer


def _check(config: Config) -> None:
    """To the options builders an unreadable fact is no error, but here it is what was asked for."""
    problems = [found for found in config.diagnostics if found.key in _KEYS and found.key not in config.given]
    errors = [found.replace(severity=ERROR, message=found.message.partition("; the checks")[0]) for found in problems]
    found = Examination(config, TRAIN).diagnostics
    report(errors + [one for one in found if one.severity == ERROR and (one.mode is None or one.key in _KEYS)])
    report(one for one in found if one.key in _KEYS and one.mode is not None)


def _arguments(config: Config, recipe: Recipe, torch: Any) -> dict[str, Any]:
    arguments = {_ARGUMENT.get(key, key): config.given[key] for key in recipe.takes if key in config.given}
    arguments.update({key: getattr(torch, value) for key, value in arguments.items() if key.endswith("_type")})
    if not clips_gradients(config.given):
        arguments.pop("max_grad_norm", None)
    if recipe.name == "SGD":
        arguments.setdefault("lr", _DEFAULT_SGD_RATE)
    if "velocity_scaling" in recipe.takes and "loss_scaling" in arguments:
        arguments.setdefault("velocity_scaling", arguments["loss_scaling"])
    unused = [
        key
        for key in _KEYS
        if key in config.given and key not in (*recipe.takes, "optimizer", "decay_biases_and_norms")
    ]
    if unused:
        log.info("%s does not take %s", recipe.name, listed(unused))
    return {**arguments, **recipe.fixed}


def _parameter_groups(model: Any, decay_all: bool) -> list[dict[str, Any]]:
    in_norms = {
        id(parameter)
        for module in model.modules()
        if "norm" in type(module).__name__.lower() and not list(module.children())
        for parameter in module.parameters()
    }
    decayed: list[Any] = []
    exempt: list[Any] = []
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            is_exempt = parameter.dim() <= 1 or id(parameter) in in_norms or name.rpartition(".")[2] == "bias"
            (exempt if is_exempt and not decay_all else decayed).append(parameter)
    total, trainable = (sum(p.numel() for p in parameters) for parameters in (model.parameters(), decayed + exempt))
    log.info("%s parameters, %s of them trainable", f"{total:,}", f"{trainable:,}")
    if not decayed and not exempt:
        raise ValueError("the model has no trainable parameters")
    return [group for group in ({"params": decayed}, {"params": exempt, "weight_decay": 0.0}) if group["params"]]


def _made(kind: Any, groups: list[dict[str, Any]], arguments: dict[str, Any], config: Config) -> Any:
    try:
        return kind(groups, **arguments)
    except ValueError as error:
        message = f"{kind.__name__} refuses these values: {error}"
        raise ConfigError.at(config.origin("optimizer"), "invalid-value", message, "optimizer") from error
