"""Optimizer"""

from __future__ import annotations

from typing import Any, Mapping

from ipuopts.options.schema.kinds import BOOL, Choice, Float, Kind, List
from ipuopts.options.schema.option import FACT, Alias, Option

_DTYPE = Choice(
    "float16",
    "float32",
    also={"fp16": "float16", "half": "float16", "fp32": "float32", "float": "float32"},
    rule="accumulator-dtype",
)
_AMOUNT = Float(min=0)
# Rules refuse the bounds, and only where the optimizer takes the key.
_ABOVE_ZERO = Float(min=0, expected="a number above 0")
_RATE = Float(min=0, expected="a number from 0 to below 1")


def _fact(kind: Kind, doc: str, *aliases: str | Alias, default: Any = None) -> Option:
    return Option(kind, doc, role=FACT, aliases=aliases, default=default)


_EVERY = ("lr", "weight_decay", "loss_scaling")
_MOMENTS = (
    *_EVERY,
    "optimizer_eps",
    "accum_type",
    "first_order_momentum_accum_type",
    "second_order_momentum_accum_type",
)
_SGD = (*_EVERY, "momentum", "nesterov", "max_grad_norm")
# The keys that each optimizer takes.
TAKES = {
    "sgd": (*_SGD, "accum_type", "velocity_accum_type"),
    "sgd_combined": (*_SGD, "velocity_scaling"),
    "adam": (*_MOMENTS, "betas", "max_grad_norm"),
    "adamw": (*_MOMENTS, "betas", "max_grad_norm", "bias_correction"),
    **dict.fromkeys(("lamb", "lamb_no_bias_correction"), (*_MOMENTS, "betas", "max_weight_norm", "bias_correction")),
    **dict.fromkeys(("rmsprop", "rmsprop_tf"), (*_MOMENTS, "momentum", "rmsprop_decay")),
}

optimizer = _fact(
    Choice(*TAKES, rule="optimizer-unsupported"),
    "What build_optimizer makes. sgd_combined keeps velocity and accumulator in one tensor.",
)
lr = _fact(_AMOUNT, "The learning rate.", Alias("learning_rate", weak=True))
weight_decay = _fact(_AMOUNT, "Weight decay. Biases and norms get none unless decay_biases_and_norms is true.")
decay_biases_and_norms = _fact(BOOL, "Apply weight decay to one-dimensional parameters too.", default=False)
momentum = _fact(_AMOUNT, "Momentum, for SGD and RMSprop.")
nesterov = _fact(BOOL, "Nesterov momentum, for SGD.")
betas = _fact(List(_RATE, length=2), "The two decay rates of Adam, AdamW and LAMB.", Alias("adam_betas", weak=True))
optimizer_eps = _fact(_ABOVE_ZERO, "The term that keeps the denominator from zero.", Alias("adam_eps", weak=True))
bias_correction = _fact(BOOL, "Correct the moments' bias. LAMB can do without; AdamW takes false, and ignores it.")
rmsprop_decay = _fact(_AMOUNT, "RMSprop's smoothing constant, alpha.")
loss_scaling = _fact(
    _ABOVE_ZERO, "The loss scale; with auto_loss_scaling, its first value.", Alias("loss_scale", weak=True)
)
velocity_scaling = _fact(_ABOVE_ZERO, "The velocity's scale in sgd_combined. It defaults to the loss scale.")
max_grad_norm = _fact(Float(min=0, finite=False), "Clip gradients to this norm (SGD, Adam, AdamW). 0 is no clipping.")
max_weight_norm = _fact(_AMOUNT, "LAMB's limit on the weight norm in its trust ratio.")
accum_type = _fact(_DTYPE, "The type of the gradient accumulators.")
velocity_accum_type = _fact(_DTYPE, "The type of SGD's velocity.")
first_order_momentum_accum_type = _fact(
    _DTYPE,
    "The type of the first moment.",
    "first_order_type",
    Alias("enable_half_first_order_momentum", lambda raw: "float16" if BOOL.parse(raw) else None),
)
second_order_momentum_accum_type = _fact(_DTYPE, "The type of the second moment.", "second_order_type")

KEYS = [name for name, declared in list(globals().items()) if isinstance(declared, Option)]


def clips_gradients(values: Mapping[str, Any]) -> bool:
    """Say whether max_grad_norm is a real limit, which 0 and infinity are not."""
    return bool(0 < values.get("max_grad_norm", 0) < float("inf"))


def forces_running_mean(values: Mapping[str, Any]) -> bool:
    """For float16 accumulators, `trainingModel` replaces the mean strategy (_optimizer_attributes.py:143)."""
    return bool(values.get("accum_type") == "float16" and values.get("optimizer") != "sgd_combined")
