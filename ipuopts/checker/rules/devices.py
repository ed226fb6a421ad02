"""Devices"""

from __future__ import annotations

from ipuopts.checker.rules.rule import BY_HAND, Finding, Rule
from ipuopts.diagnostics import ERROR, NOTE, WARNING
from ipuopts.sdk.hardware import MOST_IPUS_PER_PROCESS, SYSTEMS, TILES, fewest_processes, rounded_up
from ipuopts.sdk.settings import (
    DEFAULTS,
)
from ipuopts.wording import counted, shown

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ipuopts.checker.effective import Seen
    from ipuopts.checker.rules.rule import Findings


def _product(s: Seen) -> str:
    each = f"{counted(s.layout.ipus, 'IPU')}" if s.layout.key else "at least 1 IPU"
    return f"{counted(s.replicas, 'replica')} x {each}" + (" in each process" if s.processes > 1 else "")


def _count_keys(s: Seen) -> tuple[str | None, ...]:
    blames_layout = s.layout.ipus != rounded_up(s.layout.ipus) or s.layout.ipus > MOST_IPUS_PER_PROCESS
    return (s.layout.key, "replicas") if blames_layout else ("replicas", s.layout.key)


def _is_odd_count(s: Seen) -> bool:
    return s.ipus <= MOST_IPUS_PER_PROCESS and s.ipus != rounded_up(s.ipus)


def _count_fix(s: Seen) -> str:
    fixes = [] if s.replicas == rounded_up(s.replicas) else [f"replicas: {rounded_up(s.replicas) // 2 * s.processes}"]
    if s.layout.ipus != rounded_up(s.layout.ipus) and not s.own["auto_round_num_ipus"]:
        fixes.append("auto_round_ipus: true")
    return " and ".join(fixes)


def _hidden_offline(s: Seen) -> str:
    return "; an offline compile accepts that, but hardware will not" if s.offline else ""


def _model_key(s: Seen) -> tuple[str, str]:
    """Return what selects the IPU Model, and how to undo it."""
    return ("use_ipu_model" if "use_model" in s.own else str(s.model_variable())), "use_ipu_model: false"


@Rule(
    "more-than-64-ipus",
    ERROR,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:235",
    bad="replicas: 128, distributed_processes: 1",
    good="distributed_processes: null",
)
def _too_many(s: Seen) -> Findings:
    """One process drives at most 64 IPUs, on every kind of target. PopRun shares a larger job among processes; a
    static check takes that for granted, and only notes it."""
    if s.ipus <= MOST_IPUS_PER_PROCESS and not s.needs_poprun:
        return
    each, total = s.layout.ipus, s.total_replicas
    processes = fewest_processes(total, each)
    line = f"launch with poprun --num-instances {processes} --num-replicas {total} --ipus-per-replica {each}"
    if s.needs_poprun:
        message = f"{total * each} IPUs need PopRun, since one process drives at most 64"
        yield Finding(message, *_count_keys(s), fix=line, severity=NOTE)
    else:
        message = f"{_product(s)} make {s.ipus} IPUs, and one process drives at most 64"
        yield Finding(message, *_count_keys(s), fix=line if processes > 1 else "use at most 64 IPUs in a replica")


@Rule(
    "ipus-not-power-of-two",
    ERROR,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:694",
    bad="replicas: 3",
    good="replicas: 4",
)
def _power_of_two(s: Seen) -> Findings:
    """Hardware is reserved in powers of two. An offline compile skips this test, and the executable then fails to
    load, so it is reported under compile_only too."""
    if _is_odd_count(s) and not s.own["auto_round_num_ipus"] and not s.ipu_model:
        message = f"{_product(s)} make {s.ipus} IPUs, which is not a power of two"
        yield Finding(message + _hidden_offline(s), *_count_keys(s), fix=_count_fix(s))
    elif s.needs_poprun and s.processes != rounded_up(s.processes):  # PopRun is closed source
        message = f"{s.total_replicas} replicas are not a power of two, which PopRun may refuse"
        yield Finding(message, "replicas", fix=f"replicas: {rounded_up(s.total_replicas) // 2}", severity=WARNING)


@Rule(
    "ipus-rounded-up",
    WARNING,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:700",
    bad="ipus_per_replica: 3, execution: sharded, auto_round_ipus: true",
    good="ipus_per_replica: 4",
)
def _rounded(s: Seen) -> Findings:
    """With auto_round_ipus, the IPUs up to the next power of two are reserved and stay idle."""
    if _is_odd_count(s) and s.own["auto_round_num_ipus"] and not s.ipu_model and s.replicas == rounded_up(s.replicas):
        reserved = rounded_up(s.ipus)
        message = f"{_product(s)} make {s.ipus} IPUs, so {reserved} are reserved, {reserved - s.ipus} of them idle"
        yield Finding(message, *_count_keys(s), fix=f"spread a replica over {rounded_up(s.layout.ipus)} IPUs")


