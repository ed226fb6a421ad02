"""How this process was launched, and how the launcher shares out replicas."""

from __future__ import annotations

import importlib.util
import os
import sys
from functools import lru_cache
from typing import Any, Mapping, NamedTuple

from ipuopts.config import RANK_KEYS, Config
from ipuopts.config.internal import application_value, copy_layer, with_layer
from ipuopts.diagnostics import INFERENCE, LAUNCHER, WARNING, ConfigError, Diagnostic, Mode, Origin

POPRUN = "PopRun"
VARIABLES = {
    "mpirun": ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    "torchrun": ("WORLD_SIZE", "RANK"),
    "mpiexec": ("PMI_SIZE", "PMI_RANK"),  # MPICH and Intel MPI
    "horovodrun": ("HOROVOD_SIZE", "HOROVOD_RANK"),
}
SLURM_VARIABLES = ("SLURM_NTASKS", "SLURM_PROCID")
_OF_OUTER_LAUNCHERS = ("SLURM_", "OMPI_", "PMI_")


class Launch(NamedTuple):
    """This process's place in a job."""

    launcher: str | None = None
    """None for a lone process."""
    rank: int = 0
    processes: int = 1
    replicas: int | None = None
    """The replicas of all processes together. Only PopRun knows these and `ipus_per_replica`."""
    ipus_per_replica: int | None = None
    slurm_tasks: int = 1
    """How many tasks srun started, where nothing says that they are one job, so that each is a lone process."""


ALONE = Launch()


def detect(variables: tuple[str, ...] = (), imports_popdist: bool = True) -> Launch:
    """Read the launch from PopDist where there is one, or else from the environment."""
    popdist: Any = _imported_popdist() if imports_popdist else sys.modules.get("popdist")
    if hasattr(popdist, "isPopdistEnvSet") and popdist.isPopdistEnvSet():
        counts = popdist.getNumInstances(), popdist.getNumTotalReplicas(), popdist.getNumIpusPerReplica()
        return Launch(POPRUN, popdist.getInstanceIndex(), *counts)
    under_poprun = poprun_launch()
    if under_poprun is not None:
        return under_poprun
    is_named = bool(variables) and variables[0] in os.environ
    innermost = _innermost_launcher()
    if is_named and not (innermost and variables[0].startswith(_OF_OUTER_LAUNCHERS)):
        if tuple(variables) != SLURM_VARIABLES:
            return Launch("the launcher", _number(variables[1], 0), _number(variables[0], 1))
        if _slurm_tasks() > 1:
            return Launch("srun", _number("SLURM_PROCID", 0), _slurm_tasks())
    if innermost:
        size, rank = VARIABLES[innermost]
        return Launch(innermost, _number(rank, 0), _number(size, 1))
    return Launch(slurm_tasks=_slurm_tasks())


def job_identity() -> str | None:
    """Return text that all processes of this launch share and no other launch has, if the launcher gives any."""
    environment = os.environ
    parts = [environment.get(name, "") for name in ("OMPI_MCA_orte_precondition_transports", "PMIX_NAMESPACE")]
    if not any(parts) and _slurm_tasks() > 1 and "SLURM_STEP_ID" in environment:
        parts = [environment.get(f"SLURM_{name}", "") for name in ("JOB_ID", "STEP_ID", "RESTART_COUNT")]
    # torchrun's run id can be one that the user chose; only a generated one is new for each job.
    run_id = environment.get("TORCHELASTIC_RUN_ID", "")
    if (len(run_id), run_id.count("-")) == (36, 4):
        parts.append(run_id)
    import hashlib

    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16] if any(parts) else None


def _innermost_launcher() -> str | None:
    """mpirun and srun are used to start one torchrun on each host, and their variables then reach its workers."""
    has_mpirun = VARIABLES["mpirun"][0] in os.environ
    if not all(name in os.environ for name in VARIABLES["torchrun"]):
        # srun may set PMI's variables too, for tasks that are no MPI job.
        others = ("mpirun", "horovodrun") if _slurm_tasks() > 1 else ("mpirun", "horovodrun", "mpiexec")
        return next((name for name in others if VARIABLES[name][0] in os.environ), None)
    if has_mpirun and "TORCHELASTIC_RUN_ID" not in os.environ:
        if _number("WORLD_SIZE", 1) < _number("OMPI_COMM_WORLD_SIZE", 1):  # a cluster set it, for mpirun's own host
            return "mpirun"
    return "torchrun"


