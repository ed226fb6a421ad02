"""What PopTorch reads from an optimizer, and which of that may change after the compile."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Iterator, Mapping

import torch

from ipuopts.model.ops.errors import refusal
from ipuopts.trace.facts import mistyped_value, optimizer_name

_TORCH_OPTIMIZERS = (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW, torch.optim.RMSprop)
# The values that each family of optimizers holds for a group of parameters.
_GROUP_VALUES = {
    "sgd": ("lr", "weight_decay", "momentum", "dampening", "nesterov", "velocity_scaling"),
    "adam": ("lr", "weight_decay", "betas", "eps"),
    "lamb": ("lr", "weight_decay", "betas", "eps", "max_weight_norm"),
    "rmsprop": ("lr", "weight_decay", "momentum", "alpha", "eps"),
}
_TYPES = ("accum_type", "velocity_accum_type", "first_order_momentum_accum_type", "second_order_momentum_accum_type")
# Of one of torch's optimizers, these are constants while they have their usual value (_optimizer_attributes.py:176).
_USUAL = {"weight_decay": 0.0, "momentum": 0.0, "dampening": 0.0, "eps": 1e-8, "velocity_scaling": 1, "loss_scaling": 1}
_USUAL_DECAY_OF_ADAMW = 0.01


@dataclass(frozen=True)
class Group:
    """The values for one group of parameters, with the loss scale, and which of them are variables on the device."""

    values: Mapping[str, Any]
    variables: frozenset[str]

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    @property
    def has_momentum(self) -> bool:
        return bool(self["momentum"]) or "momentum" in self.variables


@dataclass(frozen=True)
class OptimizerValues:
    """An optimizer at one moment. `kind` is a value of the config key `optimizer`."""

    kind: str
    defaults: Group
    groups: tuple[Group, ...]
    types: Mapping[str, torch.dtype]
    max_grad_norm: float
    is_centered: bool

    @property
    def family(self) -> str:
        return _family_of(self.kind)


def _family_of(kind: str) -> str:
    return next(family for family in _GROUP_VALUES if kind.startswith(family))


def values_of(optimizer: Any, options: Any = None) -> OptimizerValues:
    """Read one of torch's or PopTorch's optimizers, and refuse what PopTorch does."""
    is_known = isinstance(optimizer, _TORCH_OPTIMIZERS) or hasattr(optimizer, "variable_attrs")
    kind = optimizer_name(optimizer) if is_known else None
    if kind is None or any(group.get("amsgrad") for group in optimizer.param_groups):
        name, error = ("amsgrad", ValueError) if kind else (type(optimizer).__name__, AssertionError)
        message = f"PopTorch has no {name}: it has SGD, Adam and AdamW without amsgrad, RMSprop and LAMB"
        raise refusal("optimizer-unsupported", message, kind=error)
    if mistyped := mistyped_value(optimizer):
        raise refusal("optimizer-value-type", mistyped, kind=AssertionError)
    centered = {bool(group.get("centered")) for group in optimizer.param_groups}
    if len(centered) > 1:
        raise refusal("optimizer-unsupported", "every group of RMSprop must be centered, or none", kind=AssertionError)
    scales_itself = options is not None and options._Popart.options.get("automaticLossScalingSettings.enabled")
    defaults, *groups = (
        _group(optimizer, kind, group, scales_itself) for group in (optimizer.defaults, *optimizer.param_groups)
    )
    types = {name: getattr(optimizer, name, torch.float32) for name in _TYPES}
    max_grad_norm = getattr(optimizer, "max_grad_norm", math.inf)
    return OptimizerValues(kind, defaults, tuple(groups), types, max_grad_norm, True in centered)


def _group(optimizer: Any, kind: str, given: Mapping[str, Any], scales_itself: bool) -> Group:
    loss_scaling = getattr(optimizer, "loss_scaling", 1.0)
    given = {"velocity_scaling": 1.0, **given, "loss_scaling": loss_scaling}
    values = {name: given[name] for name in (*_GROUP_VALUES[_family_of(kind)], "loss_scaling")}
    if hasattr(optimizer, "variable_attrs"):
        variables = {name for name in values if not optimizer.variable_attrs.isConstant(name)}
    else:
        usual = {**_USUAL, "weight_decay": _USUAL_DECAY_OF_ADAMW} if kind == "adamw" else _USUAL
        variables = {"lr"} | {name for name in values if values[name] != usual.get(name, values[name])}
    if scales_itself:
        variables.add("loss_scaling")
    if kind == "sgd":  # its velocity is scaled as the loss is (CompilerImpl.cpp:823)
        values["velocity_scaling"] = loss_scaling
        variables.discard("velocity_scaling")
        if "loss_scaling" in variables:
            variables.add("velocity_scaling")
    return Group(values, frozenset(variables))


def refuse_replacement(compiled: OptimizerValues, new: OptimizerValues) -> None:
    """Raise `poptorch.Error` if an executable that has one optimizer cannot take the other's values."""
    for message, fix in _conflicts(compiled, new):
        raise refusal("optimizer-cannot-change", f"setOptimizer cannot change {message}", fix)


def _conflicts(old: OptimizerValues, new: OptimizerValues) -> Iterator[tuple[str, str]]:
    """Follows `validReplacement` in PopART's sgd.cpp, adam.cpp and adaptive.cpp."""
    recompile = "call destroy(), and give the new optimizer to a new trainingModel"
    has_velocity = old.family == "sgd" and old.defaults.has_momentum
    # PopART compares neither the variants of RMSprop nor, without a velocity, those of SGD.
    is_variant_fixed = has_velocity or old.family in ("adam", "lamb")
    if old.family != new.family or (is_variant_fixed and old.kind != new.kind):
        yield f"the optimizer from {old.kind} to {new.kind}", recompile
    if old.is_centered != new.is_centered:
        yield "whether RMSprop is centered", recompile
    if old.max_grad_norm != new.max_grad_norm:
        yield f"max_grad_norm from {old.max_grad_norm} to {new.max_grad_norm}", recompile
    if has_velocity and old.kind == "sgd" and old.types != new.types:
        yield "the type of SGD's accumulator or velocity", recompile
    if len(new.groups) < len(old.groups):
        yield f"the number of parameter groups from {len(old.groups)} to {len(new.groups)}", recompile
    for before, after in zip((old.defaults, *old.groups), (new.defaults, *new.groups)):
        for name in ("loss_scaling", *_GROUP_VALUES[old.family]):
            fix = f"pass {name} to the constructor of each poptorch.optim optimizer, which makes it a variable"
            if name == "dampening":  # not compared
                continue
            if name not in before.variables and before[name] != after[name]:
                yield f"{name} from {before[name]} to {after[name]}, since it was compiled as a constant", fix
            if (name in before.variables) != (name in after.variables):
                yield f"{name} between a constant and a variable", fix