@Rule(
    "rounding-breaks-replication",
    ERROR,
    source="popart:willow/src/ir.cpp:3359",
    bad="replicas: 3, ipus_per_replica: 2, gradient_accumulation: 3, auto_round_ipus: true",
    good="replicas: 4",
)
def _rounding_replicas(s: Seen) -> Findings:
    """The rounded IPU count must divide among the replicas, which it does only if they are a power of two.
    PopART tests this in a pipeline; elsewhere closed code decides, so it is a warning."""
    if _is_odd_count(s) and s.own["auto_round_num_ipus"] and not s.ipu_model and s.replicas != rounded_up(s.replicas):
        message = (
            f"{s.ipus} IPUs are rounded up to {rounded_up(s.ipus)}, which {s.replicas} replicas cannot share evenly"
        )
        message += _hidden_offline(s)
        severity = ERROR if s.pipelining else WARNING
        yield Finding(message, "replicas", "auto_round_ipus", s.layout.key, fix=_count_fix(s), severity=severity)


@Rule(
    "offline-skips-ipu-count-check",
    WARNING,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:640",
    bad="replicas: 3, use_ipu_model: true",
    good="replicas: 2",
)
def _hidden_count(s: Seen) -> Findings:
    """The IPU Model takes any number of IPUs, so success there says nothing about hardware. For an offline target
    the same count is reported as ipus-not-power-of-two."""
    if _is_odd_count(s) and s.ipu_model and _count_fix(s):
        message = f"{_product(s)} make {s.ipus} IPUs: the IPU Model takes that, but hardware needs a power of two"
        yield Finding(message, *_count_keys(s), fix=_count_fix(s))


@Rule(
    "system-too-small",
    ERROR,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:725",
    bad="system: pod4, replicas: 8",
    good="system: pod16",
)
def _system(s: Seen) -> Findings:
    """The system must have the IPUs that all processes reserve together."""
    system = s.fact("system")
    available = SYSTEMS[system][0] if system else None
    needed = s.processes * rounded_up(s.ipus)
    if available is not None and needed > available and not s.ipu_model:
        most = available // rounded_up(s.layout.ipus)
        message = f"{_product(s)} reserve {needed} IPUs, but a {system} has {available}"
        yield Finding(
            message, "replicas", "system", s.layout.key, fix=f"replicas: {most}" if most else "use a larger system"
        )


@Rule(
    "offline-with-ipu-model",
    ERROR,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:654",
    bad="compile_only: true, use_ipu_model: true",
    good="use_ipu_model: false",
)
def _offline_model(s: Seen) -> Findings:
    """An offline target and the IPU Model exclude each other, also when the environment selects the model."""
    if s.offline and s.ipu_model:
        key, fix = _model_key(s)
        yield Finding(
            f"an offline target cannot be the IPU Model, which {key} selects", s.key("connection_type"), key, fix=fix
        )


@Rule(
    "offline-with-ipu-id",
    ERROR,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:672",
    bad="compile_only: true, ipu_id: 0",
    good="ipu_id: null",
)
def _offline_id(s: Seen) -> Findings:
    """An offline target is no particular device."""
    if s.offline and "ipu_id" in s.own:
        message = f"an offline target cannot have ipu_id: {s.own['ipu_id']}"
        yield Finding(message, "ipu_id", s.key("connection_type"), fix=s.drop("ipu_id"))


@Rule(
    "offline-without-version",
    WARNING,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:677",
    bad="connection_type: never",
    good="compile_only: true, connection_type: null",
)
def _offline_version(s: Seen) -> Findings:
    """Without a version, PopTorch asks the host's IPUs for theirs. On a host with none, the target becomes ipu0."""
    if s.offline and "ipu_version" not in s.own:
        message = "connection_type: never names no chip, so it fails on a host without IPUs"
        yield Finding(message, "connection_type", fix="compile_only: true")


@Rule(
    "offline-version-unknown",
    WARNING,
    source="poptorch:python/options.py:1662",
    bad="compile_only: true, offline_target_ipu_version: 3",
    good="offline_target_ipu_version: 21",
)
def _offline_chip(s: Seen) -> Findings:
    """PopTorch hands the version to Poplar unchecked. The chips are 1, 2 and 21, and an executable runs only on
    the one that it was built for."""
    if s.offline and "ipu_version" in s.own:
        version, system, key = s.own["ipu_version"], s.given.get("system"), "offline_target_ipu_version"
        if version not in TILES:
            yield Finding(f"{key} must be 1, 2 or 21, not {version}", key, fix=f"{key}: 2")
        elif system and SYSTEMS[system][1] != version:
            message = f"the offline target is version {version}, but a {system} has version {SYSTEMS[system][1]}"
            yield Finding(message, key, "system", fix=f"{key}: {SYSTEMS[system][1]}")


