"""The one runner: every rule on one job, less what `ignore` names, with each finding once."""

from __future__ import annotations

import os
from typing import Collection, Iterable, Iterator, NamedTuple

from ipuopts.config import Config
from ipuopts.config.internal import application_entries, layer_of, provenance_of, start_of
from ipuopts.diagnostics import DEFAULT, ERROR, NOTE, WARNING, Diagnostic, Mode, errors_in
from ipuopts.fixes import set_key
from ipuopts.options import OPTIONS
from ipuopts.options.pipeline import LAYOUT_KEYS
from ipuopts.options.schema.plan import Plan
from ipuopts.rules.assembling import job_of
from ipuopts.rules.job import STATIC, Context, Job
from ipuopts.rules.placing import diagnostic_of
from ipuopts.rules.rule import ANY_TRACE, NEEDS, OPTIONS_ONLY, RULES, Finding, Rule
from ipuopts.rules.verify import applied, with_verified_fixes
from ipuopts.sources.dotted import find
from ipuopts.sources.guesses import KEY_RULES, options_lost
from ipuopts.wording import listed, shown, suggestion

_MOST_UNKNOWN_RULES = 20
_MOST_KEYS_LISTED = 200


class Examination(NamedTuple):
    """What the rules made of one mode of one config."""

    job: Job
    diagnostics: list[Diagnostic]

    @property
    def config(self) -> Config:
        """The config as this mode uses it."""
        return self.job.config

    @property
    def plan(self) -> Plan:
        return self.job.plan


def examine(source: Config, mode: Mode, context: Context = STATIC) -> Examination:
    """Plan one mode of a config, and check the result."""
    job = job_of(source, mode, context)
    return Examination(job, check_job(job))


def check_job(job: Job) -> list[Diagnostic]:
    """Return all that is wrong with a job, each finding with the fixes that hold when they are tried."""
    found = run_rules(job)
    if job.has_untyped_values or job.mode not in job.source.modes:
        return found  # a change of the config cannot take back what the options already hold

    def findings(config: Config, mode: Mode) -> list[Diagnostic]:
        return run_rules(job_of(config, mode, job.context if mode == job.mode else job.context.without_model()))

    return with_verified_fixes(job.source, job.mode, found, findings)


def run_rules(job: Job) -> list[Diagnostic]:
    """Do as `check_job` does, but leave the fixes untried."""
    problems = [_weighed(problem, job) for problem in reading_problems(job.config)]
    if job.mode not in job.source.modes and not job.context.by_hand:
        return [*problems, _mode_not_served(job)]
    unreadable = {key for problem in errors_in(problems) for key in options_lost(problem)}
    found = [
        diagnostic_of(rule, finding, job)
        for rule in RULES.values()
        if rule.check is not None and _applies(rule, job)
        for finding in rule.check(job)
        if _is_wanted(rule, finding, job, unreadable)
    ]
    return problems + reported(found, job.config.ignore)


def _weighed(problem: Diagnostic, job: Job) -> Diagnostic:
    """An unread `pipeline` or `num_ipus` stays a warning only where the options are the same without it."""
    meant = options_lost(problem)[:1] if problem.rule in KEY_RULES and problem.severity == WARNING else ()
    if not meant or meant[0] not in LAYOUT_KEYS:
        return problem
    written = find(job.config.extra, str(problem.key))
    if written and written.value is not True and written.value == 1:  # one IPU is no layout
        return problem
    spread = job_of(applied(job.source, set_key("ipus_per_replica", 2)), job.mode, job.context).plan.settings
    spread.poptorch["device_iterations"] = job.poptorch.get("device_iterations")  # PopTorch itself refuses too few
    is_same = (spread.poptorch, spread.popart) == (job.plan.settings.poptorch, job.plan.settings.popart)
    may_mean_replicas = meant[0] == "ipus_per_replica" and "replicas" not in job.given
    if is_same and not may_mean_replicas:
        return problem
    return problem.replace(severity=ERROR, details=("the options depend on what it means",))


def _applies(rule: Rule, job: Job) -> bool:
    if rule.mode not in (None, job.mode) or (rule.on is not None and rule.on not in job.popart):
        return False
    return rule.needs == OPTIONS_ONLY or (job.traced is not None and (job.context.is_whole or rule.needs == ANY_TRACE))


