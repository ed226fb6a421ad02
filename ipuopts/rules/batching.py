"""Batching"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, INFERENCE, TRAIN, WARNING, Severity
from ipuopts.fixes import Fix, advice, set_key
from ipuopts.rules.job import STATIC, Job
from ipuopts.rules.rule import Finding, Findings, rule
from ipuopts.sdk.layout import least_accumulation
from ipuopts.sdk.pipeline import BUSY_PERCENT
from ipuopts.wording import counted, listed


def _fewest_stages(job: Job) -> int:
    """An IPU with no layers in the middle of a pipeline is a stage only if the model puts something else there."""
    if job.layout.key != "layers_per_ipu":
        return job.layout.stages
    empty_stages: int = job.given["layers_per_ipu"][1:-1].count(0)
    return job.layout.stages - empty_stages


def no_pipeline(job: Job) -> Fix:
    """Return the fix that ends a pipeline, whether the strategy or a raw key made it."""
    return set_key("execution", "sharded") if job.pipelined else job.drop("popart.enablePipelining")


def _accumulation_fix(job: Job, accumulation: int) -> Fix:
    if job.key("gradient_accumulation") == "global_batch_size":
        return set_key("global_batch_size", accumulation * job.config.micro_batch_size * job.total_replicas)
    return set_key("gradient_accumulation", accumulation)


def _busier(job: Job, least: int, what: str) -> Fix:
    """The least that compiles leaves a pipeline idle almost half the time."""
    if job.pipeline is None:
        return Fix()
    enough = job.pipeline.micro_batches_for(BUSY_PERCENT)
    share = f"{job.pipeline._replace(micro_batches=least).utilisation:.0%}"
    return advice(
        f"{what} of {enough}, which keeps the stages working {BUSY_PERCENT}% of the time ({least} gives {share})"
    )


@rule(
    "pipeline-accumulation-too-small",
    ERROR,
    source="poptorch:popart_compiler/source/Compiler.cpp:690",
    mode=TRAIN,
    bad="layers_per_ipu: [3, 3, 3, 3], gradient_accumulation: 4",
    good="gradient_accumulation: 7",
)
def _pipeline_accumulation(job: Job) -> Findings:
    """Training a pipeline of S forward stages adds S - 1 backward stages, and each needs a micro batch to work on.
    So accumulation must be at least 2S - 1. Device iterations do not help. The pipeline fills and flushes for each
    weight update, so with accumulation A a stage works in A of A + 2S - 2 cycles."""
    if (job.pipelined or job.pipelining) and job.knows_layout():
        stages = job.layout.stages
        least = least_accumulation(stages)
        # Only where a raw key forces the pipeline does PopART make do with the iterations.
        depth = job.accumulation if job.pipelined or job.accumulation > 1 else job.iterations
        if depth < least:
            message = f"{stages} pipeline stages need gradient_accumulation of at least {least}, not {job.accumulation}"
            fixes = [_accumulation_fix(job, least), no_pipeline(job), _busier(job, least, "an accumulation")]
            if job.serves_both_modes and job.context is STATIC:
                fixes.append(advice("if this config is never trained, say mode: inference"))
            severity: Severity = ERROR if depth < least_accumulation(_fewest_stages(job)) else WARNING
            yield Finding(message, job.key("gradient_accumulation"), job.layout.key, fix=fixes, severity=severity)


@rule(
    "pipeline-iterations-too-small",
    ERROR,
    source="poptorch:popart_compiler/source/Compiler.cpp:700",
    mode=INFERENCE,
    bad="mode: inference, ipus_per_replica: 4, device_iterations: 3",
    good="device_iterations: 4",
)
def _pipeline_iterations(job: Job) -> Findings:
    """Pipelined inference fills its stages from the device iterations, so it needs one for each stage."""
    if (job.pipelined or job.pipelining) and job.knows_layout() and job.iterations < job.layout.stages:
        stages = job.layout.stages
        message = (
            f"{stages} pipeline stages need device_iterations of at least {stages} in inference, not {job.iterations}"
        )
        severity: Severity = ERROR if job.iterations < _fewest_stages(job) else WARNING
        yield Finding(
            message,
            "device_iterations",
            job.layout.key,
            fix=[set_key("device_iterations", stages), no_pipeline(job), _busier(job, stages, "device iterations")],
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
def _inference_accumulation(job: Job) -> Findings:
    """inferenceModel() refuses any accumulation but 1."""
    if job.accumulation != 1:
        message = f"inference needs gradient_accumulation of 1, not {job.accumulation}"
        key, fix = job.key("gradient_accumulation"), set_key("gradient_accumulation", 1)
        if job.context.by_hand and TRAIN in job.source.modes and job.origin(key).label != "script":
            # The config's value is right for training, so it must stay.
            fix = advice("these are the options for training; give inference its own, from build_inference_options")
        yield Finding(message, key, fix=fix)


@rule(
    "count-not-positive",
    ERROR,
    source="poptorch:python/options.py:1405",
    bad="device_iterations: 0",
    good="device_iterations: 1",
)
def _counts(job: Job) -> Findings:
    """PopTorch's setters take any count of iterations, accumulation or replicas, and a count below 1 fails only when
    the model gets its first input."""
    for setting, key in (
        ("device_iterations", "device_iterations"),
        ("gradient_accumulation", "gradient_accumulation"),
        ("replication_factor", "replicas"),
    ):
        if job.poptorch[setting] < 1:
            yield Finding(f"{key} must be at least 1, not {job.poptorch[setting]}", key, fix=set_key(key, 1))


@rule(
    "global-batch-mismatch",
    ERROR,
    mode=TRAIN,
    bad="micro_batch_size: 4, replicas: 4, global_batch_size: 1000",
    good="global_batch_size: 992",
)
def _global_batch(job: Job) -> Findings:
    """The global batch is micro batch x accumulation x replicas. A figure that does not divide, or that disagrees
    with gradient_accumulation, would train with another batch than you asked for. Ignore this rule, as the `app:`
    bases do, to have accumulation rounded down, or gradient_accumulation win."""
    asked = job.given.get("global_batch_size")
    if asked is None:
        return
    micro = job.config.micro_batch_size
    real = micro * job.accumulation * job.total_replicas
    product = f"micro batch {micro} x accumulation {job.accumulation} x {counted(job.total_replicas, 'replica')}"
    keys = ("global_batch_size", "micro_batch_size", "replicas")
    if "gradient_accumulation" in job.given:
        if real != asked:
            message = f"global_batch_size: {asked} disagrees with gradient_accumulation: {product} = {real}"
            yield Finding(message, *keys, "gradient_accumulation", fix=job.drop("global_batch_size"))
    elif real != asked:
        step = micro * job.total_replicas
        sizes = sorted([real, real + step], key=lambda size: abs(size - asked)) if real < asked else [real]
        nearest = f"the nearest are {listed(sizes)}" if len(sizes) > 1 else f"the nearest is {real}"
        message = (
            f"global_batch_size: {asked} is no multiple of {step}, which is micro batch {micro} x "
            f"{counted(job.total_replicas, 'replica')}; {nearest}"
        )
        fixes = [set_key("global_batch_size", size) for size in sizes]
        yield Finding(message, *keys, fix=[*fixes, advice("to round down, add ignore: [global-batch-mismatch]")])
    elif "micro_batch_size" not in job.given:
        message = f"global_batch_size: {asked} is divided as if the micro batch were 1, since none is given"
        yield Finding(message, *keys, fix=advice("state micro_batch_size"), severity=WARNING)
