"""Batching and outputs"""

from __future__ import annotations

from ipuopts.checker.context import STATIC
from ipuopts.checker.effective import EffectiveSettings
from ipuopts.checker.rules.rule import Finding, Findings, rule
from ipuopts.diagnostics import ERROR, INFERENCE, TRAIN, WARNING, Severity
from ipuopts.fixes import Fix, advice, set_key
from ipuopts.sdk.layout import least_accumulation
from ipuopts.sdk.settings import DEFAULT_OUTPUT, EVERY_N, GROUP_ALL, NO_GROUPING
from ipuopts.wording import counted, shown


def _fewest_stages(settings: EffectiveSettings) -> int:
    """An IPU with no layers in the middle of a pipeline is a stage only if the model puts something else there."""
    if settings.layout.key != "layers_per_ipu":
        return settings.layout.stages
    empty_stages: int = settings.given["layers_per_ipu"][1:-1].count(0)
    return settings.layout.stages - empty_stages


def _no_pipeline(settings: EffectiveSettings) -> Fix:
    return settings.drop("popart.enablePipelining") if not settings.pipelined else set_key("execution", "sharded")


def _accumulation_fix(settings: EffectiveSettings, accumulation: int) -> Fix:
    if settings.key("gradient_accumulation") == "global_batch_size":
        return set_key("global_batch_size", accumulation * settings.config.micro_batch_size * settings.total_replicas)
    return set_key("gradient_accumulation", accumulation)


@rule(
    "pipeline-accumulation-too-small",
    ERROR,
    source="poptorch:popart_compiler/source/Compiler.cpp:690",
    mode=TRAIN,
    bad="layers_per_ipu: [3, 3, 3, 3], gradient_accumulation: 4",
    good="gradient_accumulation: 7",
)
def _pipeline_accumulation(settings: EffectiveSettings) -> Findings:
    """Training a pipeline of S forward stages adds S - 1 backward stages, and each needs a micro batch to work on.
    So accumulation must be at least 2S - 1. Device iterations do not help."""
    if (settings.pipelined or settings.pipelining) and settings.knows_layout():
        stages = settings.layout.stages
        least = least_accumulation(stages)
        # Only where a raw key forces the pipeline does PopART make do with the iterations.
        depth = settings.accumulation if settings.pipelined or settings.accumulation > 1 else settings.iterations
        if depth < least:
            message = (
                f"{stages} pipeline stages need gradient_accumulation of at least {least}, not {settings.accumulation}"
            )
            fixes = [_accumulation_fix(settings, least), _no_pipeline(settings)]
            if settings.serves_both_modes and settings.context is STATIC:
                fixes.append(advice("if this config is never trained, say mode: inference"))
            severity: Severity = ERROR if depth < least_accumulation(_fewest_stages(settings)) else WARNING
            yield Finding(
                message, settings.key("gradient_accumulation"), settings.layout.key, fix=fixes, severity=severity
            )


@rule(
    "pipeline-iterations-too-small",
    ERROR,
    source="poptorch:popart_compiler/source/Compiler.cpp:700",
    mode=INFERENCE,
    bad="mode: inference, ipus_per_replica: 4, device_iterations: 3",
    good="device_iterations: 4",
)
def _pipeline_iterations(settings: EffectiveSettings) -> Findings:
    """Pipelined inference fills its stages from the device iterations, so it needs one for each stage."""
    if (
        (settings.pipelined or settings.pipelining)
        and settings.knows_layout()
        and settings.iterations < settings.layout.stages
    ):
        stages = settings.layout.stages
        message = (
            f"{stages} pipeline stages need device_iterations of at least {stages} "
            f"in inference, not {settings.iterations}"
        )
        severity: Severity = ERROR if settings.iterations < _fewest_stages(settings) else WARNING
        yield Finding(
            message,
            "device_iterations",
            settings.layout.key,
            fix=[set_key("device_iterations", stages), _no_pipeline(settings)],
            severity=severity,
        )


