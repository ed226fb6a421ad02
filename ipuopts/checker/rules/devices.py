"""Devices"""

from __future__ import annotations

from ipuopts.checker.effective import EffectiveSettings
from ipuopts.checker.rules.rule import BY_HAND, Finding, Findings, rule
from ipuopts.diagnostics import ERROR, INFERENCE, NOTE, TRAIN, WARNING, Severity
from ipuopts.fixes import Fix, advice, set_key
from ipuopts.sdk.hardware import MOST_IPUS_PER_PROCESS, SYSTEMS, TILES, fewest_processes, rounded_up
from ipuopts.sdk.settings import DEFAULTS
from ipuopts.wording import counted, shown


def _product(settings: EffectiveSettings) -> str:
    each = f"{counted(settings.layout.ipus, 'IPU')}" if settings.layout.key else "at least 1 IPU"
    return f"{counted(settings.replicas, 'replica')} x {each}" + (" in each process" if settings.processes > 1 else "")


def _count_keys(settings: EffectiveSettings) -> tuple[str | None, ...]:
    blames_layout = (
        settings.layout.ipus != rounded_up(settings.layout.ipus) or settings.layout.ipus > MOST_IPUS_PER_PROCESS
    )
    return (settings.layout.key, "replicas") if blames_layout else ("replicas", settings.layout.key)


def _is_odd_count(settings: EffectiveSettings) -> bool:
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


def _model_selector(settings: EffectiveSettings) -> str:
    """Return the key or the environment variable that selects the IPU Model."""
    return "use_ipu_model" if "use_model" in settings.poptorch else str(settings.ipu_model_variable())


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
    if _is_odd_count(settings) and not settings.poptorch["auto_round_num_ipus"] and not settings.ipu_model:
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
        _is_odd_count(settings)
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
    PopART tests this in a pipeline; elsewhere closed code decides, so it is a warning."""
    if (
        _is_odd_count(settings)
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
    if _is_odd_count(settings) and settings.ipu_model and _count_fix(settings):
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


@rule(
    "offline-with-ipu-model",
    ERROR,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:654",
    bad="compile_only: true, use_ipu_model: true",
    good="use_ipu_model: false",
)
def _offline_model(settings: EffectiveSettings) -> Findings:
    """An offline target and the IPU Model exclude each other, also when the environment selects the model."""
    if settings.offline and settings.ipu_model:
        key, fix = _model_selector(settings), set_key("use_ipu_model", False)
        yield Finding(
            f"an offline target cannot be the IPU Model, which {key} selects",
            settings.key("connection_type"),
            key,
            fix=fix,
        )


@rule(
    "offline-with-ipu-id",
    ERROR,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:672",
    bad="compile_only: true, ipu_id: 0",
    good="ipu_id: null",
)
def _offline_id(settings: EffectiveSettings) -> Findings:
    """ipu_id picks a real device, and an offline target never attaches to one."""
    if settings.offline and "ipu_id" in settings.poptorch:
        message = f"an offline target cannot have ipu_id: {settings.poptorch['ipu_id']}"
        yield Finding(message, "ipu_id", settings.key("connection_type"), fix=settings.drop("ipu_id"))


@rule(
    "offline-without-version",
    WARNING,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:677",
    bad="connection_type: never",
    good="compile_only: true, connection_type: null",
)
def _offline_version(settings: EffectiveSettings) -> Findings:
    """Without a version, PopTorch asks the host's IPUs for theirs. On a host with none, the target becomes ipu0."""
    if settings.offline and "ipu_version" not in settings.poptorch:
        message = "connection_type: never names no chip, so it fails on a host without IPUs"
        yield Finding(message, "connection_type", fix=set_key("compile_only", True))


@rule(
    "offline-version-unknown",
    WARNING,
    source="poptorch:python/options.py:1662",
    bad="compile_only: true, offline_target_ipu_version: 3",
    good="offline_target_ipu_version: 21",
)
def _offline_chip(settings: EffectiveSettings) -> Findings:
    """PopTorch hands the version to Poplar unchecked. The chips are 1, 2 and 21, and an executable runs only on
    the one that it was built for."""
    if settings.offline and "ipu_version" in settings.poptorch:
        version, system, key = (
            settings.poptorch["ipu_version"],
            settings.given.get("system"),
            "offline_target_ipu_version",
        )
        if version not in TILES:
            yield Finding(f"{key} must be 1, 2 or 21, not {version}", key, fix=set_key(key, 2))
        elif system and SYSTEMS[system][1] != version:
            message = f"the offline target is version {version}, but a {system} has version {SYSTEMS[system][1]}"
            yield Finding(message, key, "system", fix=set_key(key, SYSTEMS[system][1]))


