"""Processes and launchers"""

from __future__ import annotations

from ipuopts.config.launch import POPRUN, SLURM_VARIABLES
from ipuopts.diagnostics import ERROR, NOTE, TRAIN, WARNING
from ipuopts.fixes import advice, set_key
from ipuopts.options.session import is_profiled
from ipuopts.rules.job import Job
from ipuopts.rules.rule import Finding, Findings, declare, rule
from ipuopts.sdk.hardware import rounded_up
from ipuopts.wording import counted, shown

_TWO_INSTANCES = {
    "POPDIST_NUM_TOTAL_REPLICAS": "4",
    "POPDIST_NUM_LOCAL_REPLICAS": "2",
    "POPDIST_NUM_IPUS_PER_REPLICA": "1",
}

declare(
    "launcher-replicas",
    WARNING,
    "PopRun's --num-replicas wins over the config's replicas. If the config gives global_batch_size, "
    "accumulation is worked out anew to keep it. If it gives gradient_accumulation, the global batch changes.",
    environment=_TWO_INSTANCES,
    bad="replicas: 16",
    good="replicas: 4",
)


@rule(
    "launcher-layout",
    ERROR,
    environment=_TWO_INSTANCES,
    bad="ipus_per_replica: 2, execution: sharded",
    good="ipus_per_replica: 1",
)
def _launcher_layout(job: Job) -> Findings:
    """PopRun reserves --ipus-per-replica IPUs for each replica, and the config's layout must use that many."""
    launched = job.context.launch.ipus_per_replica
    if launched is not None and job.knows_layout() and launched != job.layout.ipus:
        message = f"PopRun gives a replica {counted(launched, 'IPU')}, but {job.layout.key} uses {job.layout.ipus}"
        yield Finding(message, job.layout.key, fix=advice(f"launch with --ipus-per-replica {job.layout.ipus}"))


@rule(
    "launcher-picks-device",
    WARNING,
    source="poptorch:tests/popdist_test.py",
    environment=_TWO_INSTANCES,
    bad="replicas: 4, ipu_id: 0",
    good="ipu_id: null",
)
def _launcher_device(job: Job) -> Findings:
    """PopDist's options refuse useIpuId, so under PopRun it is not called."""
    if job.context.launch.launcher == POPRUN and "ipu_id" in job.given:
        yield Finding("ipu_id is left out, since PopRun picks the devices", "ipu_id", fix=job.drop("ipu_id"))


@rule(
    "slurm-tasks-not-shared",
    ERROR,
    environment={"SLURM_NTASKS": "2", "SLURM_PROCID": "1"},
    bad="replicas: 4",
    good="distributed_env_vars: [SLURM_NTASKS, SLURM_PROCID]",
)
def _slurm(job: Job) -> Findings:
    """srun starts several copies of a script, which may be the ranks of one job or separate runs, and only the config
    can say which. With distributed_env_vars they share the replicas; with distributed_processes: 1 each works alone."""
    tasks = job.context.launch.slurm_tasks
    if tasks > 1 and "distributed_processes" not in job.given and job.processes == 1:
        message = (
            f"Slurm started {tasks} tasks, and each would run as rank 0 with "
            f"{counted(job.total_replicas, 'replica')} of its own, on the same data"
        )
        one_job = f"distributed_env_vars: {shown(SLURM_VARIABLES)} if they are one job"
        yield Finding(message, "replicas", fix=advice(f"{one_job}, or distributed_processes: 1 for separate runs"))