@rule(
    "inference-with-accumulation",
    ERROR,
    source="poptorch:python/_poplar_executor.py:178",
    mode=INFERENCE,
    bad="mode: inference, gradient_accumulation: 8",
    good="gradient_accumulation: 1",
)
def _inference_accumulation(settings: EffectiveSettings) -> Findings:
    """inferenceModel() refuses any accumulation but 1."""
    if settings.accumulation != 1:
        message = f"inference needs gradient_accumulation of 1, not {settings.accumulation}"
        yield Finding(message, settings.key("gradient_accumulation"), fix=set_key("gradient_accumulation", 1))


@rule(
    "count-not-positive",
    ERROR,
    source="poptorch:python/options.py:1405",
    bad="device_iterations: 0",
    good="device_iterations: 1",
)
def _counts(settings: EffectiveSettings) -> Findings:
    """PopTorch's setters take any count of iterations, accumulation or replicas, and a count below 1 fails only when
    the model gets its first input."""
    for setting, key in (
        ("device_iterations", "device_iterations"),
        ("gradient_accumulation", "gradient_accumulation"),
        ("replication_factor", "replicas"),
    ):
        if settings.poptorch[setting] < 1:
            yield Finding(f"{key} must be at least 1, not {settings.poptorch[setting]}", key, fix=set_key(key, 1))


@rule(
    "global-batch-mismatch",
    WARNING,
    mode=TRAIN,
    bad="micro_batch_size: 4, replicas: 4, global_batch_size: 1000",
    good="global_batch_size: 992",
)
def _global_batch(settings: EffectiveSettings) -> Findings:
    """The global batch is micro batch x accumulation x replicas. Where the figure asked for does not divide,
    accumulation is rounded down. Where both keys stand side by side, gradient_accumulation wins."""
    asked = settings.given.get("global_batch_size")
    if asked is None:
        return
    micro = settings.config.micro_batch_size
    real = micro * settings.accumulation * settings.total_replicas
    product = (
        f"micro batch {micro} x accumulation {settings.accumulation} x {counted(settings.total_replicas, 'replica')}"
    )
    keys = ("global_batch_size", "micro_batch_size", "replicas")
    if "gradient_accumulation" in settings.given:
        if real != asked:
            message = f"global_batch_size: {asked} disagrees with gradient_accumulation, which wins: {product} = {real}"
            yield Finding(message, *keys, "gradient_accumulation", fix=settings.drop("global_batch_size"))
    elif real != asked:
        message = f"global_batch_size: {asked} does not divide, so the global batch is {real}: {product}"
        sizes = [real, real + micro * settings.total_replicas] if real < asked else [real]
        yield Finding(message, *keys, fix=[set_key("global_batch_size", size) for size in sizes])
    elif "micro_batch_size" not in settings.given:
        message = f"global_batch_size: {asked} is divided as if the micro batch were 1, since none is given"
        yield Finding(message, *keys, fix=advice("state micro_batch_size"))


def _no_every_n(settings: EffectiveSettings) -> Fix:
    fix = set_key("output_mode", "all")
    if "output_return_period" in settings.given:
        fix += settings.drop("output_return_period")
    return fix


@rule(
    "every-n-needs-period",
    ERROR,
    source="poptorch:python/options.py:1716",
    firm=True,
    bad="output_mode: every_n, device_iterations: 4",
    good="output_return_period: 2",
)
def _every_n_period(settings: EffectiveSettings) -> Findings:
    """outputMode(EveryN) refuses to go without a period above 0."""
    if settings.given.get("output_mode") == "every_n" and "output_return_period" not in settings.given:
        message = "output_mode: every_n needs output_return_period"
        yield Finding(message, "output_mode", fix=set_key("output_return_period", settings.iterations))


