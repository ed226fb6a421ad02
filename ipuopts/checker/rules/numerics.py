"""Precision and loss scaling"""

from __future__ import annotations

from ipuopts.checker.rules.rule import Finding, Rule
from ipuopts.diagnostics import ERROR, INFERENCE, NOTE, TRAIN, WARNING
from ipuopts.sdk.settings import DEFAULTS, LOCATIONS, MEAN_STRATEGY, POST_AND_LOSS, REDUCTION, RUNNING_MEAN
from ipuopts.wording import listed, shown

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ipuopts.checker.effective import Seen
    from ipuopts.checker.rules.rule import Findings

_SCALING = "automaticLossScalingSettings."
_ENABLED = _SCALING + "enabled"


@Rule(
    "partials-string-invalid",
    ERROR,
    source="popart:willow/src/op/matmul.cpp:422",
    bad="popart.partialsTypeMatMuls: float16",
    good="popart.partialsTypeMatMuls: half",
)
def _partials(s: Seen) -> Findings:
    """PopART knows the partials types half and float, in any case."""
    for setting, entry in (("partialsTypeMatMuls", None), ("convolutionOptions", "partialsType")):
        value = s.raw.get(setting, {}).get(entry) if entry else s.raw.get(setting) or None
        if value is not None and str(value).lower() not in ("half", "float"):
            key = s.key(setting, entry)
            fix = f"{key}: {'half' if '16' in str(value) else 'float'}"
            yield Finding(f"the partials type must be half or float, not {shown(value)}", key, fix=fix)


def _runs_mean(s: Seen) -> bool:
    """Say whether PopTorch switches to the running mean, as it does for a float16 accumulator."""
    return s.training and s.given.get("accum_type") == "float16" and s.given.get("optimizer") != "sgd_combined"


@Rule(
    "mean-strategy-post-and-loss",
    ERROR,
    source="poptorch:popart_compiler/source/SessionOptions.cpp:330",
    bad="mean_reduction_strategy: post_and_loss",
    good="mean_reduction_strategy: post",
)
def _post_and_loss(s: Seen) -> Findings:
    """PopTorch still offers PostAndLoss, but PopART has dropped it."""
    if s.own[MEAN_STRATEGY] == POST_AND_LOSS and not _runs_mean(s):
        message = "PopART no longer has the mean strategy post_and_loss"
        yield Finding(message, "mean_reduction_strategy", fix="mean_reduction_strategy: post")


@Rule(
    "mean-strategy-overridden",
    WARNING,
    source="poptorch:python/_optimizer_attributes.py:133",
    mode=TRAIN,
    bad="mean_reduction_strategy: post, accum_type: float16",
    good="mean_reduction_strategy: running",
)
def _mean_overridden(s: Seen) -> Findings:
    """With a float16 accumulator, PopTorch uses the running mean whatever was asked, except in combined SGD."""
    if s.given.get("mean_reduction_strategy", "running") != "running" and s.fact("accum_type") and _runs_mean(s):
        message = (
            f"mean_reduction_strategy: {s.given['mean_reduction_strategy']} becomes running with a float16 accumulator"
        )
        yield Finding(
            message,
            "mean_reduction_strategy",
            "accum_type",
            fix=["mean_reduction_strategy: running", "accum_type: float32"],
        )


@Rule(
    "mean-strategy-with-sum",
    WARNING,
    source="popart:willow/src/patterns/optimizerdecompose.cpp:261",
    mode=TRAIN,
    bad="reduction_type: sum, mean_reduction_strategy: running",
    good="reduction_type: mean",
)
def _mean_with_sum(s: Seen) -> Findings:
    """A sum has no mean to take."""
    if s.own[REDUCTION] == 0 and (s.own[MEAN_STRATEGY] == RUNNING_MEAN or "mean_reduction_strategy" in s.given):
        message = "mean_reduction_strategy is ignored with reduction_type: sum"
        yield Finding(message, "mean_reduction_strategy", "reduction_type", fix=s.drop("mean_reduction_strategy"))


@Rule(
    "loss-scaling-in-inference",
    ERROR,
    source="popart:willow/src/transforms/automaticlossscaling.cpp:750",
    mode=INFERENCE,
    on=_ENABLED,
    bad="mode: inference, auto_loss_scaling: true",
    good="auto_loss_scaling: false",
)
def _scaling_inference(s: Seen) -> Findings:
    """Inference has no loss to scale, and PopART refuses to try."""
    if s.raw[_ENABLED]:
        yield Finding(
            "automatic loss scaling cannot be on in inference", s.key(_ENABLED), fix=f"{s.key(_ENABLED)}: false"
        )


@Rule(
    "loss-scaling-needs-half",
    ERROR,
    source="popart:willow/src/transforms/automaticlossscaling.cpp:276",
    mode=TRAIN,
    on=_ENABLED,
    bad="auto_loss_scaling: true, precision: '32.32'",
    good="precision: '16.16'",
)
def _scaling_half(s: Seen) -> Findings:
    """Automatic loss scaling watches float16 gradients, and fails where there are none."""
    if s.raw[_ENABLED] and s.fact("precision") == "32.32":
        message = "automatic loss scaling needs float16 gradients, but precision is 32.32"
        yield Finding(message, s.key(_ENABLED), "precision", fix=f"{s.key(_ENABLED)}: false")


