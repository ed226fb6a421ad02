"""Make the `Job` of one mode of a config, or of options that a script has built."""

from __future__ import annotations

import functools
from typing import Any, Mapping

from ipuopts.config import Config
from ipuopts.config.planning import config_for, plan_config
from ipuopts.diagnostics import HELD, Mode
from ipuopts.options.optimizer import KEYS as OPTIMIZER_KEYS
from ipuopts.options.pipeline import layout_of
from ipuopts.options.schema.plan import Plan
from ipuopts.rules.job import STATIC, Context, Fact, Job
from ipuopts.sdk.hardware import MOST_IPUS_PER_PROCESS, fewest_processes
from ipuopts.sdk.popart_keys import EXPLICIT_IR_FLAGS
from ipuopts.sdk.settings import Settings
from ipuopts.sdk.value_types import well_typed
from ipuopts.sources.layer import Layer


@functools.lru_cache(maxsize=None)
def blank_config(mode: Mode) -> Config:
    """Return the config of options that were built by hand."""
    layer = Layer()
    layer.put("mode", mode, HELD)
    layer.put("tuning", "none", HELD)
    return Config(layer)


def job_of(source: Config, mode: Mode, context: Context = STATIC) -> Job:
    """Return what the SDK will see when one mode of a config is built."""
    config = config_for(source, mode, context.base, context.launch, keeps_tuning=context.by_hand or context.is_drop_in)
    plan, given = plan_config(config, context.base), config.given
    if context.by_hand:
        given = _still_holding(given, plan, context.base)
    if context.facts:
        given = _with_facts(given, plan, context.facts)
    has_untyped_values = context.holds_untyped_values()
    settings = well_typed(plan.settings) if has_untyped_values else plan.settings
    replicas = max(1, settings.poptorch["replication_factor"])
    processes = max(1, settings.poptorch["num_distributed_processes"])
    needs_poprun = False
    is_alone = context.launch.launcher is None and "distributed_processes" not in given
    if context.assumes_poprun and is_alone and replicas * plan.layout.ipus > MOST_IPUS_PER_PROCESS:
        total_replicas = replicas * processes
        processes = fewest_processes(total_replicas, plan.layout.ipus)
        replicas, needs_poprun = total_replicas // processes, processes > 1
    return Job(
        source=source,
        config=config,
        given=given,
        plan=plan,
        context=context,
        poptorch=settings.poptorch,
        popart=_with_explicit_ir(settings.popart),
        has_untyped_values=has_untyped_values,
        layout=plan.layout,
        mode=mode,
        iterations=max(1, settings.poptorch["device_iterations"]),
        accumulation=max(1, settings.poptorch["gradient_accumulation"]),
        replicas=replicas,
        processes=processes,
        needs_poprun=needs_poprun,
        missing_facts=set(),
    )


def _still_holding(given: Mapping[str, Any], plan: Plan, held: Settings) -> Mapping[str, Any]:
    """Make the plan that of the options as they are, and return the config's values that a script has not replaced."""
    replaced = set()
    for written, planned, real in (
        (plan.poptorch_written, plan.settings.poptorch, held.poptorch),
        (plan.popart_written, plan.settings.popart, held.popart),
    ):
        for setting in [setting for setting in written if planned[setting] != real.get(setting)]:
            replaced.add(written.pop(setting))
    plan.settings = held
    return {key: value for key, value in given.items() if key not in replaced}


def _with_facts(given: Mapping[str, Any], plan: Plan, facts: Mapping[str, Fact]) -> Mapping[str, Any]:
    """Give the plan the model's layout, unless it states the same, and return the values with the facts."""
    observed = {key: fact.value for key, fact in facts.items()}
    if "stage_ipus" in observed:
        layout = layout_of(observed, plan.settings.poptorch)
        if plan.layout.key is None or (layout.path, layout.ipus) != (plan.layout.path, plan.layout.ipus):
            plan.layout = layout
    superseded = OPTIMIZER_KEYS if "optimizer" in observed else ()
    return {**{key: value for key, value in given.items() if key not in superseded}, **observed}


def _with_explicit_ir(popart: dict[str, Any]) -> dict[str, Any]:
    """Keys apply in order, and enableExplicitIR writes three others."""
    if "enableExplicitIR" not in popart:
        return popart
    effective = {}
    for key, value in popart.items():
        effective[key] = value
        if key == "enableExplicitIR":
            effective.update(dict.fromkeys(EXPLICIT_IR_FLAGS, value))
    return effective
