"""The number of IPUs"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, INFERENCE, NOTE, TRAIN, WARNING, Severity
from ipuopts.fixes import Fix, advice, set_key
from ipuopts.rules.job import Job
from ipuopts.rules.rule import Finding, Findings, rule
from ipuopts.sdk.hardware import MOST_IPUS_PER_PROCESS, SYSTEMS, fewest_processes, rounded_up
from ipuopts.wording import counted


def _product(job: Job) -> str:
    each = counted(job.layout.ipus, "IPU") if job.layout.key else "at least 1 IPU"
    return f"{counted(job.replicas, 'replica')} x {each}" + (" in each process" if job.processes > 1 else "")


def _count_keys(job: Job) -> tuple[str | None, ...]:
    blames_layout = job.layout.ipus != rounded_up(job.layout.ipus) or job.layout.ipus > MOST_IPUS_PER_PROCESS
    return (job.layout.key, "replicas") if blames_layout else ("replicas", job.layout.key)


def _needs_rounding(job: Job) -> bool:
    return job.ipus <= MOST_IPUS_PER_PROCESS and job.ipus != rounded_up(job.ipus)


def _count_fix(job: Job) -> Fix:
    fix = Fix()
    if job.replicas != rounded_up(job.replicas):
        fix += set_key("replicas", rounded_up(job.replicas) // 2 * job.processes)
    if job.layout.ipus != rounded_up(job.layout.ipus) and not job.poptorch["auto_round_num_ipus"]:
        fix += set_key("auto_round_ipus", True)
    return fix


def _hidden_offline(job: Job) -> str:
    return "; an offline compile accepts that, but hardware will not" if job.offline else ""


@rule(
    "more-than-64-ipus",
    ERROR,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:235",
    bad="replicas: 128, distributed_processes: 1",
    good="distributed_processes: null",
)
def _too_many(job: Job) -> Findings:
    """One process drives at most 64 IPUs, on every kind of target. PopRun shares a larger job among processes.
    `check` assumes that such a job will be started with PopRun, and only notes it. A build knows how it was started."""
    if job.ipus <= MOST_IPUS_PER_PROCESS and not job.needs_poprun:
        return
    each, total = job.layout.ipus, job.total_replicas
    processes = fewest_processes(total, each)
    launch = advice(f"launch with poprun --num-instances {processes} --num-replicas {total} --ipus-per-replica {each}")
    if job.needs_poprun:
        message = f"{total * each} IPUs need PopRun, since one process drives at most 64"
        yield Finding(message, *_count_keys(job), fix=launch, severity=NOTE)
    else:
        message = f"{_product(job)} make {job.ipus} IPUs, and one process drives at most 64"
        yield Finding(
            message, *_count_keys(job), fix=launch if processes > 1 else advice("use at most 64 IPUs in a replica")
        )


@rule(
    "ipus-not-power-of-two",
    ERROR,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:694",
    bad="replicas: 3",
    good="replicas: 4",
)
def _power_of_two(job: Job) -> Findings:
    """Hardware is reserved in powers of two. An offline compile skips this test, and the executable then fails to
    load, so it is reported under compile_only too."""
    if _needs_rounding(job) and not job.poptorch["auto_round_num_ipus"] and not job.ipu_model:
        message = f"{_product(job)} make {job.ipus} IPUs, which is not a power of two"
        yield Finding(message + _hidden_offline(job), *_count_keys(job), fix=_count_fix(job))
    elif job.needs_poprun and job.processes != rounded_up(job.processes):  # PopRun is closed source
        message = f"{job.total_replicas} replicas are not a power of two, which PopRun may refuse"
        yield Finding(
            message, "replicas", fix=set_key("replicas", rounded_up(job.total_replicas) // 2), severity=WARNING
        )


@rule(
    "ipus-rounded-up",
    WARNING,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:700",
    bad="ipus_per_replica: 3, execution: sharded, auto_round_ipus: true",
    good="ipus_per_replica: 4",
)
def _rounded(job: Job) -> Findings:
    """With auto_round_ipus, the IPUs up to the next power of two are reserved and stay idle."""
    if (
        _needs_rounding(job)
        and job.poptorch["auto_round_num_ipus"]
        and not job.ipu_model
        and job.replicas == rounded_up(job.replicas)
    ):
        reserved = rounded_up(job.ipus)
        message = (
            f"{_product(job)} make {job.ipus} IPUs, so {reserved} are reserved, {reserved - job.ipus} of them idle"
        )
        yield Finding(
            message,
            *_count_keys(job),
            fix=advice(f"spread a replica over {rounded_up(job.layout.ipus)} IPUs"),
        )


@rule(
    "rounding-breaks-replication",
    ERROR,
    source="popart:willow/src/ir.cpp:3359",
    bad="replicas: 3, ipus_per_replica: 2, gradient_accumulation: 3, auto_round_ipus: true",
    good="replicas: 4",
)
def _rounding_replicas(job: Job) -> Findings:
    """The rounded IPU count must divide among the replicas, which it does only if they are a power of two.
    PopART tests this in a pipeline; without one the test is in closed source, so it is a warning."""
    if (
        _needs_rounding(job)
        and job.poptorch["auto_round_num_ipus"]
        and not job.ipu_model
        and job.replicas != rounded_up(job.replicas)
    ):
        message = (
            f"{job.ipus} IPUs are rounded up to {rounded_up(job.ipus)}, "
            f"which {job.replicas} replicas cannot share evenly"
        )
        message += _hidden_offline(job)
        severity: Severity = ERROR if job.pipelining else WARNING
        yield Finding(message, "replicas", "auto_round_ipus", job.layout.key, fix=_count_fix(job), severity=severity)


@rule(
    "offline-skips-ipu-count-check",
    WARNING,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:640",
    bad="replicas: 3, use_ipu_model: true",
    good="replicas: 2",
)
def _hidden_count(job: Job) -> Findings:
    """The IPU Model takes any number of IPUs, so success there says nothing about hardware. For an offline target
    the same count is reported as ipus-not-power-of-two."""
    if _needs_rounding(job) and job.ipu_model and _count_fix(job):
        message = f"{_product(job)} make {job.ipus} IPUs: the IPU Model takes that, but hardware needs a power of two"
        yield Finding(message, *_count_keys(job), fix=_count_fix(job))


@rule(
    "system-too-small",
    ERROR,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:725",
    bad="system: pod4, replicas: 8",
    good="system: pod16",
)
def _system(job: Job) -> Findings:
    """The system must have the IPUs that all processes reserve together."""
    system = job.fact("system")
    available = SYSTEMS[system][0] if system else None
    needed = job.processes * rounded_up(job.ipus)
    if available is not None and needed > available and not job.ipu_model:
        most = available // rounded_up(job.layout.ipus)
        message = f"{_product(job)} reserve {needed} IPUs, but a {system} has {available}"
        yield Finding(
            message,
            "replicas",
            "system",
            job.layout.key,
            fix=set_key("replicas", most) if most else advice("use a larger system"),
        )


@rule(
    "modes-exceed-system",
    NOTE,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:725",
    mode=INFERENCE,
    bad="system: pod16, replicas: 16, inference.replicas: 2",
    good="system: pod64",
)
def _both_modes(job: Job) -> Findings:
    """A model keeps its IPUs from its first call until it is detached. A script that validates during training needs
    the IPUs of both models at once, unless it detaches each before it calls the other."""
    system = job.given.get("system")
    available = SYSTEMS[system][0] if system else None
    if available is None or not job.serves_both_modes or job.ipu_model or job.offline:
        return
    training = job.source.for_mode(TRAIN)
    for_training = rounded_up(training.replicas * training.ipus_per_replica)
    for_inference = job.processes * rounded_up(job.ipus)
    if max(for_training, for_inference) <= available < for_training + for_inference:
        together = for_training + for_inference
        message = f"training and inference together need {together} IPUs, and a {system} has {available}"
        fix = advice("call detachFromDevice() on one model before the other runs")
        yield Finding(message, "system", "replicas", fix=fix)