def _slurm_tasks() -> int:
    """A batch script is told how many tasks its job may start, though it is itself one process."""
    environment = os.environ
    rank = environment.get("SLURM_PROCID")
    is_batch_script = rank == "0" and "SLURM_JOB_ID" in environment and "SLURM_STEP_ID" not in environment
    tasks = environment.get("SLURM_STEP_NUM_TASKS") or environment.get("SLURM_NTASKS", "")
    return int(tasks) if rank is not None and tasks.isdecimal() and not is_batch_script else 1


def poprun_launch() -> Launch | None:
    """Return the launch that PopRun's variables describe, if they are set."""
    if "POPDIST_NUM_TOTAL_REPLICAS" not in os.environ:
        return None
    total = _number("POPDIST_NUM_TOTAL_REPLICAS", 1)
    local = _number("POPDIST_NUM_LOCAL_REPLICAS", 1, max(1, total // _number("OMPI_COMM_WORLD_SIZE", 1, 1)))
    rank = _number("OMPI_COMM_WORLD_RANK", 0, _number("POPDIST_REPLICA_INDEX_OFFSET", 0) // local)
    return Launch(POPRUN, rank, max(1, total // local), total, _number("POPDIST_NUM_IPUS_PER_REPLICA", 1) or None)


def _imported_popdist() -> Any:
    if "popdist" not in sys.modules and not _is_popdist_on(tuple(sys.path)):
        return None
    try:
        import popdist
    except ImportError:  # the SDK is not enabled
        return None
    return popdist


@lru_cache(maxsize=1)
def _is_popdist_on(path: tuple[str, ...]) -> bool:
    """To search for an absent module takes a tenth of a build, so it is done once for each `sys.path`."""
    return importlib.util.find_spec("popdist") is not None


def _number(variable: str, least: int, default: int = 0) -> int:
    text = os.environ.get(variable)
    if text is None:
        return default
    if not text.strip().isdecimal() or len(text) > 9 or int(text) < least:
        message = f"{variable} must be a whole number from {least} up, not {text!r}"
        raise ConfigError.at(Origin("environment"), "environment-invalid", message, fix=f"unset {variable}")
    return int(text)


def works_alone(config: Config, mode: Mode) -> bool:
    """Say whether the config itself asks for one process, whatever launched it."""
    key = "inference.distributed_processes"
    key = key if mode == INFERENCE and key in config.given else "distributed_processes"
    return config.given.get(key) == 1 and config.origin(key) != LAUNCHER


def under_launch(config: Config, launch: Launch) -> Config:
    """Return the config with the launcher's replicas and processes. Disagreements join its diagnostics."""
    if launch.launcher is None and "distributed_processes" not in config.given:
        return config
    layer = copy_layer(config)
    layer.remove([key for key in RANK_KEYS if config.origin(key) == LAUNCHER])  # from an earlier launch
    given = layer.values
    if launch.launcher is None or given.get("distributed_processes") == 1:
        return with_layer(config, layer)
    # Graphcore's applications overwrite their argument with one process's share, and note the count beside it.
    shares = launch.processes if application_value(config, "popdist_size") == launch.processes else 1
    if launch.replicas and "replicas" in given and launch.replicas not in (config.replicas, config.replicas * shares):
        layer.report(_replicas_replaced(config, given, launch.replicas))
    if launch.replicas is not None or "replicas" not in given:
        layer.put("replicas", launch.replicas or launch.processes, LAUNCHER)
    layer.put("distributed_processes", launch.processes, LAUNCHER)
    layer.put("distributed_process_id", launch.rank, LAUNCHER)
    return with_layer(config, layer)


def _replicas_replaced(config: Config, given: Mapping[str, Any], replicas: int) -> Diagnostic:
    message = f"PopRun runs {replicas} replicas, and that wins over replicas: {config.replicas}"
    if "gradient_accumulation" in given:
        batch = config.global_batch_size // config.replicas * replicas
        message += f"; accumulation stays, so the global batch goes from {config.global_batch_size} to {batch}"
    fix = f"replicas: {replicas}"
    return Diagnostic.at(config.origin("replicas"), "launcher-replicas", WARNING, message, "replicas", fix)
