"""Offline targets, the IPU Model and the seed"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, NOTE, WARNING, Severity
from ipuopts.fixes import set_key
from ipuopts.rules.effective import EffectiveSettings
from ipuopts.rules.rule import BY_HAND, Finding, Findings, rule
from ipuopts.sdk.hardware import SYSTEMS, TILES
from ipuopts.sdk.settings import DEFAULTS
from ipuopts.wording import shown


def _model_selector(settings: EffectiveSettings) -> str:
    """Return the key or the environment variable that selects the IPU Model."""
    return "use_ipu_model" if "use_model" in settings.poptorch else str(settings.ipu_model_variable())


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
        key = "offline_target_ipu_version"
        version, system = settings.poptorch["ipu_version"], settings.given.get("system")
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
        if settings.offline:
            target, other = "an offline target", settings.key("connection_type")
        else:
            target, other = "the IPU Model", _model_selector(settings)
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
    """A device id, a sync pattern and rounding choose among real devices. For auto_round_ipus it is only a note,
    since many presets set it."""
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
