"""Run the rules on one compile: those on options, with what the trace showed, and those that need the trace."""

from __future__ import annotations

import os
from typing import Iterator, Mapping, NamedTuple

from ipuopts.config import Config
from ipuopts.config.internal import copy_layer, with_layer
from ipuopts.config.loading import Loader, from_settings
from ipuopts.config.planning import plan_config
from ipuopts.diagnostics import HELD, ConfigError, Diagnostic, Mode, Origin, fixes_of
from ipuopts.fixes import Fix, SetKey
from ipuopts.options import OPTIONS
from ipuopts.options.pipeline import PLACEMENT_KEYS
from ipuopts.options.schema.option import FACT
from ipuopts.rules.environment import VARIABLES
from ipuopts.rules.job import Context
from ipuopts.rules.rule import INPUTS, RULES, TRACE, Rule
from ipuopts.rules.run import Examination, examine
from ipuopts.sdk.graph import Site, Trace
from ipuopts.sdk.setters import calls_for
from ipuopts.sdk.settings import Settings
from ipuopts.sources.native import read_native
from ipuopts.trace.facts import Fact

_THE_MODEL = Origin("the model")
_THE_OPTIMIZER = Origin("the optimizer")
# A fix that changes one of these would only misdescribe the model.
_OBSERVED = (*PLACEMENT_KEYS, "overlap_io", "precision")


class CompileJob(NamedTuple):
    """What is known of a compile before its model runs."""

    settings: Settings
    mode: Mode
    place: Origin  # the user's line that compiles
    origins: Mapping[str, Origin]  # where each setting was made, by its name in `settings`
    config: Config | None = None  # the one that the options were built from
    is_static: bool = False  # whether the compile may happen on any machine, and under any launcher


def judge(job: CompileJob, trace: Trace | None, facts: Mapping[str, Fact], is_whole: bool = True) -> list[Diagnostic]:
    """Return all findings on the options and the trace, each at the line that made the setting or the op.

    Of a trace that is not whole, only the inputs and the weights are judged.
    """
    examination = _examine_job(job, facts)
    found = examination.diagnostics
    of_config: list[Diagnostic] = []
    if job.config is not None:
        # What the config's own check says of these options, or rightly keeps quiet about, is not said again.
        of_config = examine(job.config, job.mode, _context(job)._replace(base=Settings(), by_hand=False)).diagnostics
        said = {(one.rule, one.message) for one in (*_examine_job(job, {}).diagnostics, *of_config)}
        found = [one for one in found if (one.rule, one.message) not in said]
    found = [_placed(one, job, facts) for one in found]
    if trace is not None:
        checks = [
            one
            for one in RULES.values()
            if one.id == "parallel-phase-parity" or one.needs == INPUTS or (is_whole and one.needs == TRACE)
        ]
        found += _of_trace(trace, checks, examination, job)
    return of_config + found


def _context(job: CompileJob) -> Context:
    if job.is_static:
        return Context(job.settings, by_hand=True, assumes_poprun=True)
    environment = {name: os.environ[name] for name in VARIABLES if name in os.environ}
    return Context(job.settings, environment, by_hand=True)


def _examine_job(job: CompileJob, facts: Mapping[str, Fact]) -> Examination:
    config = Loader.with_overrides({}).load({"tuning": "none", "mode": job.mode})
    layer = copy_layer(config)
    if job.config is not None:
        stated = job.config.for_mode(job.mode)
        for key, value in stated.given.items():
            is_superseded = "optimizer" in facts and _is_optimizers(key)
            if key in OPTIONS and OPTIONS[key].role == FACT and not is_superseded:
                layer.put(key, value, stated.origin(key))
    observed = read_native({key: fact.value for key, fact in facts.items()}, _THE_MODEL)
    for key, value in observed.values.items():
        layer.put(key, value, _THE_OPTIMIZER if _is_optimizers(key) else _THE_MODEL)
    return examine(with_layer(config, layer), job.mode, _context(job))


def _is_optimizers(key: str) -> bool:
    return key in OPTIONS and OPTIONS[key].topic == OPTIONS["optimizer"].topic


def _of_trace(trace: Trace, checks: list[Rule], examination: Examination, job: CompileJob) -> Iterator[Diagnostic]:
    for rule in checks:
        for finding in rule.check(examination.job._replace(traced=trace)) if rule.mode in (None, job.mode) else ():
            key = next(iter(finding.keys), None)
            site = finding.site or Site(_place_of_key(key, job) or job.place)
            found = site.finding(rule.id, finding.severity or rule.severity, finding.message, "", key).replace(
                fixes=finding.fixes
            )
            yield found.replace(fixes=_fixes_at(site.place, found, job))


def _placed(found: Diagnostic, job: CompileJob, facts: Mapping[str, Fact]) -> Diagnostic:
    """Point at the line that made the setting, and say which lines made the other facts."""
    fact = facts.get(found.key or "")
    place = _place_of_key(found.key, job)
    is_as_stated = job.config is not None and fact is not None and job.config.given.get(found.key or "") == fact.value
    if fact is not None and not (place and is_as_stated):
        place = fact.place
    place = place or job.place
    details = []
    for detail in found.details:
        source = facts.get(detail.partition(":")[0])
        if source is not None and source.place is not None and source.place != place:
            details.append(f"{detail}, at {source.place}")
        elif not detail.endswith((str(HELD), "is not set")):
            details.append(detail)
    fixes = _fixes_at(place, found, job)
    return found.replace(file=place.file, line=place.line, column=place.column, details=tuple(details), fixes=fixes)


def _place_of_key(key: str | None, job: CompileJob) -> Origin | None:
    if key is None:
        return None
    for name in _settings_of(key, job) if job.origins else ():
        if name in job.origins:
            return job.origins[name]
    stated = None if job.config is None else job.config.for_mode(job.mode).origin(key)
    return stated if stated and stated.file else None


def _settings_of(key: str, job: CompileJob) -> list[str]:
    """Return the names of the settings that a config key stands for."""
    names = [key.split(".")[1] if key.startswith("popart.") else key, key[len("popart.") :]]
    if key in OPTIONS and OPTIONS[key].sets:
        names.append(str(OPTIONS[key].sets))
    try:
        plan = plan_config(from_settings(job.settings, job.mode, {}).for_mode(job.mode), Settings())
    except ConfigError:
        return names
    writers = {**plan.poptorch_written, **plan.popart_written}
    names += [name for name, writer in writers.items() if writer.partition(".")[0] == key.partition(".")[0] != "popart"]
    return names + ["execution_mode" if name in ("stages", "phases", "auto_stage") else name for name in names]


def _fixes_at(place: Origin, found: Diagnostic, job: CompileJob) -> list[Fix | str]:
    """Keep a fix as data only where it points into a config. For a script it becomes advice, in Python if it can."""
    fixes = [fix for fix in fixes_of(found) if not any(getattr(step, "key", "") in _OBSERVED for step in fix.steps)]
    if job.config is not None:
        return [fix if place.label != "script" else str(fix) for fix in fixes]
    return [_as_calls(fix, job) or str(fix) for fix in fixes]


def _as_calls(fix: Fix, job: CompileJob) -> str:
    values = {step.key: step.value for step in fix.steps if isinstance(step, SetKey)}
    if len(values) < len(fix.steps):
        return ""
    config = Loader.with_overrides(values).load({"tuning": "none", "mode": job.mode}).for_mode(job.mode)
    plan = plan_config(config, job.settings, only=values)
    calls = calls_for(plan.settings, set(plan.poptorch_written), plan.popart_written)
    return " and ".join(f"options.{call}" for call in calls)
