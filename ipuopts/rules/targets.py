"""Offline targets, the IPU Model and the seed"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, NOTE, WARNING, Severity
from ipuopts.fixes import set_key
from ipuopts.rules.job import Job
from ipuopts.rules.rule import BY_HAND, Finding, Findings, rule
from ipuopts.sdk.hardware import SYSTEMS, TILES
from ipuopts.sdk.settings import DEFAULTS
from ipuopts.wording import shown


def _model_selector(job: Job) -> str:
    """Return the key or the environment variable that selects the IPU Model."""
    return "use_ipu_model" if "use_model" in job.poptorch else str(job.ipu_model_variable())


@rule(
    "offline-with-ipu-model",
    ERROR,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:654",
    bad="compile_only: true, use_ipu_model: true",
    good="use_ipu_model: false",
)
def _offline_model(job: Job) -> Findings:
    """An offline target and the IPU Model exclude each other, also when the environment selects the model."""
    if job.offline and job.ipu_model:
        key, fix = _model_selector(job), set_key("use_ipu_model", False)
        yield Finding(
            f"an offline target cannot be the IPU Model, which {key} selects",
            job.key("connection_type"),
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
def _offline_id(job: Job) -> Findings:
    """ipu_id picks a real device, and an offline target never attaches to one."""
    if job.offline and "ipu_id" in job.poptorch:
        message = f"an offline target cannot have ipu_id: {job.poptorch['ipu_id']}"
        yield Finding(message, "ipu_id", job.key("connection_type"), fix=job.drop("ipu_id"))


@rule(
    "offline-without-version",
    WARNING,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:677",
    bad="connection_type: never",
    good="compile_only: true, connection_type: null",
)
def _offline_version(job: Job) -> Findings:
    """Without a version, PopTorch asks the host's IPUs for theirs. On a host with none, the target becomes ipu0."""
    if job.offline and "ipu_version" not in job.poptorch:
        message = "connection_type: never names no chip, so it fails on a host without IPUs"
        yield Finding(message, "connection_type", fix=set_key("compile_only", True))


@rule(
    "offline-version-unknown",
    WARNING,
    source="poptorch:python/options.py:1662",
    bad="compile_only: true, offline_target_ipu_version: 3",
    good="offline_target_ipu_version: 21",
)
def _offline_chip(job: Job) -> Findings:
    """PopTorch hands the version to Poplar unchecked. The chips are 1, 2 and 21, and an executable runs only on
    the one that it was built for."""
    if job.offline and "ipu_version" in job.poptorch:
        key = "offline_target_ipu_version"
        version, system = job.poptorch["ipu_version"], job.given.get("system")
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
def _offline_undone(job: Job) -> Findings:
    """connectionType after useOfflineIpuTarget goes back online. In a config, compile_only always wins."""
    if "ipu_version" in job.poptorch and not job.offline:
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
def _cycles(job: Job) -> Findings:
    """Only a real IPU counts its cycles, so an offline target and the IPU Model refuse log_cycle_count."""
    if job.popart["instrumentWithHardwareCycleCounter"] and (job.offline or job.ipu_model):
        if job.offline:
            target, other = "an offline target", job.key("connection_type")
        else:
            target, other = "the IPU Model", _model_selector(job)
        key = job.key("instrumentWithHardwareCycleCounter")
        yield Finding(f"cycles cannot be counted on {target}", key, other, fix=set_key(key, False))


def _ignored_by_model(job: Job, setting: str, what: str) -> Findings:
    if job.ipu_model and job.popart[setting]:
        yield Finding(
            f"the IPU Model ignores {what}",
            job.key(setting),
            _model_selector(job),
            fix=set_key(job.key(setting), False),
        )


@rule(
    "ipu-model-no-cache",
    WARNING,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:641",
    on="enableEngineCaching",
    bad="use_ipu_model: true, model_cache_path: cache",
    good="model_cache_path: null",
)
def _model_cache(job: Job) -> Findings:
    """PopTorch turns the executable cache off for the IPU Model, its simulator on the CPU."""
    return _ignored_by_model(job, "enableEngineCaching", "the executable cache")


@rule(
    "ipu-model-no-stochastic-rounding",
    WARNING,
    source="popart:willow/src/popx/irlowering.cpp:2640",
    on="enableStochasticRounding",
    bad="use_ipu_model: true, enable_stochastic_rounding: true",
    good="enable_stochastic_rounding: false",
)
def _model_rounding(job: Job) -> Findings:
    """The IPU Model always rounds to the nearest value."""
    return _ignored_by_model(job, "enableStochasticRounding", "stochastic rounding")


@rule(
    "ipu-model-no-fp-exceptions",
    WARNING,
    source="popart:willow/src/popx/irlowering.cpp:2624",
    on="enableFloatingPointChecks",
    bad="use_ipu_model: true, enable_fp_exceptions: true",
    good="enable_fp_exceptions: false",
)
def _model_exceptions(job: Job) -> Findings:
    """The IPU Model raises no floating-point exceptions."""
    return _ignored_by_model(job, "enableFloatingPointChecks", "floating-point exceptions")


@rule(
    "ipu-model-ignores-selection",
    WARNING,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:647",
    bad="use_ipu_model: true, ipu_id: 3",
    good="ipu_id: null",
)
def _model_selection(job: Job) -> Findings:
    """A device id, a sync pattern and rounding choose among real devices. For auto_round_ipus it is only a note,
    since many presets set it."""
    if not job.ipu_model:
        return
    for setting in ("ipu_id", "sync_pattern", "auto_round_num_ipus"):
        if job.poptorch.get(setting) != DEFAULTS.get(setting):
            key = job.key(setting)
            severity: Severity = NOTE if setting == "auto_round_num_ipus" else WARNING
            yield Finding(
                f"the IPU Model ignores {key}",
                key,
                _model_selector(job),
                fix=job.drop(key),
                severity=severity,
            )


@rule(
    "ipu-model-not-distributed",
    ERROR,
    source="popart:willow/src/popx/irlowering.cpp:4082",
    bad="use_ipu_model: true, replicas: 2, distributed_processes: 2",
    good="distributed_processes: 1",
)
def _model_processes(job: Job) -> Findings:
    """The IPU Model runs in one process."""
    if job.ipu_model and job.processes > 1:
        key, fix = _model_selector(job), set_key("use_ipu_model", False)
        yield Finding(f"the IPU Model cannot run in {job.processes} processes", key, "distributed_processes", fix=fix)


@rule("seed-range", ERROR, source="poptorch:python/options.py:1747", bad="seed: -1", good="seed: 0")
def _seed(job: Job) -> Findings:
    """The seed reaches C++ as an unsigned 64-bit number."""
    if not 0 <= job.poptorch.get("random_seed", 0) < 2**64:
        yield Finding(
            f"seed must be from 0 to 2^64 - 1, not {shown(job.poptorch['random_seed'])}",
            "seed",
            fix=set_key("seed", 0),
        )
