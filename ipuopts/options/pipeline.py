"""Layout and execution strategy"""

from __future__ import annotations

from typing import Any, Iterable, Mapping

from ipuopts.options.schema.kinds import BOOL, Choice, Int, List, Or, Text
from ipuopts.options.schema.option import Option
from ipuopts.options.schema.plan import Plan
from ipuopts.options.schema.structures import IPU, MOST_IPUS_PER_REPLICA, STAGE, Phase
from ipuopts.sdk.layout import Layout
from ipuopts.sdk.settings import PHASED, Settings, Stage

_STRATEGIES = ("pipelined", "sharded", "serial_phased", "parallel_phased")

pipeline_splits = Option(
    List(Text("a module name")),
    "The module that starts each stage after the first. Your model code places them; here they count the stages.",
    default=(),
)
layers_per_ipu = Option(
    List(Or(Int(), "auto")),
    "Repeated blocks on each stage; auto takes an even share of the rest. It fills the leading stages of "
    "stage_ipus. A single count beside ipus_per_replica is repeated.",
    default=(),
)
ipus_per_replica = Option(
    Int(min=1, max=MOST_IPUS_PER_REPLICA, rule="count-not-positive"),
    "IPUs in one replica, where no other layout key says so.",
    aliases=("ipu_per_replica",),
)
stage_ipus = Option(List(IPU), "Each stage's IPU, for a model that revisits one, such as [0, 1, 2, 3, 0].", default=())
execution = Option(
    Choice(*_STRATEGIES, also={name + "_execution": name for name in _STRATEGIES}),
    "The execution strategy. The phased ones need execution_phases.",
    default="pipelined",
    shared="in arguments",
)
auto_stage = Option(
    Choice("same_as_ipu", "auto_increment", enum="AutoStage"),
    "How blocks become stages when execution_stages does not say. A model that revisits an IPU needs auto_increment.",
    default="same_as_ipu",
    sets="auto_stage",
    replaces=("execution_stages",),
)
execution_stages = Option(
    List(STAGE, split=False),
    "Explicit stages for pipelined or sharded execution.",
    default=(),
    replaces=("auto_stage",),
)
execution_phases = Option(List(Phase(), split=False), "The phases of a phased execution.", default=())
separate_backward_phase = Option(
    BOOL, "Start the backward pass of a phased execution in a phase of its own.", default=False
)
tensors_liveness = Option(
    Choice(
        "always_live",
        "off_chip_after_fwd",
        "off_chip_after_fwd_no_overlap",
        "off_chip_after_each_phase",
        enum="Liveness",
    ),
    "When a phased execution sends tensors off chip. The last two need serial_phased.",
    default="always_live",
)

PLACEMENT_KEYS = ("pipeline_splits", "layers_per_ipu", "ipus_per_replica", "stage_ipus")  # they set nothing themselves
LAYOUT_KEYS = (*PLACEMENT_KEYS, "execution", "execution_stages", "execution_phases")


def layout_of(values: Mapping[str, Any], held: Mapping[str, Any] | None = None) -> Layout:
    """Return the layout that the config states, or else that of the explicit stages in the `held` settings."""
    stated = values.get("ipus_per_replica", 0)
    key, path = _path(values, held or {})
    if key is None or (len(path) == 1 and stated > 1 and key in ("layers_per_ipu", "pipeline_splits")):
        return Layout(tuple(range(stated)), stated, "ipus_per_replica") if stated else Layout()
    return Layout(path, max(max(path) + 1, stated), key)


def _path(values: Mapping[str, Any], held: Mapping[str, Any]) -> tuple[str | None, tuple[int, ...]]:
    is_phased = values["execution"].endswith("phased") if "execution" in values else held.get("phases")
    if is_phased:
        key = "execution_phases"
        phases = [_as_settings(phase) for phase in values.get(key, ())] or held.get("phases", ())
        stages: Iterable[Stage] = [stage for phase in phases for stage in phase]
    else:
        key = "execution_stages"
        stages = _as_settings(values.get(key, ())) or held.get("stages", ())
    ipus = [ipu for _, ipu in stages]
    if ipus and all(ipu is not None and 0 <= ipu <= IPU.max for ipu in ipus):
        return key, tuple(ipu or 0 for ipu in ipus)
    if values.get("stage_ipus"):
        return "stage_ipus", values["stage_ipus"]
    if values.get("layers_per_ipu") and not values.get("pipeline_splits"):
        return "layers_per_ipu", tuple(range(len(values["layers_per_ipu"])))
    if "pipeline_splits" in values:
        return "pipeline_splits", tuple(range(len(values["pipeline_splits"]) + 1))
    return None, ()


def _as_settings(stages: Iterable[Mapping[str, Any]]) -> tuple[Stage, ...]:
    return tuple((stage["blocks"], stage.get("ipu")) for stage in stages)


def _as_values(stages: Iterable[Stage]) -> list[dict[str, Any]]:
    return [{"blocks": blocks, "ipu": ipu} for blocks, ipu in stages]


def add_to_plan(plan: Plan) -> None:
    values, poptorch = plan.values, plan.settings.poptorch
    if "execution" in values:
        plan.put("execution", "execution_mode", min(_STRATEGIES.index(values["execution"]), PHASED))
    if poptorch["execution_mode"] != PHASED:
        if "execution_stages" in values or "auto_stage" in values:
            plan.put("execution_stages", "stages", _as_settings(values.get("execution_stages", ())))
        return
    if "execution" in values:
        plan.put("execution", "serial_phases_execution", values["execution"] == "serial_phased")
    if "execution_phases" in values:
        plan.put("execution_phases", "phases", tuple(map(_as_settings, values["execution_phases"])))
    for option in (separate_backward_phase, tensors_liveness):
        if option.name in values:
            plan.put(option.name, option.name, option.kind.to_sdk(values[option.name]))


def recover(left: Settings, values: dict[str, Any]) -> None:
    if "serial_phases_execution" in left.poptorch:
        values["execution"] = "serial_phased" if left.poptorch["serial_phases_execution"] else "parallel_phased"
    elif "execution_mode" in left.poptorch:
        values["execution"] = _STRATEGIES[left.poptorch["execution_mode"]]
    if left.poptorch.get("stages"):
        values["execution_stages"] = _as_values(left.poptorch["stages"])
    if left.poptorch.get("phases"):
        values["execution_phases"] = [_as_values(phase) for phase in left.poptorch["phases"]]
    for name in ("separate_backward_phase", "tensors_liveness"):
        if left.poptorch.get(name):
            values[name] = left.poptorch[name]
