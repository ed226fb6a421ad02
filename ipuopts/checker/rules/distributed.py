"""Processes and launchers"""

from __future__ import annotations

from ipuopts.checker.rules.rule import Finding, Rule
from ipuopts.config.launch import POPRUN
from ipuopts.diagnostics import ERROR, NOTE, TRAIN, WARNING
from ipuopts.options.session import is_profiled
from ipuopts.sdk.hardware import rounded_up
from ipuopts.wording import counted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ipuopts.checker.effective import Seen
    from ipuopts.checker.rules.rule import Findings

_TWO_INSTANCES = {
    "POPDIST_NUM_TOTAL_REPLICAS": "4",
    "POPDIST_NUM_LOCAL_REPLICAS": "2",
    "POPDIST_NUM_IPUS_PER_REPLICA": "1",
}

Rule(
    "launcher-replicas",
    WARNING,
    environment=_TWO_INSTANCES,
    bad="replicas: 16",
    good="replicas: 4",
    doc="PopRun's replica count wins over the config's. Accumulation follows only if it comes from global_batch_size.",
)


@Rule(
    "launcher-layout",
    ERROR,
    environment=_TWO_INSTANCES,
    bad="ipus_per_replica: 2, execution: sharded",
    good="ipus_per_replica: 1",
)
def _launcher_layout(s: Seen) -> Findings:
    """PopRun reserves devices by its own count of IPUs in a replica, which must be the model's."""
    launched = s.situation.launch.ipus_per_replica
    if launched is not None and s.knows_layout() and launched != s.layout.ipus:
        message = f"PopRun gives a replica {counted(launched, 'IPU')}, but {s.layout.key} uses {s.layout.ipus}"
        yield Finding(message, s.layout.key, fix=f"launch with --ipus-per-replica {s.layout.ipus}")


@Rule(
    "launcher-picks-device",
    WARNING,
    source="poptorch:tests/popdist_test.py",
    environment=_TWO_INSTANCES,
    bad="replicas: 4, ipu_id: 0",
    good="ipu_id: null",
)
def _launcher_device(s: Seen) -> Findings:
    """PopDist's options refuse useIpuId, so under PopRun it is not called."""
    if s.situation.launch.launcher == POPRUN and "ipu_id" in s.given:
        yield Finding("ipu_id is left out, since PopRun picks the devices", "ipu_id", fix=s.drop("ipu_id"))


@Rule(
    "replicas-not-shared-evenly",
    ERROR,
    firm=True,
    bad="replicas: 4, distributed_processes: 3",
    good="distributed_processes: 2",
)
def _even_share(s: Seen) -> Findings:
    """replicas counts all processes together, and each process gets the same number."""
    total = s.given.get("replicas")
    if total is not None and total % s.processes:
        message = f"{s.processes} processes cannot share {counted(total, 'replica')} evenly"
        yield Finding(
            message,
            "replicas",
            "distributed_processes",
            fix=f"replicas: {rounded_up(s.replicas + 1) // 2 * s.processes}",
        )


@Rule(
    "process-id-out-of-range",
    ERROR,
    source="poptorch:python/options.py:500",
    bad="replicas: 2, distributed_processes: 2, distributed_process_id: 2",
    good="distributed_process_id: 1",
)
def _process_id(s: Seen) -> Findings:
    """Ranks count from 0. PopART lets one too many slip past, and the data loader then reads beyond the data."""
    rank, processes = s.own["distributed_process_id"], s.own["num_distributed_processes"]
    if not 0 <= rank < processes:
        message = f"the process id {rank} is outside 0 to {processes - 1}"
        yield Finding(message, "distributed_process_id", "distributed_processes", fix="distributed_process_id: 0")


@Rule(
    "distributed-without-cache",
    WARNING,
    source="poptorch:python/_impl.py:187",
    bad="replicas: 2, distributed_processes: 2",
    good="model_cache_path: exe_cache",
)
def _no_cache(s: Seen) -> Findings:
    """With a cache, one process compiles and the others load its result."""
    if s.processes > 1 and not s.needs_poprun and not s.raw.get("cachePath") and not s.ipu_model:
        message = f"without an executable cache, each of the {s.processes} processes compiles the model"
        yield Finding(message, "distributed_processes", "model_cache_path", fix="model_cache_path: exe_cache")


@Rule(
    "distributed-shuffle-needs-seed",
    NOTE,
    source="poptorch:python/__init__.py:403",
    mode=TRAIN,
    bad="replicas: 2, distributed_processes: 2",
    good="seed: 0",
)
def _shuffle(s: Seen) -> Findings:
    """Processes shuffle alike only with the same seed in their options, so poptorch.DataLoader insists on one."""
    if s.processes > 1 and "random_seed" not in s.own:
        message = f"with {s.processes} processes and no seed, poptorch.DataLoader refuses to shuffle"
        yield Finding(message, "distributed_processes", "seed", fix="seed: 0")


@Rule(
    "profile-splits-cache",
    NOTE,
    source="examples:vision/cnns/pytorch/utils/ipu_settings.py:19",
    bad="replicas: 2, distributed_processes: 2, profile: true",
    good="profile: false",
)
def _profile_ranks(s: Seen) -> Findings:
    """Only rank 0 profiles. Engine options are part of the cache key, so it compiles apart from the others."""
    if s.processes > 1 and is_profiled(s.given):
        key = "profile" if "profile" in s.given else "profile_dir"
        yield Finding(
            "only rank 0 profiles, so it cannot share a cached executable with the others", key, fix="profile: false"
        )


def _is_distributed(s: Seen) -> bool:
    return bool(s.raw.get("enableDistributedReplicatedGraphs", s.processes > 1))


@Rule(
    "distributed-replication-flag",
    ERROR,
    source="popart:willow/src/ir.cpp:1109",
    on="enableReplicatedGraphs",
    bad="replicas: 2, distributed_processes: 2, popart.enableReplicatedGraphs: true",
    good="replicas: 4",
)
def _replication_flag(s: Seen) -> Findings:
    """In a distributed run, local replication must be off when a process has one replica."""
    if s.raw["enableReplicatedGraphs"] and s.replicas == 1 and _is_distributed(s):
        key = s.key("enableReplicatedGraphs")
        yield Finding(
            "enableReplicatedGraphs is true, but each process has 1 replica", key, "replicas", fix=s.drop(key)
        )


@Rule(
    "global-replicas-inconsistent",
    ERROR,
    source="popart:willow/src/ir.cpp:1090",
    bad="replicas: 8, distributed_processes: 2, popart.globalReplicationFactor: 2",
    good="popart.globalReplicationFactor: 8",
)
def _global_replicas(s: Seen) -> Findings:
    """The global replica count cannot be below 1, below the local count, or below this process's offset."""
    forced = [key for key in ("globalReplicationFactor", "globalReplicaOffset") if key in s.raw]
    if forced and _is_distributed(s):
        total = s.raw.get("globalReplicationFactor", s.total_replicas)
        offset = s.raw.get("globalReplicaOffset", s.own["distributed_process_id"] * s.replicas)
        if total < max(s.replicas, offset):
            message = f"{total} global replicas cannot hold {s.replicas} local ones at offset {offset}"
            keys = [s.key(key) for key in forced]
            yield Finding(message, *keys, "replicas", fix=s.drop(*keys))
