"""The config's optimizer: PopTorch's, or without the SDK, its twin in torch."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ipuopts import backends, offline
from ipuopts.building import unused_overrides
from ipuopts.config import Config
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import ERROR, TRAIN, ConfigError, log, report, warn
from ipuopts.options.optimizer import KEYS, TAKES, clips_gradients
from ipuopts.rules.run import examine
from ipuopts.wording import listed

if TYPE_CHECKING:
    from torch.nn import Module, Parameter
    from torch.optim import Optimizer

# The class in `poptorch.optim`, and the arguments that make it this variant.
CLASSES: dict[str, tuple[str, dict[str, bool]]] = {
    "sgd": ("SGD", {"use_combined_accum": False}),
    "sgd_combined": ("SGD", {"use_combined_accum": True}),
    "adam": ("Adam", {}),
    "adamw": ("AdamW", {}),
    "lamb": ("LAMB", {}),
    "lamb_no_bias_correction": ("LAMB", {"bias_correction": False}),
    "rmsprop": ("RMSprop", {}),
    "rmsprop_tf": ("RMSprop", {"use_tf_variant": True}),
}
_ARGUMENT = {"optimizer_eps": "eps", "rmsprop_decay": "alpha"}
_IN_TORCH = ("lr", "weight_decay", "momentum", "nesterov", "betas", "eps", "alpha")
_NEUTRAL = {"use_combined_accum": False, "bias_correction": True}  # as torch does anyway
_DEFAULT_SGD_RATE = 0.01  # as in PopTorch's own default optimizer


def build_optimizer(model: Module, source: object = None, **overrides: object) -> Optimizer:
    """Return the config's `poptorch.optim` optimizer (SGD if it names none) over the trainable parameters."""
    import torch

    if not isinstance(model, torch.nn.Module):
        raise TypeError(
            f"build_optimizer takes the model itself, to tell weights from norms, not {type(model).__name__}"
        )
    config = Loader.with_overrides(overrides).load({} if source is None else source)
    _check(config)
    report(unused_overrides(config, overrides))
    name = config.optimizer or "sgd"
    class_name, variant = CLASSES[name]
    arguments = {**_arguments(config, name), **variant}
    groups = _parameter_groups(model, config.decay_biases_and_norms)
    if backends.choose("auto") is not offline:
        return _made(getattr(importlib.import_module("poptorch.optim"), class_name), groups, arguments, config)
    if not hasattr(torch.optim, class_name):
        message = f"{name} needs PopTorch, which is not installed, and torch.optim has no twin of it"
        raise ConfigError.at(
            config.origin("optimizer"), "optimizer-unsupported", message, "optimizer", "optimizer: adamw"
        )
    kept = {key: value for key, value in arguments.items() if key in _IN_TORCH}
    optimizer = _made(getattr(torch.optim, class_name), groups, kept, config)
    left_out = [key for key, value in arguments.items() if key not in kept and value is not _NEUTRAL.get(key)]
    message = f"PopTorch is not installed, so this is torch.optim.{class_name}"
    if left_out:
        message += f", without {listed(left_out)}"
    warn(message)
    return optimizer


def _check(config: Config) -> None:
    """To the options builders an unreadable fact is no error, but here it is what was asked for."""
    problems = [found for found in config.diagnostics if found.key in KEYS and found.key not in config.given]
    errors = [found.replace(severity=ERROR, details=()) for found in problems]
    found = examine(config, TRAIN).diagnostics
    report(errors + [one for one in found if one.severity == ERROR and (one.mode is None or one.key in KEYS)])
    report(one for one in found if one.key in KEYS and one.mode is not None)


def _arguments(config: Config, name: str) -> dict[str, Any]:
    import torch

    arguments = {_ARGUMENT.get(key, key): config.given[key] for key in TAKES[name] if key in config.given}
    arguments.update({key: getattr(torch, value) for key, value in arguments.items() if key.endswith("_type")})
    if not clips_gradients(config.given):
        arguments.pop("max_grad_norm", None)
    if name.startswith("sgd"):
        arguments.setdefault("lr", _DEFAULT_SGD_RATE)
    if "velocity_scaling" in TAKES[name] and "loss_scaling" in arguments:
        arguments.setdefault("velocity_scaling", arguments["loss_scaling"])
    return arguments


def _parameter_groups(model: Module, decay_all: bool) -> list[dict[str, Any]]:
    in_norms = {
        id(parameter)
        for module in model.modules()
        if "norm" in type(module).__name__.lower() and not list(module.children())
        for parameter in module.parameters()
    }
    decayed: list[Parameter] = []
    exempt: list[Parameter] = []
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            is_exempt = parameter.dim() <= 1 or id(parameter) in in_norms or name.rpartition(".")[2] == "bias"
            (exempt if is_exempt and not decay_all else decayed).append(parameter)
    total, trainable = (sum(p.numel() for p in parameters) for parameters in (model.parameters(), decayed + exempt))
    log.info("%s parameters, %s of them trainable", f"{total:,}", f"{trainable:,}")
    if not decayed and not exempt:
        raise ValueError("the model has no trainable parameters")
    return [group for group in ({"params": decayed}, {"params": exempt, "weight_decay": 0.0}) if group["params"]]


def _made(kind: type[Optimizer], groups: list[dict[str, Any]], arguments: dict[str, Any], config: Config) -> Optimizer:
    try:
        return kind(groups, **arguments)
    except ValueError as error:
        message = f"{kind.__name__} refuses these values: {error}"
        raise ConfigError.at(config.origin("optimizer"), "invalid-value", message, "optimizer") from error
