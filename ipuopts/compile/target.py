"""What keeps a compile off the hardware: its config, its environment, and a last look at the built options."""

from __future__ import annotations

from typing import Any, Mapping, MutableMapping

from ipuopts.config import Config
from ipuopts.config.internal import copy_layer, with_layer
from ipuopts.diagnostics import Origin
from ipuopts.sdk.hardware import SYSTEMS, fewest_processes
from ipuopts.sdk.settings import NEVER_CONNECT
from ipuopts.wording import counted, listed

_FORCED = Origin("ipuopts compile")
# Each of these picks a device, needs one, or stops short of the step that finds memory faults.
_DROPPED_KEYS = (
    "ipu_id",
    "connection_type",
    "use_ipu_model",
    "log_cycle_count",
    "distributed_env_vars",
    "popart.instrumentWithHardwareCycleCounter",
    "popart.compileEngine",
)
_DROPPED_VARIABLES = (
    "POPTORCH_IPU_MODEL",
    "POPTORCH_IPU_MODEL_VERSION",
    "POPTORCH_SMALL_IPU_MODEL",
    "POPTORCH_WAIT_FOR_IPU",
    "WORLD_SIZE",
    "RANK",
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
)
# A script keeps it: its options are made offline afterwards, and its executable must be the real run's.
_DEFAULT_OPTIONS = "POPTORCH_DEFAULT_OPTIONS"
_LAUNCHER_PREFIXES = ("OMPI_", "PMIX_", "POPDIST_")
_HARMLESS = {"ipu_id": None, "use_model": False, "instrumentWithHardwareCycleCounter": False, "compileEngine": True}
CACHE_LEFT_ALONE = "the cache was not filled: the real run counts cycles, and an offline executable cannot"


def offline_config(config: Config, ipu_version: int | None = None) -> Config:
    """Return one mode's config for an offline target, as the first of its processes sees it."""
    if ipu_version is None:
        ipu_version = config.offline_target_ipu_version
        if config.system and "offline_target_ipu_version" not in config.given:
            _, ipu_version = SYSTEMS[config.system]
    layer = copy_layer(config)
    layer.remove([*_DROPPED_KEYS, "distributed_process_id"])
    forced = {"compile_only": True, "offline_target_ipu_version": ipu_version}
    processes = config.distributed_processes or fewest_processes(config.replicas, config.ipus_per_replica)
    if processes > 1:
        # The global replica count is part of the graph and of its cache key, so the process count stays.
        forced.update(distributed_processes=processes, distributed_process_id=0)
    for key, value in forced.items():
        if layer.values.get(key) != value:
            layer.put(key, value, _FORCED)
    return with_layer(config, layer)


def changes(written: Config, offline: Config) -> list[str]:
    """Say how the compile differs from what the config asks for."""
    notes = []
    dropped = [key for key in _DROPPED_KEYS if key in written.given]
    if dropped:
        notes.append(f"left out for the offline target: {listed(dropped)}")
    if counts_cycles(written) and written.model_cache_path:
        notes.append(CACHE_LEFT_ALONE)
    if (offline.distributed_processes or 1) > 1:
        share = f"{offline.local_replicas} of {counted(offline.replicas, 'replica')}"
        notes.append(f"the first of {offline.distributed_processes} instances is compiled, with {share}")
    return notes


def dropped_variables(environment: Mapping[str, str], for_script: bool) -> list[str]:
    """Return the variables that would pick a device or a place in a launch."""
    dropped = _DROPPED_VARIABLES if for_script else (*_DROPPED_VARIABLES, _DEFAULT_OPTIONS)
    return sorted(name for name in environment if name in dropped or name.startswith(_LAUNCHER_PREFIXES))


def clean(environment: MutableMapping[str, str], for_script: bool = False) -> None:
    """Remove those variables."""
    for name in dropped_variables(environment, for_script):
        del environment[name]


def make_offline(options: Any, ipu_version: int) -> list[str]:
    """Point a script's own options at an offline target, and return notes on what was set aside."""
    held = options.toDict()
    options.deleteIfExists("ipu_id")
    options.useIpuModel(False)
    options.logCycleCount(False)
    options._Popart.options.pop("compileEngine", None)
    options.useOfflineIpuTarget(ipu_version)
    left = hazards(options.toDict(), ipu_version, held["num_distributed_processes"], held["distributed_process_id"])
    if left:
        raise ValueError(f"the script's options cannot be made offline, since {listed(left)}")
    dropped = [key for key, value in _HARMLESS.items() if held.get(key, value) != value]
    return [f"left out for the offline target: {listed(dropped)}"] if dropped else []


def counts_cycles(written: Config) -> bool:
    """Say whether the real run's executable differs from the offline one, which cannot count cycles."""
    return any(written.given.get(key) for key in ("log_cycle_count", "popart.instrumentWithHardwareCycleCounter"))


def leave_cache_alone(options: Any) -> None:
    """Have a compile neither read nor fill the executable cache."""
    options.enableExecutableCaching(None)
    options._Popart.options.pop("cachePath", None)


def hazards(settings: Mapping[str, Any], ipu_version: int, processes: int = 1, process: int = 0) -> list[str]:
    """Return what in an `Options.toDict()` would not give a whole offline compile."""
    required = {
        "connection_type": NEVER_CONNECT,
        "ipu_version": ipu_version,
        "num_distributed_processes": processes,
        "distributed_process_id": process,
    }
    wrong = [key for key, value in required.items() if settings.get(key) != value]
    wrong += [key for key, value in _HARMLESS.items() if settings.get(key, value) != value]
    return [f"{key} is {settings.get(key)}" for key in wrong]