@rule(
    "every-n-not-a-factor",
    ERROR,
    source="popart:willow/src/dataflow.cpp:221",
    bad="output_mode: every_n, output_return_period: 3, device_iterations: 8",
    good="output_return_period: 4",
)
def _every_n_factor(settings: EffectiveSettings) -> Findings:
    """The period of every_n outputs must divide the device iterations. Accumulation and replicas play no part."""
    period = max(1, settings.poptorch["output_return_period"])
    if settings.output_mode == EVERY_N and settings.iterations % period:
        message = f"output_return_period: {period} does not divide device_iterations: {settings.iterations}"
        fix = set_key("device_iterations", settings.iterations + -settings.iterations % period)
        yield Finding(message, "output_return_period", "device_iterations", fix=fix)


@rule(
    "every-n-with-pipelining",
    ERROR,
    source="popart:willow/src/popx/irlowering.cpp:3186",
    bad="output_mode: every_n, output_return_period: 1, ipus_per_replica: 2, gradient_accumulation: 3",
    good="execution: sharded",
)
def _every_n_pipelining(settings: EffectiveSettings) -> Findings:
    """PopART cannot return every Nth output from a pipeline. It finds that out late, and not with synthetic data."""
    if settings.output_mode == EVERY_N and settings.pipelining and not settings.popart_or_default("syntheticDataMode"):
        message = "every_n outputs do not work in a pipeline"
        yield Finding(message, "output_mode", settings.layout.key, fix=[_no_every_n(settings), _no_pipeline(settings)])


@rule(
    "every-n-with-explicit-loops",
    ERROR,
    source="popart:willow/src/transforms/mainloops.cpp:484",
    bad="output_mode: every_n, output_return_period: 1, popart.enableExplicitIR: true",
    good="output_mode: all, output_return_period: null",
)
def _every_n_loops(settings: EffectiveSettings) -> Findings:
    """With enableExplicitMainLoops, which enableExplicitIR also sets, PopART can return all outputs, their sum or the
    final one, but not every Nth."""
    if settings.output_mode == EVERY_N and settings.popart.get("enableExplicitMainLoops"):
        message = "every_n outputs do not work with explicit main loops"
        yield Finding(message, "output_mode", settings.key("enableExplicitMainLoops"), fix=_no_every_n(settings))


@rule(
    "period-without-every-n",
    WARNING,
    source="poptorch:python/options.py:1721",
    bad="output_return_period: 4, device_iterations: 8",
    good="output_mode: every_n",
)
def _period_unused(settings: EffectiveSettings) -> Findings:
    """output_return_period is the N of output_mode: every_n. No other output mode uses it."""
    if settings.poptorch["output_return_period"] != 1 and settings.output_mode != EVERY_N:
        message = (
            f"output_return_period: {settings.poptorch['output_return_period']} is ignored without output_mode: every_n"
        )
        yield Finding(message, "output_return_period", "output_mode", fix=settings.drop("output_return_period"))


@rule(
    "anchor-mode-ignored",
    WARNING,
    source="poptorch:poptorch/source/LowerToPopart.cpp:537",
    bad="anchored_tensors.grad: {tensor: Gradient___fc.bias, output_mode: final}",
    good="anchored_tensors.grad: Gradient___fc.bias",
)
def _anchor_mode(settings: EffectiveSettings) -> Findings:
    """anchorTensor takes a mode and a period, but PopTorch only logs them. The tensor returns as the outputs do."""
    for name, anchor in settings.poptorch["anchored_tensors"].items():
        own_way = anchor[2:] if isinstance(anchor, list) else []
        period = settings.poptorch["output_return_period"] if settings.output_mode == EVERY_N else 1
        if own_way and own_way[0] not in (None, DEFAULT_OUTPUT) and own_way != [settings.output_mode, period]:
            message = (
                f"the anchored tensor {shown(name)} returns by output_mode, and not by a mode or period of its own"
            )
            yield Finding(
                message, f"anchored_tensors.{name}", "output_mode", fix=advice("give the tensor's name alone")
            )


