"""Layout and execution strategy"""

from __future__ import annotations

from typing import Any, Iterable, Mapping, Sequence

from ipuopts.options.schema.kinds import BOOL, Choice, Int, List, Or, Text, Unreadable
from ipuopts.options.schema.maps import Map
from ipuopts.options.schema.option import Alias, Option
from ipuopts.options.schema.plan import Plan
from ipuopts.options.schema.structures import IPU, MOST_IPUS_PER_REPLICA, STAGE, Phase
from ipuopts.sdk.layout import Layout
from ipuopts.sdk.settings import PHASED, PIPELINED, Settings, Stage

_STRATEGIES = ("pipelined", "sharded", "serial_phased", "parallel_phased")

SPLITS, LAYERS = "pipeline_splits", "layers_per_ipu"
LAYER_MODULES, PINS, CHECKPOINTS = "layer_modules", "pinned_modules", "checkpoint_modules"
THE_LAYERS = "<layers>"
EXPLICIT_STAGES = ("execution_stages", "execution_phases")


class _Execution(Option):
    def is_foreign(self, problem: Unreadable, in_arguments: bool) -> bool:
        """A script's own `execution` that is not even text is no attempt at a strategy."""
        return in_arguments and not isinstance(problem.node, str)


pipeline_splits = Option(
    List(Text("a module name")),
    "The module that starts each stage after the first. prepare_model marks them, or your model code does.",
    default=(),
)
layers_per_ipu = Option(
    List(Or(Int(), "auto")),
    "Repeated blocks on each stage; auto takes an even share of the rest. It fills the leading stages of "
    "stage_ipus. A single count beside ipus_per_replica is repeated.",
    default=(),
)
leftover_layers = Option(
    Choice("spread", "last"),
    "Who takes the blocks that the auto stages cannot share evenly: each of the last ones takes one, or, as in "
    "optimum-graphcore, the very last takes them all.",
    default="spread",
)
ipus_per_replica = Option(
    Int(min=1, max=MOST_IPUS_PER_REPLICA, rule="count-not-positive"),
    "IPUs in one replica, where no other layout key says so.",
    aliases=("ipu_per_replica",),
)
stage_ipus = Option(List(IPU), "Each stage's IPU, for a model that revisits one, such as [0, 1, 2, 3, 0].", default=())
layer_modules = Option(
    List(Text("a module name")),
    "The blocks that layers_per_ipu divides, such as [encoder.layer.*]. Without it, the model's lists of repeated "
    "blocks, in the order of their declaration.",
    default=(),
)
pinned_modules = Option(
    Map(IPU, expected="a map of module names to IPUs"),
    "Modules that start a stage on a given IPU, such as {wpe: 1, lm_head: 0}.",
)
checkpoint_modules = Option(
    List(Text("a module name")),
    "Modules whose outputs are kept for recomputation. <layers> stands for the blocks that layers_per_ipu divides, "
    "and !NAME removes earlier matches.",
    default=(),
    aliases=(Alias("recompute_checkpoint_every_layer", lambda raw: [THE_LAYERS] if BOOL.parse(raw) else []),),
)
execution = _Execution(
    Choice(*_STRATEGIES, also={name + "_execution": name for name in _STRATEGIES}),
    "The execution strategy. The phased ones need execution_phases.",
    default="pipelined",
)
auto_stage = Option(
    Choice("same_as_ipu", "auto_increment", enum="AutoStage"),
    "How blocks become stages when execution_stages does not say. A model that revisits an IPU needs auto_increment, "
    "which is the default where pinned_modules, or pipeline_splits or layers_per_ipu with stage_ipus, make it do so.",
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

MODULE_KEYS = (LAYER_MODULES, PINS, CHECKPOINTS)
PLACEMENT_KEYS = (SPLITS, LAYERS, "ipus_per_replica", "stage_ipus", *MODULE_KEYS)  # they describe the model
LAYOUT_KEYS = (*PLACEMENT_KEYS, "execution", "execution_stages", "execution_phases")


def layout_of(values: Mapping[str, Any], held: Mapping[str, Any] | None = None) -> Layout:
    """Return the layout that the config states, or else that of the explicit stages in the `held` settings."""
    stated = values.get("ipus_per_replica", 0)
    key, path = _path(values, held or {})
    if key is None or (len(path) == 1 and stated > 1 and key in ("layers_per_ipu", "pipeline_splits")):
        key, path = ("ipus_per_replica", tuple(range(stated))) if stated else (None, (0,))
    if key != "stage_ipus" and key not in EXPLICIT_STAGES:
        # Only the model knows when a pinned module runs, so these are the fewest stages that it can have.
        unvisited = sorted(pinned_ipus(values).difference(path))
        if unvisited:
            key, path = PINS, (*path, *unvisited)
    return Layout(path, max(max(path) + 1, stated), key)


def pinned_ipus(values: Mapping[str, Any]) -> set[int]:
    """Return the IPUs that `pinned_modules` names."""
    prefix = PINS + "."
    return {ipu for key, ipu in values.items() if key.startswith(prefix)}


def divided_stages(values: Mapping[str, Any], path: Sequence[int], count: int) -> list[int]:
    """Return the positions in the path of the `count` stages that `layers_per_ipu` or `pipeline_splits` make.

    They are the leading ones. But pinned modules add stages anywhere, so with those they are on IPUs 0, 1, 2 and
    so on if the path allows: of `[0, 1, 0, 1, 2, 0]`, three stages are those at 2, 3 and 4.
    """
    stages: list[int] = []
    if pinned_ipus(values):
        for position in reversed(range(len(path))):
            if path[position] == count - 1 - len(stages):
                stages.insert(0, position)
    return stages if len(stages) == count else list(range(min(count, len(path))))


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
        elif poptorch["execution_mode"] == PIPELINED and not poptorch["stages"] and _may_return(values, plan.layout):
            key = "stage_ipus" if "stage_ipus" in values else PINS
            plan.put(key, "auto_stage", auto_stage.kind.to_sdk("auto_increment"))
        return
    if "execution" in values:
        plan.put("execution", "serial_phases_execution", values["execution"] == "serial_phased")
    if "execution_phases" in values:
        plan.put("execution_phases", "phases", tuple(map(_as_settings, values["execution_phases"])))
    for option in (separate_backward_phase, tensors_liveness):
        if option.name in values:
            plan.put(option.name, option.name, option.kind.to_sdk(values[option.name]))


def _may_return(values: Mapping[str, Any], layout: Layout) -> bool:
    """Say whether the config places one chain of stages that may go back to an earlier IPU.

    A path with more stages than the config places is left alone: it may be that of two networks side by side, which
    same_as_ipu numbers well.
    """
    if pinned_ipus(values):
        return layout.is_spread
    divisions = len(values.get(SPLITS) or values.get(LAYERS, ()))
    if divisions == 1 and not values.get(SPLITS):
        divisions = values.get("ipus_per_replica", 1)
    return divisions > 0 and len(layout.path) <= divisions + 1 and list(layout.path) != sorted(layout.path)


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