@Rule(
    "offline-undone",
    WARNING,
    source="poptorch:python/options.py:1665",
    form=BY_HAND,
    bad="useOfflineIpuTarget(2); connectionType(poptorch.ConnectionType.OnDemand)",
    good="useOfflineIpuTarget(2)",
)
def _offline_undone(s: Seen) -> Findings:
    """connectionType after useOfflineIpuTarget goes back online. In a config, compile_only always wins."""
    if "ipu_version" in s.own and not s.offline:
        message = "the options name an offline target but attach to a device, so real IPUs are taken"
        yield Finding(message, "connection_type", fix="compile_only: true")


@Rule(
    "cycle-count-needs-hardware",
    ERROR,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:645",
    on="instrumentWithHardwareCycleCounter",
    bad="compile_only: true, log_cycle_count: true",
    good="log_cycle_count: false",
)
def _cycles(s: Seen) -> Findings:
    """Cycles are counted by the hardware."""
    if s.raw["instrumentWithHardwareCycleCounter"] and (s.offline or s.ipu_model):
        target, other = (
            ("an offline target", s.key("connection_type")) if s.offline else ("the IPU Model", _model_key(s)[0])
        )
        key = s.key("instrumentWithHardwareCycleCounter")
        yield Finding(f"cycles cannot be counted on {target}", key, other, fix=f"{key}: false")


def _ignored_by_model(s: Seen, setting: str, what: str) -> Findings:
    if s.ipu_model and s.raw[setting]:
        yield Finding(f"the IPU Model ignores {what}", s.key(setting), _model_key(s)[0], fix=f"{s.key(setting)}: false")


@Rule(
    "ipu-model-no-cache",
    WARNING,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:641",
    on="enableEngineCaching",
    bad="use_ipu_model: true, model_cache_path: cache",
    good="model_cache_path: null",
)
def _model_cache(s: Seen) -> Findings:
    """Nothing is cached for the IPU Model."""
    return _ignored_by_model(s, "enableEngineCaching", "the executable cache")


@Rule(
    "ipu-model-no-stochastic-rounding",
    WARNING,
    source="popart:willow/src/popx/irlowering.cpp:2640",
    on="enableStochasticRounding",
    bad="use_ipu_model: true, enable_stochastic_rounding: true",
    good="enable_stochastic_rounding: false",
)
def _model_rounding(s: Seen) -> Findings:
    """The IPU Model always rounds to the nearest value."""
    return _ignored_by_model(s, "enableStochasticRounding", "stochastic rounding")


@Rule(
    "ipu-model-no-fp-exceptions",
    WARNING,
    source="popart:willow/src/popx/irlowering.cpp:2624",
    on="enableFloatingPointChecks",
    bad="use_ipu_model: true, enable_fp_exceptions: true",
    good="enable_fp_exceptions: false",
)
def _model_exceptions(s: Seen) -> Findings:
    """The IPU Model raises no floating-point exceptions."""
    return _ignored_by_model(s, "enableFloatingPointChecks", "floating-point exceptions")


@Rule(
    "ipu-model-ignores-selection",
    WARNING,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:647",
    bad="use_ipu_model: true, ipu_id: 3",
    good="ipu_id: null",
)
def _model_selection(s: Seen) -> Findings:
    """A device id, a sync pattern and rounding choose among real devices. Many presets round, so that is a note."""
    for setting in ("ipu_id", "sync_pattern", "auto_round_num_ipus") if s.ipu_model else ():
        if s.own.get(setting) != DEFAULTS.get(setting):
            key, severity = s.key(setting), NOTE if setting == "auto_round_num_ipus" else WARNING
            yield Finding(f"the IPU Model ignores {key}", key, _model_key(s)[0], fix=s.drop(key), severity=severity)


@Rule(
    "ipu-model-not-distributed",
    ERROR,
    source="popart:willow/src/popx/irlowering.cpp:4082",
    bad="use_ipu_model: true, replicas: 2, distributed_processes: 2",
    good="distributed_processes: 1",
)
def _model_processes(s: Seen) -> Findings:
    """The IPU Model runs in one process."""
    if s.ipu_model and s.processes > 1:
        key, fix = _model_key(s)
        yield Finding(f"the IPU Model cannot run in {s.processes} processes", key, "distributed_processes", fix=fix)


@Rule("seed-range", ERROR, source="poptorch:python/options.py:1747", bad="seed: -1", good="seed: 0")
def _seed(s: Seen) -> Findings:
    """The seed reaches C++ as an unsigned 64-bit number."""
    if not 0 <= s.own.get("random_seed", 0) < 2**64:
        yield Finding(f"seed must be from 0 to 2^64 - 1, not {shown(s.own['random_seed'])}", "seed", fix="seed: 0")