@rule(
    "replicas-not-shared-evenly",
    ERROR,
    firm=True,
    bad="replicas: 4, distributed_processes: 3",
    good="distributed_processes: 2",
)
def _even_share(job: Job) -> Findings:
    """replicas counts all processes together, and each process gets the same number."""
    total = job.given.get("replicas")
    if total is not None and total % job.processes:
        message = f"{job.processes} processes cannot share {counted(total, 'replica')} evenly"
        yield Finding(
            message,
            "replicas",
            "distributed_processes",
            fix=set_key("replicas", rounded_up(job.replicas + 1) // 2 * job.processes),
        )


@rule(
    "process-id-out-of-range",
    ERROR,
    source="poptorch:python/options.py:500",
    bad="replicas: 2, distributed_processes: 2, distributed_process_id: 2",
    good="distributed_process_id: 1",
)
def _process_id(job: Job) -> Findings:
    """Process ids count from 0. The SDK accepts an id equal to the number of processes, and poptorch.DataLoader then
    reads beyond the end of the data."""
    rank, processes = job.poptorch["distributed_process_id"], job.poptorch["num_distributed_processes"]
    if not 0 <= rank < processes:
        message = f"the process id {rank} is outside 0 to {processes - 1}"
        yield Finding(
            message, "distributed_process_id", "distributed_processes", fix=set_key("distributed_process_id", 0)
        )


@rule(
    "distributed-without-cache",
    WARNING,
    source="poptorch:python/_impl.py:187",
    bad="replicas: 2, distributed_processes: 2",
    good="model_cache_path: exe_cache",
)
def _no_cache(job: Job) -> Findings:
    """With a cache, one process compiles and the others load its result."""
    if job.processes > 1 and not job.needs_poprun and not job.popart.get("cachePath") and not job.ipu_model:
        message = f"without an executable cache, each of the {job.processes} processes compiles the model"
        yield Finding(
            message, "distributed_processes", "model_cache_path", fix=set_key("model_cache_path", "exe_cache")
        )


@rule(
    "distributed-shuffle-needs-seed",
    NOTE,
    source="poptorch:python/__init__.py:403",
    mode=TRAIN,
    bad="replicas: 2, distributed_processes: 2",
    good="seed: 0",
)
def _shuffle(job: Job) -> Findings:
    """Processes shuffle alike only with the same seed in their options, so poptorch.DataLoader insists on one.
    `set_seed` raises this too, where it would give each rank another base seed, or all ranks the same stream."""
    if job.processes > 1 and "random_seed" not in job.poptorch:
        message = f"with {job.processes} processes and no seed, poptorch.DataLoader refuses to shuffle"
        yield Finding(message, "distributed_processes", "seed", fix=set_key("seed", 0))


@rule(
    "profile-splits-cache",
    NOTE,
    source="examples:vision/cnns/pytorch/utils/ipu_settings.py:19",
    bad="replicas: 2, distributed_processes: 2, profile: true",
    good="profile: false",
)
def _profile_ranks(job: Job) -> Findings:
    """Only rank 0 profiles. Engine options are part of the cache key, so it compiles apart from the others."""
    if job.processes > 1 and is_profiled(job.given):
        key = "profile" if "profile" in job.given else "profile_dir"
        yield Finding(
            "only rank 0 profiles, so it cannot share a cached executable with the others",
            key,
            fix=set_key("profile", False),
        )


def _is_distributed(job: Job) -> bool:
    return bool(job.popart.get("enableDistributedReplicatedGraphs", job.processes > 1))


@rule(
    "distributed-replication-flag",
    ERROR,
    source="popart:willow/src/ir.cpp:1109",
    on="enableReplicatedGraphs",
    bad="replicas: 2, distributed_processes: 2, popart.enableReplicatedGraphs: true",
    good="replicas: 4",
)
def _replication_flag(job: Job) -> Findings:
    """With several processes of one replica each, PopART refuses enableReplicatedGraphs. Left unset, PopTorch
    sets it correctly."""
    if job.popart["enableReplicatedGraphs"] and job.replicas == 1 and _is_distributed(job):
        key = job.key("enableReplicatedGraphs")
        yield Finding(
            "enableReplicatedGraphs is true, but each process has 1 replica", key, "replicas", fix=job.drop(key)
        )


@rule(
    "global-replicas-inconsistent",
    ERROR,
    source="popart:willow/src/ir.cpp:1090",
    bad="replicas: 8, distributed_processes: 2, popart.globalReplicationFactor: 2",
    good="popart.globalReplicationFactor: 8",
)
def _global_replicas(job: Job) -> Findings:
    """PopART's globalReplicationFactor counts the replicas of all processes. It cannot be below this process's own
    replicas, or below globalReplicaOffset, the number of this process's first replica."""
    forced = [key for key in ("globalReplicationFactor", "globalReplicaOffset") if key in job.popart]
    if forced and _is_distributed(job):
        total = job.popart.get("globalReplicationFactor", job.total_replicas)
        offset = job.popart.get("globalReplicaOffset", job.poptorch["distributed_process_id"] * job.replicas)
        if total < max(job.replicas, offset):
            message = f"{total} global replicas cannot hold {job.replicas} local ones at offset {offset}"
            keys = [job.key(key) for key in forced]
            yield Finding(message, *keys, "replicas", fix=job.drop(*keys))
