"""Outputs and input groups"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, WARNING
from ipuopts.fixes import Fix, advice, set_key
from ipuopts.rules.batching import no_pipeline
from ipuopts.rules.job import Job
from ipuopts.rules.rule import Finding, Findings, rule
from ipuopts.sdk.settings import DEFAULT_OUTPUT, EVERY_N, GROUP_ALL, NO_GROUPING
from ipuopts.wording import counted, shown


def _no_every_n(job: Job) -> Fix:
    fix = set_key("output_mode", "all")
    if "output_return_period" in job.given:
        fix += job.drop("output_return_period")
    return fix


@rule(
    "every-n-needs-period",
    ERROR,
    source="poptorch:python/options.py:1716",
    firm=True,
    bad="output_mode: every_n, device_iterations: 4",
    good="output_return_period: 2",
)
def _every_n_period(job: Job) -> Findings:
    """outputMode(EveryN) refuses to go without a period above 0."""
    if job.given.get("output_mode") == "every_n" and "output_return_period" not in job.given:
        message = "output_mode: every_n needs output_return_period"
        yield Finding(message, "output_mode", fix=set_key("output_return_period", job.iterations))


@rule(
    "every-n-not-a-factor",
    ERROR,
    source="popart:willow/src/dataflow.cpp:221",
    bad="output_mode: every_n, output_return_period: 3, device_iterations: 8",
    good="output_return_period: 4",
)
def _every_n_factor(job: Job) -> Findings:
    """The period of every_n outputs must divide the device iterations. Accumulation and replicas play no part."""
    period = max(1, job.poptorch["output_return_period"])
    if job.output_mode == EVERY_N and job.iterations % period:
        message = f"output_return_period: {period} does not divide device_iterations: {job.iterations}"
        fix = set_key("device_iterations", (job.iterations // period + 1) * period)
        yield Finding(message, "output_return_period", "device_iterations", fix=fix)


@rule(
    "every-n-with-pipelining",
    ERROR,
    source="popart:willow/src/popx/irlowering.cpp:3186",
    bad="output_mode: every_n, output_return_period: 1, ipus_per_replica: 2, gradient_accumulation: 3",
    good="execution: sharded",
)
def _every_n_pipelining(job: Job) -> Findings:
    """PopART cannot return every Nth output from a pipeline. It finds that out late, and not with synthetic data."""
    if job.output_mode == EVERY_N and job.pipelining and not job.popart_or_default("syntheticDataMode"):
        message = "every_n outputs do not work in a pipeline"
        yield Finding(message, "output_mode", job.layout.key, fix=[_no_every_n(job), no_pipeline(job)])


@rule(
    "every-n-with-explicit-loops",
    ERROR,
    source="popart:willow/src/transforms/mainloops.cpp:484",
    bad="output_mode: every_n, output_return_period: 1, popart.enableExplicitIR: true",
    good="output_mode: all, output_return_period: null",
)
def _every_n_loops(job: Job) -> Findings:
    """With enableExplicitMainLoops, which enableExplicitIR also sets, PopART can return all outputs, their sum or the
    final one, but not every Nth."""
    if job.output_mode == EVERY_N and job.popart.get("enableExplicitMainLoops"):
        message = "every_n outputs do not work with explicit main loops"
        yield Finding(message, "output_mode", job.key("enableExplicitMainLoops"), fix=_no_every_n(job))


@rule(
    "period-without-every-n",
    WARNING,
    source="poptorch:python/options.py:1721",
    bad="output_return_period: 4, device_iterations: 8",
    good="output_mode: every_n",
)
def _period_unused(job: Job) -> Findings:
    """output_return_period is the N of output_mode: every_n. No other output mode uses it."""
    if job.poptorch["output_return_period"] != 1 and job.output_mode != EVERY_N:
        message = (
            f"output_return_period: {job.poptorch['output_return_period']} is ignored without output_mode: every_n"
        )
        yield Finding(message, "output_return_period", "output_mode", fix=job.drop("output_return_period"))


@rule(
    "anchor-mode-ignored",
    WARNING,
    source="poptorch:poptorch/source/LowerToPopart.cpp:537",
    bad="anchored_tensors.grad: {tensor: Gradient___fc.bias, output_mode: final}",
    good="anchored_tensors.grad: Gradient___fc.bias",
)
def _anchor_mode(job: Job) -> Findings:
    """anchorTensor takes a mode and a period, but PopTorch only logs them. The tensor returns as the outputs do."""
    for name, anchor in job.poptorch["anchored_tensors"].items():
        own_way = anchor[2:] if isinstance(anchor, list) else []
        period = job.poptorch["output_return_period"] if job.output_mode == EVERY_N else 1
        if own_way and own_way[0] not in (None, DEFAULT_OUTPUT) and own_way != [job.output_mode, period]:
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
def _input_group_all(job: Job) -> Findings:
    """inputReplicaGrouping refuses the type All. One consecutive group of all replicas does the same."""
    if job.poptorch["input_cgt"] == GROUP_ALL:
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
def _input_group_factor(job: Job) -> Findings:
    """The input group size must divide the replicas of one process."""
    size = job.poptorch["input_group_size"]
    if job.poptorch["input_cgt"] != NO_GROUPING and (size < 1 or job.replicas % size):
        message = f"input_group_size: {size} does not divide the {counted(job.replicas, 'replica')} of a process"
        yield Finding(message, "input_group_size", "replicas", fix=set_key("input_group_size", job.replicas))


@rule(
    "input-group-no-grouping",
    WARNING,
    source="poptorch:python/options.py:1493",
    bad="replicas: 4, input_group_size: 2, input_group_type: no_grouping",
    good="input_group_type: consecutive",
)
def _input_group_reset(job: Job) -> Findings:
    """With the type no_grouping, PopTorch resets the group size to 1."""
    if job.poptorch["input_cgt"] == NO_GROUPING and job.poptorch["input_group_size"] != 1:
        message = f"input_group_size: {job.poptorch['input_group_size']} becomes 1 with input_group_type: no_grouping"
        yield Finding(message, "input_group_size", "input_group_type", fix=set_key("input_group_size", 1))