def _is_wanted(rule: Rule, finding: Finding, job: Job, unreadable: set[str]) -> bool:
    """Leave out what only repeats the error about an unreadable value, or faults a key that something else may give."""
    if not unreadable.isdisjoint(finding.keys):
        return False
    if job.layout.key in finding.keys and not unreadable.isdisjoint(LAYOUT_KEYS):
        return False
    if (finding.severity or rule.severity) == NOTE:
        return job.context.wants_notes
    key = next(iter(finding.keys), None)
    if key is None or rule.firm or job.context.by_hand or job.origin(key) != DEFAULT:
        return True
    if key in layer_of(job.config).stated_elsewhere:
        job.missing_facts.add(key)
        return False
    is_left_to_others = job.context.excuses_base_entries and provenance_of(job.config).is_base and key in OPTIONS
    return "extends" not in unreadable and (not is_left_to_others or any(map(job.is_observed, finding.keys)))


def _mode_not_served(job: Job) -> Diagnostic:
    config = job.source
    message = f"mode: {config.mode} restricts this config, so it does not serve {job.mode}"
    fix = "remove mode, or override it with unset: [mode]"
    problem = Diagnostic.at(config.origin("mode"), "mode-not-served", ERROR, message, "mode", fix)
    return problem.replace(config=config.name, mode=job.mode)


def reported(diagnostics: Iterable[Diagnostic], ignore: Collection[str]) -> list[Diagnostic]:
    """Return the findings that `ignore` leaves. It names rules, or `all`, and cannot silence a firm rule's errors."""
    if not ignore:
        return list(diagnostics)
    from ipuopts.rules import every

    def is_silenced(found: Diagnostic) -> bool:
        rule = every.RULES.get(found.rule)  # a pickled config may hold a finding of a rule that is gone
        is_named = any(name in ignore for name in ("all", found.rule, *(rule.formerly if rule else ())))
        return is_named and not (found.severity == ERROR and (rule is None or rule.firm))

    return [found for found in diagnostics if not is_silenced(found)]


def identity(found: Diagnostic) -> tuple[object, ...]:
    """Two findings are the same if they say the same of the same place, in whichever config or mode."""
    return (
        found.rule,
        found.severity,
        found.file and os.path.abspath(found.file),
        found.line,
        found.column,
        found.message,
    )


def once_each(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Return each finding once, in order. One that holds in both modes has no mode."""
    firsts: dict[tuple[object, ...], Diagnostic] = {}
    for found in diagnostics:
        first = firsts.setdefault(identity(found), found)
        if first.mode is not None and first.mode != found.mode:
            firsts[identity(found)] = first.replace(mode=None)
    return list(firsts.values())


def reading_problems(config: Config) -> Iterator[Diagnostic]:
    """Yield what the readers found, less what `ignore` may silence, and what is wrong with `ignore` itself."""
    for problem in (*reported(config.diagnostics, config.ignore), *_unknown_rules(config)):
        yield problem.replace(config=config.name)


def _unknown_rules(config: Config) -> Iterator[Diagnostic]:
    if not config.ignore:
        return
    from ipuopts.rules import every

    unknown = [name for name in config.ignore if name != "all" and name not in every.RULES and name not in NEEDS]
    for name in unknown[:_MOST_UNKNOWN_RULES]:
        if not any(name in rule.formerly for rule in every.RULES.values()):
            message = f"ignore names {shown(name)}, which is no rule{suggestion(name, [*every.RULES, *NEEDS])}"
            yield Diagnostic.at(config.origin("ignore"), "unknown-rule", WARNING, message, "ignore")


def unknown_keys(*configs: Config, only_of_files: bool = False) -> list[Diagnostic]:
    """Return one note that lists the application's own keys, if there are any."""
    note = Diagnostic("unknown-keys", NOTE, "")
    entries = [application_entries(config) for config in configs if reported([note], config.ignore)]
    keys = {key: None for one in entries for key, (_, origin) in one.items() if origin.file or not only_of_files}
    if not keys:
        return []
    names = [shown(key) for key in list(keys)[:_MOST_KEYS_LISTED]]
    if len(keys) > _MOST_KEYS_LISTED:
        names.append(f"{len(keys) - _MOST_KEYS_LISTED} more")
    message, name = f"passed through to the application: {listed(names)}", configs[0].name
    return [note.replace(message=message, file=start_of(configs[0]).file, config=name if len(configs) == 1 else None)]
