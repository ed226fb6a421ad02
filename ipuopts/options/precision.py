"""Precision and numerics"""

from __future__ import annotations

from typing import Any

from ipuopts.options.schema.kinds import BOOL, Choice
from ipuopts.options.schema.option import TRAINING_FIRST, TRAINING_ONLY, Alias, Option
from ipuopts.options.schema.plan import Plan
from ipuopts.sdk.settings import Settings

_PARTIALS = Choice("half", "float", also={"float16": "half", "fp16": "half", "float32": "float", "fp32": "float"})

half_partial = Option(
    BOOL,
    "Hold the partial sums of matmuls and convolutions in float16: less memory, less accuracy.",
    default=False,
    aliases=(
        "half_partials",
        "enable_half_partials",
        Alias("partials_type", lambda raw: _PARTIALS.parse(raw) == "half"),
    ),
    replaces=("popart.partialsTypeMatMuls", "convolution_options.partialsType"),
)
enable_stochastic_rounding = Option(
    BOOL,
    "Round to float16 at random, so that small updates are not lost.",
    default=False,
    sets="enableStochasticRounding",
    scope=TRAINING_FIRST,
    aliases=("stochastic_rounding", "enableStochasticRounding"),
)
enable_fp_exceptions = Option(
    BOOL,
    "Stop on overflow, division by zero and invalid operations.",
    default=False,
    sets="enableFloatingPointChecks",
    aliases=("enableFloatingPointExceptions",),
)
auto_loss_scaling = Option(
    BOOL,
    "Let PopART adjust the loss scale. Needs float16 gradients.",
    default=False,
    sets="automaticLossScalingSettings.enabled",
    scope=TRAINING_ONLY,
    aliases=("enable_als", "use_als"),
)
disable_stable_batchnorm = Option(
    BOOL,
    "Use the faster, less stable variance in norm layers. Tuning chooses the stable one.",
    default=False,
    replaces=("popart.enableStableNorm",),
)
enable_fast_groupnorm = Option(
    BOOL,
    "Group channels by stride in group norm: faster, but the weights differ from PyTorch's grouping.",
    default=False,
    sets="groupNormStridedChannelGrouping",
)
convolution_dithering = Option(
    BOOL,
    "Spread convolutions over different tiles, to even out memory.",
    default=False,
    replaces=("convolution_options.enableConvDithering",),
)


def add_to_plan(plan: Plan) -> None:
    values = plan.values
    if "half_partial" in values:
        partials = "half" if values["half_partial"] else "float"
        plan.put("half_partial", "partialsTypeMatMuls", partials)
        plan.merge("half_partial", "convolutionOptions", "partialsType", partials)
    if "convolution_dithering" in values:
        plan.merge(
            "convolution_dithering", "convolutionOptions", "enableConvDithering", values["convolution_dithering"]
        )
    if "disable_stable_batchnorm" in values:
        plan.put("disable_stable_batchnorm", "enableStableNorm", not values["disable_stable_batchnorm"])


def recover(left: Settings, values: dict[str, Any]) -> None:
    convolution = dict(left.popart.get("convolutionOptions", {}))
    partials = left.popart.get("partialsTypeMatMuls")
    if partials in ("half", "float") and convolution.get("partialsType") == partials:
        values["half_partial"] = partials == "half"
        del left.popart["partialsTypeMatMuls"], convolution["partialsType"]
    if "enableConvDithering" in convolution:
        values["convolution_dithering"] = convolution.pop("enableConvDithering")
    left.popart["convolutionOptions"] = convolution
    if isinstance(left.popart.get("enableStableNorm"), bool):
        values["disable_stable_batchnorm"] = not left.popart.pop("enableStableNorm")
