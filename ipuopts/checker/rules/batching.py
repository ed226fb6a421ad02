"""Batching and outputs"""

from __future__ import annotations

from ipuopts.checker.rules.rule import Finding, Rule
from ipuopts.diagnostics import ERROR, INFERENCE, TRAIN, WARNING
from ipuopts.sdk.settings import DEFAULT_OUTPUT, EVERY_N, GROUP_ALL, NO_GROUPING
from ipuopts.wording import counted, shown

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ipuopts.checker.effective import Seen
    from ipuopts.checker.rules.rule import Findings


def _fewest_stages(s: Seen) -> int:
    """An IPU with no layers in the middle of a pipeline is a stage only if the model puts something else there."""
    return s.layout.stages - (s.given["layers_per_ipu"][1:-1].count(0) if s.layout.key == "layers_per_ipu" else 0)


def _no_pipeline(s: Seen) -> str:
    return s.drop("popart.enablePipelining") if not s.pipelined else "execution: sharded"


def _accumulation_fix(s: Seen, accumulation: int) -> str:
    if s.key("gradient_accumulation") == "global_batch_size":
        return f"global_batch_size: {accumulation * s.config.micro_batch_size * s.total_replicas}"
    return f"gradient_accumulation: {accumulation}"


@Rule(
    "pipeline-accumulation-too-small",
    ERROR,
    source="poptorch:popart_compiler/source/Compiler.cpp:690",
    mode=TRAIN,
    bad="layers_per_ipu: [3, 3, 3, 3], gradient_accumulation: 4",
    good="gradient_accumulation: 7",
)
def _pipeline_accumulation(s: Seen) -> Findings:
    """Training a pipeline of S forward stages adds S - 1 backward stages, and each needs a micro batch to work on.
    So accumulation must be at least 2S - 1. Device iterations do not help."""
    if (s.pipelined or s.pipelining) and s.knows_layout():
        stages = s.layout.stages
        least = 2 * stages - 1
        # Only where a raw key forces the pipeline does PopART make do with the iterations.
        depth = s.accumulation if s.pipelined or s.accumulation > 1 else s.iterations
        if depth < least:
            message = f"{stages} pipeline stages need gradient_accumulation of at least {least}, not {s.accumulation}"
            fixes = [_accumulation_fix(s, least), _no_pipeline(s)]
            severity = ERROR if depth < 2 * _fewest_stages(s) - 1 else WARNING
            yield Finding(message, s.key("gradient_accumulation"), s.layout.key, fix=fixes, severity=severity)


@Rule(
    "pipeline-iterations-too-small",
    ERROR,
    source="poptorch:popart_compiler/source/Compiler.cpp:700",
    mode=INFERENCE,
    bad="mode: inference, ipus_per_replica: 4, device_iterations: 3",
    good="device_iterations: 4",
)
def _pipeline_iterations(s: Seen) -> Findings:
    """Pipelined inference fills its stages from the device iterations, so it needs one for each stage."""
    if (s.pipelined or s.pipelining) and s.knows_layout() and s.iterations < s.layout.stages:
        stages = s.layout.stages
        message = (
            f"{stages} pipeline stages need device_iterations of at least {stages} in inference, not {s.iterations}"
        )
        severity = ERROR if s.iterations < _fewest_stages(s) else WARNING
        yield Finding(
            message,
            "device_iterations",
            s.layout.key,
            fix=[f"device_iterations: {stages}", _no_pipeline(s)],
            severity=severity,
        )


@Rule(
    "inference-with-accumulation",
    ERROR,
    source="poptorch:python/_poplar_executor.py:178",
    mode=INFERENCE,
    bad="mode: inference, gradient_accumulation: 8",
    good="gradient_accumulation: 1",
)
def _inference_accumulation(s: Seen) -> Findings:
    """inferenceModel() refuses any accumulation but 1."""
    if s.accumulation != 1:
        message = f"inference needs gradient_accumulation of 1, not {s.accumulation}"
        yield Finding(message, s.key("gradient_accumulation"), fix="gradient_accumulation: 1")


@Rule(
    "count-not-positive",
    ERROR,
    source="poptorch:python/options.py:1405",
    bad="device_iterations: 0",
    good="device_iterations: 1",
)
def _counts(s: Seen) -> Findings:
    """The setters take any count of iterations, accumulation or replicas. One below 1 fails at the first input."""
    for setting, key in (
        ("device_iterations",) * 2,
        ("gradient_accumulation",) * 2,
        ("replication_factor", "replicas"),
    ):
        if s.own[setting] < 1:
            yield Finding(f"{key} must be at least 1, not {s.own[setting]}", key, fix=f"{key}: 1")