@rule(
    "input-group-all",
    ERROR,
    source="poptorch:python/options.py:1496",
    firm=True,
    bad="replicas: 4, input_group_size: 4, input_group_type: all",
    good="input_group_type: consecutive",
)
def _input_group_all(settings: EffectiveSettings) -> Findings:
    """inputReplicaGrouping refuses the type All. One consecutive group of all replicas does the same."""
    if settings.poptorch["input_cgt"] == GROUP_ALL:
        yield Finding(
            "input groups cannot be of type all", "input_group_type", fix=set_key("input_group_type", "consecutive")
        )


@rule(
    "input-group-not-a-factor",
    ERROR,
    source="poptorch:python/options.py:1498",
    firm=True,
    bad="replicas: 4, input_group_size: 3",
    good="input_group_size: 2",
)
def _input_group_factor(settings: EffectiveSettings) -> Findings:
    """The input group size must divide the replicas of one process."""
    size = settings.poptorch["input_group_size"]
    if settings.poptorch["input_cgt"] != NO_GROUPING and (size < 1 or settings.replicas % size):
        message = f"input_group_size: {size} does not divide the {counted(settings.replicas, 'replica')} of a process"
        yield Finding(message, "input_group_size", "replicas", fix=set_key("input_group_size", settings.replicas))


@rule(
    "input-group-no-grouping",
    WARNING,
    source="poptorch:python/options.py:1493",
    bad="replicas: 4, input_group_size: 2, input_group_type: no_grouping",
    good="input_group_type: consecutive",
)
def _input_group_reset(settings: EffectiveSettings) -> Findings:
    """With the type no_grouping, PopTorch resets the group size to 1."""
    if settings.poptorch["input_cgt"] == NO_GROUPING and settings.poptorch["input_group_size"] != 1:
        message = (
            f"input_group_size: {settings.poptorch['input_group_size']} becomes 1 with input_group_type: no_grouping"
        )
        yield Finding(message, "input_group_size", "input_group_type", fix=set_key("input_group_size", 1))


@rule(
    "accumulation-flag-off",
    ERROR,
    source="popart:willow/src/sessionoptions.cpp:257",
    on="enableGradientAccumulation",
    bad="gradient_accumulation: 4, popart.enableGradientAccumulation: false",
    good="popart.enableGradientAccumulation: null",
)
def _accumulation_flag(settings: EffectiveSettings) -> Findings:
    """PopTorch turns accumulation on when the count is above 1. With the flag forced off, lowering fails."""
    if not settings.popart["enableGradientAccumulation"] and settings.accumulation > 1:
        key = settings.key("enableGradientAccumulation")
        message = f"enableGradientAccumulation is false, but accumulation is {settings.accumulation}"
        yield Finding(message, key, settings.key("gradient_accumulation"), fix=settings.drop(key))


@rule(
    "accumulation-flag-in-inference",
    ERROR,
    source="popart:willow/src/ir.cpp:1320",
    mode=INFERENCE,
    on="enableGradientAccumulation",
    bad="mode: inference, popart.enableGradientAccumulation: true",
    good="popart.enableGradientAccumulation: null",
)
def _accumulation_flag_inference(settings: EffectiveSettings) -> Findings:
    """PopART accumulates only in training."""
    if settings.popart["enableGradientAccumulation"]:
        key = settings.key("enableGradientAccumulation")
        yield Finding("enableGradientAccumulation cannot be true in inference", key, fix=settings.drop(key))


@rule(
    "replication-flag-off",
    ERROR,
    source="popart:willow/src/popx/irlowering.cpp:2566",
    on="enableReplicatedGraphs",
    bad="replicas: 2, popart.enableReplicatedGraphs: false",
    good="replicas: 1",
)
def _replication_flag(settings: EffectiveSettings) -> Findings:
    """PopTorch turns replication on when there are several replicas. With the flag forced off, lowering fails."""
    if not settings.popart["enableReplicatedGraphs"] and settings.replicas > 1:
        key = settings.key("enableReplicatedGraphs")
        yield Finding(
            f"enableReplicatedGraphs is false, but there are {settings.replicas} replicas",
            key,
            "replicas",
            fix=settings.drop(key),
        )
