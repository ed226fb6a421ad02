"""From a config to what one mode and one process make of it, and on to the settings that PopTorch will hold."""

from __future__ import annotations

from typing import Collection

from ipuopts.config import Config
from ipuopts.config.internal import application_value, copy_layer, with_layer
from ipuopts.config.launch import Launch, under_launch
from ipuopts.diagnostics import HELD, RAISED, TRAIN, TUNING, Mode
from ipuopts.options import OPTIONS, PLANNERS, tuning
from ipuopts.options.pipeline import layout_of
from ipuopts.options.schema.plan import Plan
from ipuopts.options.session import is_profiled
from ipuopts.sdk.settings import ALL, DEFAULT_OUTPUT, DEFAULTS, EVERY_N, FINAL, POPART_DEFAULTS, Settings


def config_for(source: Config, mode: Mode, held: Settings, launch: Launch, keeps_tuning: bool = False) -> Config:
    """Return the config as one mode uses it in this process, over options that already hold `held`.

    Their counts fill in those that the config lacks, and tuning gives way to them unless `keeps_tuning`.
    """
    config = source.for_mode(mode)
    if held.poptorch == DEFAULTS and held.popart == POPART_DEFAULTS:
        return under_launch(config, launch)
    layer = copy_layer(config)
    tuned = [key for key, origin in layer.origins.items() if origin == TUNING and not keeps_tuning]
    layer.remove([key for key in tuned if tuning.gives_way(key, held)])
    processes = launch.processes if launch.launcher else held.poptorch["num_distributed_processes"]
    counts = {"replicas": held.poptorch["replication_factor"], "device_iterations": held.poptorch["device_iterations"]}
    if "global_batch_size" not in layer.values:
        counts["gradient_accumulation"] = held.poptorch["gradient_accumulation"]
    for key, count in counts.items():
        if all(type(number) is int and 0 < number < 2**31 for number in (count, processes)) and count > 1:
            is_only_raised = layer.origins.get(key) == RAISED and key not in source.given and count >= layer.values[key]
            if key not in layer.values or is_only_raised:
                layer.put(key, count * processes if key == "replicas" else count, HELD)
    return under_launch(with_layer(config, layer), launch)


def plan_config(config: Config, base: Settings, only: Collection[str] | None = None) -> Plan:
    """Plan a config that `config_for` returned, on top of `base`. With `only`, no other key is set."""
    given = config.given
    values = {key: value for key, value in given.items() if only is None or key in only}
    if is_profiled(values) and _rank(config, base):
        values["profile"] = False  # other ranks would write over rank 0's profile
    plan = Plan(values, layout_of(given, base.poptorch), Settings(base.poptorch, base.popart))
    for key, value in values.items():
        option = OPTIONS.get(key)
        if option is not None and option.sets is not None:
            plan.put(key, option.sets, option.kind.to_sdk(value))
    for plan_topic in PLANNERS:
        plan_topic(plan)
    _plan_processes(plan)
    poptorch = plan.settings.poptorch
    if only is None and poptorch["output_mode"] == DEFAULT_OUTPUT:
        plan.put("output_mode", "output_mode", FINAL if config.mode == TRAIN else ALL)
    if (
        "output_mode" in plan.poptorch_written
        and "output_return_period" not in values
        and poptorch["output_mode"] != EVERY_N
    ):
        poptorch["output_return_period"] = 1
    return plan


def _rank(config: Config, base: Settings) -> object:
    """Graphcore's applications keep their rank in the arguments."""
    held = config.given.get("distributed_process_id", base.poptorch["distributed_process_id"])
    return held or application_value(config, "popdist_rank")


def _plan_processes(plan: Plan) -> None:
    values, poptorch = plan.values, plan.settings.poptorch
    if "distributed_processes" in values or "distributed_process_id" in values:
        processes = values.get("distributed_processes", poptorch["num_distributed_processes"])
        rank = values.get("distributed_process_id", poptorch["distributed_process_id"] if processes > 1 else 0)
        plan.put("distributed_processes", "num_distributed_processes", processes)
        plan.put("distributed_process_id", "distributed_process_id", rank)
    if "replicas" in values:
        plan.put(
            "replicas",
            "replication_factor",
            max(1, values["replicas"] // max(1, poptorch["num_distributed_processes"])),
        )
