"""The config's optimizer: PopTorch's, or without the SDK, one with the same arguments that steps on the host."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ipuopts import backends, offline
from ipuopts.building import unused_overrides
from ipuopts.config import Config
from ipuopts.config.internal import require_read
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import ERROR, TRAIN, WARNING, ConfigError
from ipuopts.options.optimizer import KEYS, TAKES, clips_gradients
from ipuopts.reporting import log, report
from ipuopts.rules.run import examine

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
# PopTorch compiles a rate that it was not passed as a constant, which no schedule could change.
_DEFAULT_RATES = {"SGD": 0.01, "Adam": 1e-3, "AdamW": 1e-3, "LAMB": 1e-3, "RMSprop": 0.01}


def build_optimizer(model: Module, source: object = None, **overrides: object) -> Optimizer:
    """Return the config's `poptorch.optim` optimizer (SGD if it names none) over the trainable parameters."""
    import torch

    if not isinstance(model, torch.nn.Module):
        raise TypeError(
            f"build_optimizer takes the model itself, to tell weights from norms, not {type(model).__name__}"
        )
    config = Loader(overrides).load({} if source is None else source)
    _check(config)
    report(unused_overrides(config, overrides))
    name = config.optimizer or "sgd"
    class_name, variant = CLASSES[name]
    arguments = {"lr": _DEFAULT_RATES[class_name], **_arguments(config, name), **variant}
    groups = _parameter_groups(model, config.decay_biases_and_norms)
    has_poptorch = backends.choose("auto") is not offline
    kind = getattr(importlib.import_module("poptorch.optim" if has_poptorch else "ipuopts.optim"), class_name)
    try:
        optimizer: Optimizer = kind(groups, **arguments)
    except ValueError as error:
        message = f"{class_name} refuses these values: {error}"
        raise ConfigError.at(config.origin("optimizer"), "invalid-value", message, "optimizer") from error
    return optimizer


def _check(config: Config) -> None:
    """To the options builders the optimizer's keys are only facts, but here they are what was asked for."""
    require_read(config, KEYS)
    # With no optimizer named, a key that SGD does not take shows that another was meant.
    unmet = ["adamw-keeps-bias-correction"] + ([] if config.optimizer else ["optimizer-ignores-key"])
    report(
        found.replace(severity=ERROR) if found.rule in unmet and found.severity == WARNING else found
        for found in examine(config, TRAIN).diagnostics
        if (found.severity == ERROR if found.mode is None else found.key in KEYS)
    )


def _arguments(config: Config, name: str) -> dict[str, Any]:
    import torch

    arguments = {_ARGUMENT.get(key, key): config.given[key] for key in TAKES[name] if key in config.given}
    arguments.update({key: getattr(torch, value) for key, value in arguments.items() if key.endswith("_type")})
    if not clips_gradients(config.given):
        arguments.pop("max_grad_norm", None)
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
