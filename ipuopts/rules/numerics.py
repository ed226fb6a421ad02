"""Precision and loss scaling"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, INFERENCE, NOTE, TRAIN, TUNING, WARNING
from ipuopts.fixes import set_key
from ipuopts.options.optimizer import forces_running_mean
from ipuopts.rules.job import Job
from ipuopts.rules.rule import Finding, Findings, rule
from ipuopts.sdk.settings import DEFAULTS, MEAN_STRATEGY, POST_AND_LOSS, REDUCTION, RUNNING_MEAN, SUM_REDUCTION
from ipuopts.wording import listed, shown

_LEAST_HALF_STEP = 2**-11  # half the gap above 1 in float16
_SCALING = "automaticLossScalingSettings."
_ENABLED = _SCALING + "enabled"
_TRAINING_SETTINGS = (REDUCTION, MEAN_STRATEGY, "location_optimizer", "location_accumulator")
_TRAINING_POPART_KEYS = ("disableGradAccumulationTensorStreams", "disableOptimizerStateTensorStreams", "mergeVarUpdate")


@rule(
    "partials-string-invalid",
    ERROR,
    source="popart:willow/src/op/matmul.cpp:422",
    bad="popart.partialsTypeMatMuls: float16",
    good="popart.partialsTypeMatMuls: half",
)
def _partials(job: Job) -> Findings:
    """PopART knows the partials types half and float, in any case."""
    for setting, entry in (("partialsTypeMatMuls", None), ("convolutionOptions", "partialsType")):
        value = job.popart.get(setting, {}).get(entry) if entry else job.popart.get(setting) or None
        if value is not None and str(value).lower() not in ("half", "float"):
            key = job.key(setting, entry)
            fix = set_key(key, "half" if "16" in str(value) else "float")
            yield Finding(f"the partials type must be half or float, not {shown(value)}", key, fix=fix)


@rule(
    "half-weights-not-rounded",
    WARNING,
    mode=TRAIN,
    bad="precision: '16.16', lr: 0.00005",
    good="enable_stochastic_rounding: true",
)
def _half_weights(job: Job) -> Findings:
    """A float16 weight has 11 significant bits. Rounded to the nearest, as PopTorch does by default, an update of less
    than about 1/2048 of the weight is lost. Stochastic rounding keeps it on average. This is a warning if a step of
    the whole learning rate is that small for a weight of 1, and otherwise a note. It is silent where stochastic
    rounding is turned off in so many words."""
    if job.given.get("precision") == "16.16" and "enableStochasticRounding" not in job.popart and not job.ipu_model:
        rate = job.config.given.get("lr") or job.given.get("lr", 0)  # an optimizer may be at the start of a warm-up
        is_lost = 0 < rate < _LEAST_HALF_STEP
        message = "float16 weights lose small updates without stochastic rounding"
        if is_lost:
            message += f": a step of {shown(rate)} leaves a weight above {2 * rate / _LEAST_HALF_STEP:.2g} as it is"
        fix = set_key("enable_stochastic_rounding", True)
        yield Finding(
            message, "enable_stochastic_rounding", "precision", fix=fix, severity=WARNING if is_lost else NOTE
        )


def _runs_mean(job: Job) -> bool:
    return job.training and forces_running_mean(job.given)


@rule(
    "mean-strategy-post-and-loss",
    ERROR,
    source="poptorch:popart_compiler/source/SessionOptions.cpp:330",
    bad="mean_reduction_strategy: post_and_loss",
    good="mean_reduction_strategy: post",
)
def _post_and_loss(job: Job) -> Findings:
    """PopTorch still offers PostAndLoss, but PopART has dropped it."""
    if job.poptorch[MEAN_STRATEGY] == POST_AND_LOSS and not _runs_mean(job):
        message = "PopART no longer has the mean strategy post_and_loss"
        yield Finding(message, "mean_reduction_strategy", fix=set_key("mean_reduction_strategy", "post"))


@rule(
    "mean-strategy-overridden",
    WARNING,
    source="poptorch:python/_optimizer_attributes.py:133",
    mode=TRAIN,
    bad="mean_reduction_strategy: post, accum_type: float16",
    good="mean_reduction_strategy: running",
)
def _mean_overridden(job: Job) -> Findings:
    """With a float16 accumulator, PopTorch uses the running mean whatever was asked, except in combined SGD."""
    if job.given.get("mean_reduction_strategy", "running") != "running" and job.fact("accum_type") and _runs_mean(job):
        message = (
            f"mean_reduction_strategy: {job.given['mean_reduction_strategy']} "
            "becomes running with a float16 accumulator"
        )
        yield Finding(
            message,
            "mean_reduction_strategy",
            "accum_type",
            fix=[set_key("mean_reduction_strategy", "running"), set_key("accum_type", "float32")],
        )


@rule(
    "mean-strategy-with-sum",
    WARNING,
    source="popart:willow/src/patterns/optimizerdecompose.cpp:261",
    mode=TRAIN,
    bad="reduction_type: sum, mean_reduction_strategy: running",
    good="reduction_type: mean",
)
def _mean_with_sum(job: Job) -> Findings:
    """The mean strategy says when gradients are divided. With reduction_type: sum they never are."""
    if job.poptorch[REDUCTION] == SUM_REDUCTION and (
        job.poptorch[MEAN_STRATEGY] == RUNNING_MEAN or "mean_reduction_strategy" in job.given
    ):
        message = "mean_reduction_strategy is ignored with reduction_type: sum"
        yield Finding(message, "mean_reduction_strategy", "reduction_type", fix=job.drop("mean_reduction_strategy"))


@rule(
    "loss-scaling-in-inference",
    ERROR,
    source="popart:willow/src/transforms/automaticlossscaling.cpp:750",
    mode=INFERENCE,
    on=_ENABLED,
    bad="mode: inference, auto_loss_scaling: true",
    good="auto_loss_scaling: false",
)
def _scaling_inference(job: Job) -> Findings:
    """Inference has no loss to scale, and PopART refuses to try."""
    if job.popart[_ENABLED]:
        yield Finding(
            "automatic loss scaling cannot be on in inference",
            job.key(_ENABLED),
            fix=set_key(job.key(_ENABLED), False),
        )


@rule(
    "loss-scaling-needs-half",
    ERROR,
    source="popart:willow/src/transforms/automaticlossscaling.cpp:276",
    mode=TRAIN,
    on=_ENABLED,
    bad="auto_loss_scaling: true, precision: '32.32'",
    good="precision: '16.16'",
)
def _scaling_half(job: Job) -> Findings:
    """Automatic loss scaling watches float16 gradients, and fails where there are none."""
    if job.popart[_ENABLED] and job.fact("precision") == "32.32":
        message = "automatic loss scaling needs float16 gradients, but precision is 32.32"
        yield Finding(message, job.key(_ENABLED), "precision", fix=set_key(job.key(_ENABLED), False))


@rule(
    "loss-scaling-user-tensors",
    ERROR,
    source="popart:willow/src/transforms/automaticlossscaling.cpp:295",
    mode=TRAIN,
    on=_SCALING + "gradientTensorTrackingMethod",
    bad="auto_loss_scaling: true, popart.automaticLossScalingSettings.gradientTensorTrackingMethod: 2",
    good="popart.automaticLossScalingSettings.gradientTensorTrackingMethod: 1",
)
def _scaling_tensors(job: Job) -> Findings:
    """The tracking method GradientsOfUserSpecifiedTensors needs a list of tensors, and PopTorch cannot pass one."""
    setting = _SCALING + "gradientTensorTrackingMethod"
    if job.popart.get(_ENABLED) and job.popart[setting] == 2:
        message = "PopTorch cannot name the tensors that GradientsOfUserSpecifiedTensors needs"
        yield Finding(
            message,
            job.key(setting),
            job.key(_ENABLED),
            fix=set_key(f"popart.{setting}", "ConvAndMatmulGradients"),
        )


@rule(
    "loss-scaling-ranges",
    ERROR,
    source="popart:willow/src/transforms/automaticlossscaling.cpp:329",
    mode=TRAIN,
    on=_ENABLED,
    bad="auto_loss_scaling: true, popart.automaticLossScalingSettings.binEdgeLocation: 2",
    good="popart.automaticLossScalingSettings.binEdgeLocation: 1",
)
def _scaling_ranges(job: Job) -> Findings:
    """The bin edge and the upper count threshold are proportions from 0 to 1."""
    for setting in (_SCALING + "binEdgeLocation", _SCALING + "thresholdUpperCountProportion"):
        if job.popart[_ENABLED] and not 0 <= job.popart_or_default(setting) <= 1:
            yield Finding(
                f"{setting} must be from 0 to 1, not {job.popart_or_default(setting)}",
                job.key(setting),
                fix=job.drop(job.key(setting)),
            )


@rule(
    "loss-scaling-pipeline-no-accumulation",
    ERROR,
    source="popart:willow/src/transforms/automaticlossscaling.cpp:762",
    mode=TRAIN,
    on="enablePipelining",
    bad="auto_loss_scaling: true, ipus_per_replica: 2, execution: sharded, popart.enablePipelining: true, "
    "device_iterations: 3",
    good="gradient_accumulation: 3",
)
def _scaling_pipeline(job: Job) -> Findings:
    """In a pipeline, the loss scale is updated with the accumulated gradients."""
    if (
        job.popart.get(_ENABLED)
        and job.pipelining
        and not job.popart.get("enableGradientAccumulation", job.accumulation > 1)
    ):
        message = "automatic loss scaling in a pipeline needs gradient accumulation"
        yield Finding(
            message,
            job.key(_ENABLED),
            job.key("enablePipelining"),
            fix=set_key(job.key(_ENABLED), False),
        )


@rule(
    "loss-scaling-settings-unused",
    WARNING,
    source="popart:willow/src/ir.cpp:1555",
    mode=TRAIN,
    bad="popart.automaticLossScalingSettings.updatePeriod: 4",
    good="auto_loss_scaling: true",
)
def _scaling_unused(job: Job) -> Findings:
    """PopART reads the automaticLossScalingSettings keys only with auto_loss_scaling: true."""
    if job.popart.get(_ENABLED):
        return
    for setting in job.changed_under(_SCALING):
        yield Finding(
            f"{setting} is ignored while automatic loss scaling is off",
            job.key(setting),
            fix=job.drop(job.key(setting)),
        )


@rule(
    "training-options-in-inference",
    NOTE,
    source="popart:willow/src/ir.cpp:1429",
    mode=INFERENCE,
    bad="mode: inference, offload_optimizer: true",
    good="offload_optimizer: null",
)
def _training_only(job: Job) -> Findings:
    """Inference has no gradients and no optimizer, so settings for those have no effect. They do no harm."""
    if not job.serves_both_modes:
        changed = [name for name in _TRAINING_SETTINGS if job.poptorch.get(name) != DEFAULTS.get(name)]
        changed += [name for name in _TRAINING_POPART_KEYS if job.popart.get(name)]
        keys = [job.key(name) for name in changed]
        if keys:
            yield Finding(f"inference makes no use of {listed(keys)}", keys[0], fix=job.drop(*keys))


@rule(
    "stable-norm-differs",
    NOTE,
    mode=INFERENCE,
    source="examples:vision/cnns/pytorch/utils/ipu_settings.py:47",
    bad="tuning: reference, save_optimizer_state: true",
    good="disable_stable_batchnorm: false",
)
def _stable_norm(job: Job) -> Findings:
    """tuning: reference turns the stable norm on for training only, as Graphcore's CNN application does. Stating
    disable_stable_batchnorm sets both modes alike. A config gets one note about tuning at most, so this one is left
    out where optimizer-state-not-saved is reported."""
    if job.serves_both_modes and job.config.tuning == "reference" and "enableStableNorm" not in job.popart:
        training = job.source.for_mode(TRAIN)
        if training.origin("disable_stable_batchnorm") != TUNING or training.origin("save_optimizer_state") == TUNING:
            return
        message = "tuning makes norm layers use the stable variance in training only, so inference differs slightly"
        yield Finding(message, "disable_stable_batchnorm", fix=set_key("disable_stable_batchnorm", False))