@Rule(
    "global-batch-mismatch",
    WARNING,
    mode=TRAIN,
    bad="micro_batch_size: 4, replicas: 4, global_batch_size: 1000",
    good="global_batch_size: 992",
)
def _global_batch(s: Seen) -> Findings:
    """The global batch is micro batch x accumulation x replicas. Where the figure asked for does not divide,
    accumulation is rounded down. Where one layer gives both figures, accumulation wins."""
    asked = s.given.get("global_batch_size")
    if asked is None:
        return
    micro = s.config.micro_batch_size
    real = micro * s.accumulation * s.total_replicas
    product = f"micro batch {micro} x accumulation {s.accumulation} x {counted(s.total_replicas, 'replica')}"
    keys = ("global_batch_size", "micro_batch_size", "replicas")
    if "gradient_accumulation" in s.given:
        if real != asked:
            message = f"global_batch_size: {asked} disagrees with gradient_accumulation, which wins: {product} = {real}"
            yield Finding(message, *keys, "gradient_accumulation", fix=s.drop("global_batch_size"))
    elif real != asked:
        message = f"global_batch_size: {asked} does not divide, so the global batch is {real}: {product}"
        sizes = [real, real + micro * s.total_replicas] if real < asked else [real]
        yield Finding(message, *keys, fix=[f"global_batch_size: {size}" for size in sizes])
    elif "micro_batch_size" not in s.given:
        message = f"global_batch_size: {asked} is divided as if the micro batch were 1, since none is given"
        yield Finding(message, *keys, fix="state micro_batch_size")


def _no_every_n(s: Seen) -> str:
    return "output_mode: all" + (f" and {s.drop('output_return_period')}" if "output_return_period" in s.given else "")


@Rule(
    "every-n-needs-period",
    ERROR,
    source="poptorch:python/options.py:1716",
    firm=True,
    bad="output_mode: every_n, device_iterations: 4",
    good="output_return_period: 2",
)
def _every_n_period(s: Seen) -> Findings:
    """outputMode(EveryN) refuses to go without a period above 0."""
    if s.given.get("output_mode") == "every_n" and "output_return_period" not in s.given:
        message = "output_mode: every_n needs output_return_period"
        yield Finding(message, "output_mode", fix=f"output_return_period: {s.iterations}")


@Rule(
    "every-n-not-a-factor",
    ERROR,
    source="popart:willow/src/dataflow.cpp:221",
    bad="output_mode: every_n, output_return_period: 3, device_iterations: 8",
    good="output_return_period: 4",
)
def _every_n_factor(s: Seen) -> Findings:
    """The period of every_n outputs must divide the device iterations. Accumulation and replicas play no part."""
    period = max(1, s.own["output_return_period"])
    if s.output_mode == EVERY_N and s.iterations % period:
        message = f"output_return_period: {period} does not divide device_iterations: {s.iterations}"
        fix = f"device_iterations: {s.iterations + -s.iterations % period}"
        yield Finding(message, "output_return_period", "device_iterations", fix=fix)


@Rule(
    "every-n-with-pipelining",
    ERROR,
    source="popart:willow/src/popx/irlowering.cpp:3186",
    bad="output_mode: every_n, output_return_period: 1, ipus_per_replica: 2, gradient_accumulation: 3",
    good="execution: sharded",
)
def _every_n_pipelining(s: Seen) -> Findings:
    """PopART cannot return every Nth output from a pipeline. It finds that out late, and not with synthetic data."""
    if s.output_mode == EVERY_N and s.pipelining and not s.get("syntheticDataMode"):
        message = "every_n outputs do not work in a pipeline"
        yield Finding(message, "output_mode", s.layout.key, fix=[_no_every_n(s), _no_pipeline(s)])


@Rule(
    "every-n-with-explicit-loops",
    ERROR,
    source="popart:willow/src/transforms/mainloops.cpp:484",
    bad="output_mode: every_n, output_return_period: 1, popart.enableExplicitIR: true",
    good="output_mode: all, output_return_period: null",
)
def _every_n_loops(s: Seen) -> Findings:
    """Explicit main loops return all outputs, their sum, or the final one."""
    if s.output_mode == EVERY_N and s.raw.get("enableExplicitMainLoops"):
        message = "every_n outputs do not work with explicit main loops"
        yield Finding(message, "output_mode", s.key("enableExplicitMainLoops"), fix=_no_every_n(s))


@Rule(
    "period-without-every-n",
    WARNING,
    source="poptorch:python/options.py:1721",
    bad="output_return_period: 4, device_iterations: 8",
    good="output_mode: every_n",
)
def _period_unused(s: Seen) -> Findings:
    """Only every_n reads the period."""
    if s.own["output_return_period"] != 1 and s.output_mode != EVERY_N:
        message = f"output_return_period: {s.own['output_return_period']} is ignored without output_mode: every_n"
        yield Finding(message, "output_return_period", "output_mode", fix=s.drop("output_return_period"))