@rule(
    "offline-undone",
    WARNING,
    source="poptorch:python/options.py:1665",
    form=BY_HAND,
    bad="useOfflineIpuTarget(2); connectionType(poptorch.ConnectionType.OnDemand)",
    good="useOfflineIpuTarget(2)",
)
def _offline_undone(settings: EffectiveSettings) -> Findings:
    """connectionType after useOfflineIpuTarget goes back online. In a config, compile_only always wins."""
    if "ipu_version" in settings.poptorch and not settings.offline:
        message = "the options name an offline target but attach to a device, so real IPUs are taken"
        yield Finding(message, "connection_type", fix=set_key("compile_only", True))


@rule(
    "cycle-count-needs-hardware",
    ERROR,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:645",
    on="instrumentWithHardwareCycleCounter",
    bad="compile_only: true, log_cycle_count: true",
    good="log_cycle_count: false",
)
def _cycles(settings: EffectiveSettings) -> Findings:
    """Only a real IPU counts its cycles, so an offline target and the IPU Model refuse log_cycle_count."""
    if settings.popart["instrumentWithHardwareCycleCounter"] and (settings.offline or settings.ipu_model):
        target, other = (
            ("an offline target", settings.key("connection_type"))
            if settings.offline
            else ("the IPU Model", _model_selector(settings))
        )
        key = settings.key("instrumentWithHardwareCycleCounter")
        yield Finding(f"cycles cannot be counted on {target}", key, other, fix=set_key(key, False))


def _ignored_by_model(settings: EffectiveSettings, setting: str, what: str) -> Findings:
    if settings.ipu_model and settings.popart[setting]:
        yield Finding(
            f"the IPU Model ignores {what}",
            settings.key(setting),
            _model_selector(settings),
            fix=set_key(settings.key(setting), False),
        )


@rule(
    "ipu-model-no-cache",
    WARNING,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:641",
    on="enableEngineCaching",
    bad="use_ipu_model: true, model_cache_path: cache",
    good="model_cache_path: null",
)
def _model_cache(settings: EffectiveSettings) -> Findings:
    """PopTorch turns the executable cache off for the IPU Model, its simulator on the CPU."""
    return _ignored_by_model(settings, "enableEngineCaching", "the executable cache")


@rule(
    "ipu-model-no-stochastic-rounding",
    WARNING,
    source="popart:willow/src/popx/irlowering.cpp:2640",
    on="enableStochasticRounding",
    bad="use_ipu_model: true, enable_stochastic_rounding: true",
    good="enable_stochastic_rounding: false",
)
def _model_rounding(settings: EffectiveSettings) -> Findings:
    """The IPU Model always rounds to the nearest value."""
    return _ignored_by_model(settings, "enableStochasticRounding", "stochastic rounding")


@rule(
    "ipu-model-no-fp-exceptions",
    WARNING,
    source="popart:willow/src/popx/irlowering.cpp:2624",
    on="enableFloatingPointChecks",
    bad="use_ipu_model: true, enable_fp_exceptions: true",
    good="enable_fp_exceptions: false",
)
def _model_exceptions(settings: EffectiveSettings) -> Findings:
    """The IPU Model raises no floating-point exceptions."""
    return _ignored_by_model(settings, "enableFloatingPointChecks", "floating-point exceptions")


@rule(
    "ipu-model-ignores-selection",
    WARNING,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:647",
    bad="use_ipu_model: true, ipu_id: 3",
    good="ipu_id: null",
)
def _model_selection(settings: EffectiveSettings) -> Findings:
    """A device id, a sync pattern and rounding choose among real devices. Many presets round, so that is a note."""
    if not settings.ipu_model:
        return
    for setting in ("ipu_id", "sync_pattern", "auto_round_num_ipus"):
        if settings.poptorch.get(setting) != DEFAULTS.get(setting):
            key = settings.key(setting)
            severity: Severity = NOTE if setting == "auto_round_num_ipus" else WARNING
            yield Finding(
                f"the IPU Model ignores {key}",
                key,
                _model_selector(settings),
                fix=settings.drop(key),
                severity=severity,
            )


@rule(
    "ipu-model-not-distributed",
    ERROR,
    source="popart:willow/src/popx/irlowering.cpp:4082",
    bad="use_ipu_model: true, replicas: 2, distributed_processes: 2",
    good="distributed_processes: 1",
)
def _model_processes(settings: EffectiveSettings) -> Findings:
    """The IPU Model runs in one process."""
    if settings.ipu_model and settings.processes > 1:
        key, fix = _model_selector(settings), set_key("use_ipu_model", False)
        yield Finding(
            f"the IPU Model cannot run in {settings.processes} processes", key, "distributed_processes", fix=fix
        )


@rule("seed-range", ERROR, source="poptorch:python/options.py:1747", bad="seed: -1", good="seed: 0")
def _seed(settings: EffectiveSettings) -> Findings:
    """The seed reaches C++ as an unsigned 64-bit number."""
    if not 0 <= settings.poptorch.get("random_seed", 0) < 2**64:
        yield Finding(
            f"seed must be from 0 to 2^64 - 1, not {shown(settings.poptorch['random_seed'])}",
            "seed",
            fix=set_key("seed", 0),
        )
