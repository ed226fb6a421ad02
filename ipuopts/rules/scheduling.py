"""Scheduling"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, TRAIN, WARNING
from ipuopts.fixes import advice, set_key
from ipuopts.options.memory import MERGE_FLAGS
from ipuopts.rules.job import PHASES, SCHEDULE, SCHEDULER, SERIAL, Job
from ipuopts.rules.rule import Finding, Findings, rule
from ipuopts.sdk.popart_keys import ENUMS
from ipuopts.wording import listed, shown

_EARLY = "scheduleNonWeightUpdateGradientConsumersEarly"
_EXCLUDED = "accumulateOuterFragmentSettings.excludedVirtualGraphs"
_SERIALIZATION = "batchSerializationSettings."


@rule(
    "merge-collectives-with-serial-schedule",
    ERROR,
    source="popart:willow/src/transforms/contiguatecollectivesformerging.cpp:45",
    on=MERGE_FLAGS[0],
    bad="tuning: none, merge_collectives: true",
    good="popart.accumulateOuterFragmentSettings.schedule: OverlapMemoryOptimized",
)
def _merge_serial(job: Job) -> Findings:
    """Preparing merged collectives fails under the Serial schedule, which is the default, with any number of
    replicas and in inference too. A pipelined strategy that clips gradients gets another schedule: state
    max_grad_norm if yours does."""
    if job.popart[MERGE_FLAGS[0]] and job.schedule == SERIAL:
        key = job.key(MERGE_FLAGS[0])
        may_clip = job.training and job.pipelined and SCHEDULE not in job.popart
        keys = (job.key(SCHEDULE), key) if SCHEDULE in job.popart else (key, job.key(SCHEDULE))
        message = "merged collectives do not work with the Serial schedule"
        if SCHEDULE not in job.popart:
            message += ", the default"
        fixes = [set_key(f"popart.{SCHEDULE}", "OverlapMemoryOptimized"), set_key(key, False)]
        if may_clip:
            fixes.append(advice("state max_grad_norm, if your optimizer clips"))
        yield Finding(message, *keys, fix=fixes)


@rule(
    "early-gradient-consumers-no-effect",
    WARNING,
    source="popart:willow/src/sessionoptions.cpp:279",
    mode=TRAIN,
    on=_EARLY,
    bad="recompute_mode: auto, popart.scheduleNonWeightUpdateGradientConsumersEarly: true",
    good="recompute_mode: none",
)
def _early(job: Job) -> Findings:
    """scheduleNonWeightUpdateGradientConsumersEarly works only while PopART delays weight updates, and several other
    settings stop that. The flag does no harm, so nothing is said where tuning set it."""
    causes = {
        "explicitRecomputation": job.popart.get("explicitRecomputation"),
        "enableExplicitMainLoops": job.explicit_loops,
        "delayVarUpdates": not job.popart_or_default("delayVarUpdates"),
        PHASES: job.phases > 1,
        _SERIALIZATION + "factor": job.popart_or_default(_SERIALIZATION + "factor") > 1,
    }
    cause = next((setting for setting, holds in causes.items() if holds), None)
    key = job.key(_EARLY)
    if job.popart[_EARLY] and cause and not job.is_tuned(key):
        implied_by = "execution" if cause == PHASES else "overlap_io"
        other = job.key(cause) if cause in job.popart else implied_by
        yield Finding(
            f"{_EARLY} has no effect with {other}",
            key,
            other,
            fix=job.drop(key),
        )


@rule(
    "excluded-graphs-no-effect",
    WARNING,
    source="popart:willow/src/ir.cpp:1622",
    mode=TRAIN,
    on=_EXCLUDED,
    bad="tuning: none, popart.accumulateOuterFragmentSettings.excludedVirtualGraphs: [0]",
    good="tuning: standard",
)
def _excluded(job: Job) -> Findings:
    """excludedVirtualGraphs keeps some IPUs out of an overlapped weight update. Other schedules ignore it."""
    if job.popart[_EXCLUDED] and job.schedule in (SCHEDULER, SERIAL):
        message = "excludedVirtualGraphs is ignored without an overlapped schedule"
        yield Finding(
            message,
            job.key(_EXCLUDED),
            job.key(SCHEDULE),
            fix=[job.drop(job.key(_EXCLUDED)), set_key(f"popart.{SCHEDULE}", "OverlapMemoryOptimized")],
        )


@rule(
    "merge-thresholds-no-effect",
    WARNING,
    source="popart:willow/src/ir.cpp:1498",
    mode=TRAIN,
    bad="popart.looseThresholdAtPeak: 4000",
    good="popart.mergeVarUpdate: AutoLoose",
)
def _merge_thresholds(job: Job) -> Findings:
    """Only the automatic ways of merging weight updates read their thresholds."""
    for setting, methods in (
        ("mergeVarUpdateMemThreshold", ("AutoLoose", "AutoTight")),
        ("looseThresholdAtPeak", ("AutoLoose",)),
    ):
        numbers = map(ENUMS["MergeVarUpdateType"].index, methods)
        if setting in job.popart and job.popart_or_default("mergeVarUpdate") not in numbers:
            message = f"{setting} is ignored unless mergeVarUpdate is {listed(methods, 'or')}"
            yield Finding(
                message,
                job.key(setting),
                job.key("mergeVarUpdate"),
                fix=set_key("popart.mergeVarUpdate", "AutoLoose"),
            )


@rule(
    "batch-serialization-no-effect",
    WARNING,
    source="popart:willow/src/ir.cpp:1410",
    bad="popart.batchSerializationSettings.method: UnrollStatic",
    good="popart.batchSerializationSettings.factor: 2",
)
def _serialization_unused(job: Job) -> Findings:
    """Batch serialization is off while its factor is below 2, so its other settings are not read."""
    if job.popart_or_default(_SERIALIZATION + "factor") >= 2:
        return
    for setting in job.changed_under(_SERIALIZATION):
        if not setting.endswith("factor"):
            yield Finding(
                f"{setting} is ignored while the factor is below 2",
                job.key(setting),
                fix=job.drop(job.key(setting)),
            )


@rule(
    "batch-serialization-loop",
    WARNING,
    source="popart:willow/src/ir.cpp:774",
    mode=TRAIN,
    on=_SERIALIZATION + "method",
    bad="popart.batchSerializationSettings: {factor: 2, method: Loop}",
    good="popart.batchSerializationSettings.transformContext: Bwd",
)
def _serialization_loop(job: Job) -> Findings:
    """The method Loop puts the forward pass in a loop, whose gradient PopART cannot build. PopART has a check for
    this but never runs it, so the compile fails later and less clearly."""
    factor, method, context = (
        job.popart_or_default(_SERIALIZATION + name) for name in ("factor", "method", "transformContext")
    )
    is_by_loop = method == ENUMS["BatchSerializationMethod"].index("Loop")
    is_forward = context == ENUMS["BatchSerializationTransformContext"].index("Fwd")
    if factor > 1 and is_by_loop and is_forward:
        message = "training is likely to fail with batch serialization by Loop in the forward context"
        yield Finding(
            message,
            job.key(_SERIALIZATION + "method"),
            fix=set_key(f"popart.{_SERIALIZATION}transformContext", "Bwd"),
        )


@rule(
    "tie-breaker-invalid",
    ERROR,
    source="popart:willow/src/scheduler.cpp:61",
    on="kahnTieBreaker",
    bad="popart.kahnTieBreaker: fastest",
    good="popart.kahnTieBreaker: FIFO",
)
def _tie_breaker(job: Job) -> Findings:
    """The scheduler breaks ties by fifo, greedy or random, in any case."""
    if job.popart["kahnTieBreaker"].lower() not in ("fifo", "greedy", "random"):
        message = f"kahnTieBreaker must be fifo, greedy or random, not {shown(job.popart['kahnTieBreaker'])}"
        yield Finding(message, job.key("kahnTieBreaker"), fix=set_key("popart.kahnTieBreaker", "greedy"))