@Rule(
    "anchor-mode-ignored",
    WARNING,
    source="poptorch:poptorch/source/LowerToPopart.cpp:537",
    bad="anchored_tensors.grad: {tensor: Gradient___fc.bias, output_mode: final}",
    good="anchored_tensors.grad: Gradient___fc.bias",
)
def _anchor_mode(s: Seen) -> Findings:
    """anchorTensor takes a mode and a period, but PopTorch only logs them. The tensor returns as the outputs do."""
    for name, anchor in s.own["anchored_tensors"].items():
        own_way = anchor[2:] if isinstance(anchor, list) else []
        period = s.own["output_return_period"] if s.output_mode == EVERY_N else 1
        if own_way and own_way[0] not in (None, DEFAULT_OUTPUT) and own_way != [s.output_mode, period]:
            message = (
                f"the anchored tensor {shown(name)} returns by output_mode, and not by a mode or period of its own"
            )
            yield Finding(message, f"anchored_tensors.{name}", "output_mode", fix="give the tensor's name alone")


@Rule(
    "input-group-all",
    ERROR,
    source="poptorch:python/options.py:1496",
    firm=True,
    bad="replicas: 4, input_group_size: 4, input_group_type: all",
    good="input_group_type: consecutive",
)
def _input_group_all(s: Seen) -> Findings:
    """inputReplicaGrouping refuses the type All. One consecutive group of all replicas does the same."""
    if s.own["input_cgt"] == GROUP_ALL:
        yield Finding("input groups cannot be of type all", "input_group_type", fix="input_group_type: consecutive")


@Rule(
    "input-group-not-a-factor",
    ERROR,
    source="poptorch:python/options.py:1498",
    firm=True,
    bad="replicas: 4, input_group_size: 3",
    good="input_group_size: 2",
)
def _input_group_factor(s: Seen) -> Findings:
    """The input group size must divide the replicas of one process."""
    size = s.own["input_group_size"]
    if s.own["input_cgt"] != NO_GROUPING and (size < 1 or s.replicas % size):
        message = f"input_group_size: {size} does not divide the {counted(s.replicas, 'replica')} of a process"
        yield Finding(message, "input_group_size", "replicas", fix=f"input_group_size: {s.replicas}")


@Rule(
    "input-group-no-grouping",
    WARNING,
    source="poptorch:python/options.py:1493",
    bad="replicas: 4, input_group_size: 2, input_group_type: no_grouping",
    good="input_group_type: consecutive",
)
def _input_group_reset(s: Seen) -> Findings:
    """With the type no_grouping, PopTorch resets the group size to 1."""
    if s.own["input_cgt"] == NO_GROUPING and s.own["input_group_size"] != 1:
        message = f"input_group_size: {s.own['input_group_size']} becomes 1 with input_group_type: no_grouping"
        yield Finding(message, "input_group_size", "input_group_type", fix="input_group_size: 1")


@Rule(
    "accumulation-flag-off",
    ERROR,
    source="popart:willow/src/sessionoptions.cpp:257",
    on="enableGradientAccumulation",
    bad="gradient_accumulation: 4, popart.enableGradientAccumulation: false",
    good="popart.enableGradientAccumulation: null",
)
def _accumulation_flag(s: Seen) -> Findings:
    """PopTorch turns accumulation on when the count is above 1. With the flag forced off, lowering fails."""
    if not s.raw["enableGradientAccumulation"] and s.accumulation > 1:
        key = s.key("enableGradientAccumulation")
        message = f"enableGradientAccumulation is false, but accumulation is {s.accumulation}"
        yield Finding(message, key, s.key("gradient_accumulation"), fix=s.drop(key))


@Rule(
    "accumulation-flag-in-inference",
    ERROR,
    source="popart:willow/src/ir.cpp:1320",
    mode=INFERENCE,
    on="enableGradientAccumulation",
    bad="mode: inference, popart.enableGradientAccumulation: true",
    good="popart.enableGradientAccumulation: null",
)
def _accumulation_flag_inference(s: Seen) -> Findings:
    """PopART accumulates only in training."""
    if s.raw["enableGradientAccumulation"]:
        key = s.key("enableGradientAccumulation")
        yield Finding("enableGradientAccumulation cannot be true in inference", key, fix=s.drop(key))


@Rule(
    "replication-flag-off",
    ERROR,
    source="popart:willow/src/popx/irlowering.cpp:2566",
    on="enableReplicatedGraphs",
    bad="replicas: 2, popart.enableReplicatedGraphs: false",
    good="replicas: 1",
)
def _replication_flag(s: Seen) -> Findings:
    """PopTorch turns replication on when there are several replicas. With the flag forced off, lowering fails."""
    if not s.raw["enableReplicatedGraphs"] and s.replicas > 1:
        key = s.key("enableReplicatedGraphs")
        yield Finding(
            f"enableReplicatedGraphs is false, but there are {s.replicas} replicas", key, "replicas", fix=s.drop(key)
        )
