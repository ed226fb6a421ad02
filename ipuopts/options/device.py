"""Devices and processes"""

from __future__ import annotations

from typing import Any

from ipuopts.options.schema.kinds import BOOL, Choice, Int, List, Text
from ipuopts.options.schema.option import Option
from ipuopts.options.schema.plan import Plan
from ipuopts.sdk.settings import NEVER_CONNECT, Settings

compile_only = Option(
    BOOL,
    "Compile for an offline target, and never attach to a device. It wins over connection_type.",
    default=False,
)
offline_target_ipu_version = Option(
    Int(expected="1, 2 or 21"),
    "The chip that compile_only builds for: 1 (Mk1), 2 (Mk2 and Bow) or 21 (C600).",
    default=2,
)
auto_round_ipus = Option(
    BOOL,
    "Reserve the next power of two of IPUs when the model needs some other number.",
    default=False,
    sets="auto_round_num_ipus",
    aliases=("auto_round_num_ipus",),
)
use_ipu_model = Option(BOOL, "Run on the IPU Model, a simulator on the CPU.", default=False, sets="use_model")
ipu_id = Option(Int(), "The device to attach to, as gc-info numbers it.", sets="ipu_id")
seed = Option(
    Int(max=2**64 - 1, rule="seed-range"),
    "The device's random seed, the same on every rank. As in PopTorch, building training options with it seeds "
    "torch too, unless set_seed was called.",
    sets="random_seed",
    aliases=("random_seed",),
)
connection_type = Option(
    Choice("always", "on_demand", "never", enum="ConnectionType"),
    "When to attach to the device. on_demand compiles first.",
    default="always",
    sets="connection_type",
)
sync_pattern = Option(
    Choice("full", "single_pipeline", "replica_and_ladder", enum="SyncPattern"),
    "Which IPUs wait for each other.",
    default="full",
    sets="sync_pattern",
)
distributed_processes = Option(
    Int(min=1, max=65536, rule="count-not-positive"),
    "The number of processes that share the replicas. A launcher sets it; 1 makes each process work alone.",
)
distributed_process_id = Option(Int(), "This process's rank, where no launcher gives it.")
distributed_env_vars = Option(
    List(Text("a variable name"), length=2),
    "The variables that hold the process count and the rank, for a launcher other than PopRun, mpirun or torchrun.",
    default=(),
)


def add_to_plan(plan: Plan) -> None:
    if plan.values.get("compile_only"):
        plan.put("compile_only", "connection_type", NEVER_CONNECT)
        key = "offline_target_ipu_version"
        plan.put(key, "ipu_version", plan.values.get(key, plan.settings.poptorch.get("ipu_version", 2)))


def recover(left: Settings, values: dict[str, Any]) -> None:
    if values.get("connection_type") == "never" and "ipu_version" in left.poptorch:
        del values["connection_type"]
        values.update(compile_only=True, offline_target_ipu_version=left.poptorch["ipu_version"])
    if "num_distributed_processes" in left.poptorch or "distributed_process_id" in left.poptorch:
        values["distributed_processes"] = left.poptorch.get("num_distributed_processes", 1)
        values["distributed_process_id"] = left.poptorch.get("distributed_process_id", 0)