@Rule(
    "loss-scaling-user-tensors",
    ERROR,
    source="popart:willow/src/transforms/automaticlossscaling.cpp:295",
    mode=TRAIN,
    on=_SCALING + "gradientTensorTrackingMethod",
    bad="auto_loss_scaling: true, popart.automaticLossScalingSettings.gradientTensorTrackingMethod: 2",
    good="popart.automaticLossScalingSettings.gradientTensorTrackingMethod: 1",
)
def _scaling_tensors(s: Seen) -> Findings:
    """This tracking method needs a list of tensors, which PopTorch has no key for."""
    setting = _SCALING + "gradientTensorTrackingMethod"
    if s.raw.get(_ENABLED) and s.raw[setting] == 2:
        message = "PopTorch cannot name the tensors that GradientsOfUserSpecifiedTensors needs"
        yield Finding(message, s.key(setting), s.key(_ENABLED), fix=f"popart.{setting}: ConvAndMatmulGradients")


@Rule(
    "loss-scaling-ranges",
    ERROR,
    source="popart:willow/src/transforms/automaticlossscaling.cpp:329",
    mode=TRAIN,
    on=_ENABLED,
    bad="auto_loss_scaling: true, popart.automaticLossScalingSettings.binEdgeLocation: 2",
    good="popart.automaticLossScalingSettings.binEdgeLocation: 1",
)
def _scaling_ranges(s: Seen) -> Findings:
    """The bin edge and the upper count threshold are proportions from 0 to 1."""
    for setting in (_SCALING + "binEdgeLocation", _SCALING + "thresholdUpperCountProportion"):
        if s.raw[_ENABLED] and not 0 <= s.get(setting) <= 1:
            yield Finding(
                f"{setting} must be from 0 to 1, not {s.get(setting)}", s.key(setting), fix=s.drop(s.key(setting))
            )


@Rule(
    "loss-scaling-pipeline-no-accumulation",
    ERROR,
    source="popart:willow/src/transforms/automaticlossscaling.cpp:762",
    mode=TRAIN,
    on="enablePipelining",
    bad="auto_loss_scaling: true, ipus_per_replica: 2, execution: sharded, popart.enablePipelining: true, "
    "device_iterations: 3",
    good="gradient_accumulation: 3",
)
def _scaling_pipeline(s: Seen) -> Findings:
    """In a pipeline, the loss scale is updated with the accumulated gradients."""
    if s.raw.get(_ENABLED) and s.pipelining and not s.raw.get("enableGradientAccumulation", s.accumulation > 1):
        message = "automatic loss scaling in a pipeline needs gradient accumulation"
        yield Finding(message, s.key(_ENABLED), s.key("enablePipelining"), fix=f"{s.key(_ENABLED)}: false")


@Rule(
    "loss-scaling-settings-unused",
    WARNING,
    source="popart:willow/src/ir.cpp:1555",
    mode=TRAIN,
    bad="popart.automaticLossScalingSettings.updatePeriod: 4",
    good="auto_loss_scaling: true",
)
def _scaling_unused(s: Seen) -> Findings:
    """These settings are read only while automatic loss scaling is on."""
    for setting in () if s.raw.get(_ENABLED) else s.changed_under(_SCALING):
        yield Finding(
            f"{setting} is ignored while automatic loss scaling is off", s.key(setting), fix=s.drop(s.key(setting))
        )


@Rule(
    "training-options-in-inference",
    NOTE,
    source="popart:willow/src/ir.cpp:1429",
    mode=INFERENCE,
    bad="mode: inference, offload_optimizer: true",
    good="offload_optimizer: null",
)
def _training_only(s: Seen) -> Findings:
    """Inference has no gradients or optimizer. These settings do no harm there, and nothing else."""
    if not s.is_shared:
        own = [key for key in (REDUCTION, MEAN_STRATEGY, *LOCATIONS[2:]) if s.own.get(key) != DEFAULTS.get(key)]
        flags = ("disableGradAccumulationTensorStreams", "disableOptimizerStateTensorStreams", "mergeVarUpdate")
        keys = [s.key(setting) for setting in (*own, *(flag for flag in flags if s.raw.get(flag)))]
        if keys:
            yield Finding(f"inference makes no use of {listed(keys)}", keys[0], fix=s.drop(*keys))


@Rule(
    "stable-norm-differs",
    NOTE,
    mode=INFERENCE,
    source="examples:vision/cnns/pytorch/utils/ipu_settings.py:47",
    bad="replicas: 1",
    good="disable_stable_batchnorm: false",
)
def _stable_norm(s: Seen) -> Findings:
    """Tuning turns the stable norm on for training only. Stating disable_stable_batchnorm sets both modes alike."""
    if s.is_shared and s.given.get("tuning") != "none" and "enableStableNorm" not in s.raw:
        message = "tuning gives training the stable norm but not inference, so their arithmetic differs slightly"
        yield Finding(message, "disable_stable_batchnorm", fix="disable_stable_batchnorm: false")
