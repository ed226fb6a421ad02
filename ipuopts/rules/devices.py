"""The number of IPUs"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, INFERENCE, NOTE, TRAIN, WARNING, Severity
from ipuopts.fixes import Fix, advice, set_key
from ipuopts.rules.effective import EffectiveSettings
from ipuopts.rules.rule import Finding, Findings, rule
from ipuopts.sdk.hardware import MOST_IPUS_PER_PROCESS, SYSTEMS, fewest_processes, rounded_up
from ipuopts.wording import counted


def _product(settings: EffectiveSettings) -> str:
    each = counted(settings.layout.ipus, "IPU") if settings.layout.key else "at least 1 IPU"
    return f"{counted(settings.replicas, 'replica')} x {each}" + (" in each process" if settings.processes > 1 else "")


def _count_keys(settings: EffectiveSettings) -> tuple[str | None, ...]:
    blames_layout = (
        settings.layout.ipus != rounded_up(settings.layout.ipus) or settings.layout.ipus > MOST_IPUS_PER_PROCESS
    )
    return (settings.layout.key, "replicas") if blames_layout else ("replicas", settings.layout.key)


def _needs_rounding(settings: EffectiveSettings) -> bool:
    return settings.ipus <= MOST_IPUS_PER_PROCESS and settings.ipus != rounded_up(settings.ipus)


def _count_fix(settings: EffectiveSettings) -> Fix:
    fix = Fix()
    if settings.replicas != rounded_up(settings.replicas):
        fix += set_key("replicas", rounded_up(settings.replicas) // 2 * settings.processes)
    if settings.layout.ipus != rounded_up(settings.layout.ipus) and not settings.poptorch["auto_round_num_ipus"]:
        fix += set_key("auto_round_ipus", True)
    return fix


def _hidden_offline(settings: EffectiveSettings) -> str:
    return "; an offline compile accepts that, but hardware will not" if settings.offline else ""


@rule(
    "more-than-64-ipus",
    ERROR,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:235",
    bad="replicas: 128, distributed_processes: 1",
    good="distributed_processes: null",
)
def _too_many(settings: EffectiveSettings) -> Findings:
    """One process drives at most 64 IPUs, on every kind of target. PopRun shares a larger job among processes.
    `check` assumes that such a job will be started with PopRun, and only notes it. A build knows how it was started."""
    if settings.ipus <= MOST_IPUS_PER_PROCESS and not settings.needs_poprun:
        return
    each, total = settings.layout.ipus, settings.total_replicas
    processes = fewest_processes(total, each)
    launch = advice(f"launch with poprun --num-instances {processes} --num-replicas {total} --ipus-per-replica {each}")
    if settings.needs_poprun:
        message = f"{total * each} IPUs need PopRun, since one process drives at most 64"
        yield Finding(message, *_count_keys(settings), fix=launch, severity=NOTE)
    else:
        message = f"{_product(settings)} make {settings.ipus} IPUs, and one process drives at most 64"
        yield Finding(
            message, *_count_keys(settings), fix=launch if processes > 1 else advice("use at most 64 IPUs in a replica")
        )


@rule(
    "ipus-not-power-of-two",
    ERROR,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:694",
    bad="replicas: 3",
    good="replicas: 4",
)
def _power_of_two(settings: EffectiveSettings) -> Findings:
    """Hardware is reserved in powers of two. An offline compile skips this test, and the executable then fails to
    load, so it is reported under compile_only too."""
    if _needs_rounding(settings) and not settings.poptorch["auto_round_num_ipus"] and not settings.ipu_model:
        message = f"{_product(settings)} make {settings.ipus} IPUs, which is not a power of two"
        yield Finding(message + _hidden_offline(settings), *_count_keys(settings), fix=_count_fix(settings))
    elif settings.needs_poprun and settings.processes != rounded_up(settings.processes):  # PopRun is closed source
        message = f"{settings.total_replicas} replicas are not a power of two, which PopRun may refuse"
        yield Finding(
            message, "replicas", fix=set_key("replicas", rounded_up(settings.total_replicas) // 2), severity=WARNING
        )


@rule(
    "ipus-rounded-up",
    WARNING,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:700",
    bad="ipus_per_replica: 3, execution: sharded, auto_round_ipus: true",
    good="ipus_per_replica: 4",
)
def _rounded(settings: EffectiveSettings) -> Findings:
    """With auto_round_ipus, the IPUs up to the next power of two are reserved and stay idle."""
    if (
        _needs_rounding(settings)
        and settings.poptorch["auto_round_num_ipus"]
        and not settings.ipu_model
        and settings.replicas == rounded_up(settings.replicas)
    ):
        reserved = rounded_up(settings.ipus)
        message = (
            f"{_product(settings)} make {settings.ipus} IPUs, "
            f"so {reserved} are reserved, {reserved - settings.ipus} of them idle"
        )
        yield Finding(
            message,
            *_count_keys(settings),
            fix=advice(f"spread a replica over {rounded_up(settings.layout.ipus)} IPUs"),
        )


@rule(
    "rounding-breaks-replication",
    ERROR,
    source="popart:willow/src/ir.cpp:3359",
    bad="replicas: 3, ipus_per_replica: 2, gradient_accumulation: 3, auto_round_ipus: true",
    good="replicas: 4",
)
def _rounding_replicas(settings: EffectiveSettings) -> Findings:
    """The rounded IPU count must divide among the replicas, which it does only if they are a power of two.
    PopART tests this in a pipeline; without one the test is in closed source, so it is a warning."""
    if (
        _needs_rounding(settings)
        and settings.poptorch["auto_round_num_ipus"]
        and not settings.ipu_model
        and settings.replicas != rounded_up(settings.replicas)
    ):
        message = (
            f"{settings.ipus} IPUs are rounded up to {rounded_up(settings.ipus)}, "
            f"which {settings.replicas} replicas cannot share evenly"
        )
        message += _hidden_offline(settings)
        severity: Severity = ERROR if settings.pipelining else WARNING
        yield Finding(
            message, "replicas", "auto_round_ipus", settings.layout.key, fix=_count_fix(settings), severity=severity
        )


@rule(
    "offline-skips-ipu-count-check",
    WARNING,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:640",
    bad="replicas: 3, use_ipu_model: true",
    good="replicas: 2",
)
def _hidden_count(settings: EffectiveSettings) -> Findings:
    """The IPU Model takes any number of IPUs, so success there says nothing about hardware. For an offline target
    the same count is reported as ipus-not-power-of-two."""
    if _needs_rounding(settings) and settings.ipu_model and _count_fix(settings):
        message = (
            f"{_product(settings)} make {settings.ipus} IPUs: "
            "the IPU Model takes that, but hardware needs a power of two"
        )
        yield Finding(message, *_count_keys(settings), fix=_count_fix(settings))


@rule(
    "system-too-small",
    ERROR,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:725",
    bad="system: pod4, replicas: 8",
    good="system: pod16",
)
def _system(settings: EffectiveSettings) -> Findings:
    """The system must have the IPUs that all processes reserve together."""
    system = settings.fact("system")
    available = SYSTEMS[system][0] if system else None
    needed = settings.processes * rounded_up(settings.ipus)
    if available is not None and needed > available and not settings.ipu_model:
        most = available // rounded_up(settings.layout.ipus)
        message = f"{_product(settings)} reserve {needed} IPUs, but a {system} has {available}"
        yield Finding(
            message,
            "replicas",
            "system",
            settings.layout.key,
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
def _both_modes(settings: EffectiveSettings) -> Findings:
    """A model keeps its IPUs from its first call until it is detached. A script that validates during training needs
    the IPUs of both models at once, unless it detaches each before it calls the other."""
    system = settings.given.get("system")
    available = SYSTEMS[system][0] if system else None
    if available is None or not settings.serves_both_modes or settings.ipu_model or settings.offline:
        return
    training = settings.source.for_mode(TRAIN)
    for_training = rounded_up(training.replicas * training.ipus_per_replica)
    for_inference = settings.processes * rounded_up(settings.ipus)
    if max(for_training, for_inference) <= available < for_training + for_inference:
        message = f"training takes {for_training} IPUs and inference {for_inference}, but a {system} has {available}"
        fix = advice("call detachFromDevice() on one model before the other runs")
        yield Finding(message, "system", "replicas", fix=fix)
