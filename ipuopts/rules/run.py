"""Run the rules on one mode of one config, and turn their findings into diagnostics."""

from __future__ import annotations

from typing import Collection, Iterator, NamedTuple

from ipuopts.config import Config
from ipuopts.config.internal import (
    application_entries,
    copy_layer,
    extends_of,
    is_base_entry,
    is_mapped,
    is_stated_elsewhere,
    start_of,
    with_layer,
)
from ipuopts.config.launch import under_launch
from ipuopts.config.planning import plan_config
from ipuopts.diagnostics import DEFAULT, ERROR, HELD, NOTE, RAISED, TUNING, WARNING, Diagnostic, Mode, Origin, Severity
from ipuopts.fixes import Fix, SetKey, Step
from ipuopts.options import OPTIONS, SPELLINGS
from ipuopts.options.pipeline import LAYOUT_KEYS
from ipuopts.options.schema.plan import Plan
from ipuopts.rules.job import STATIC, Context, Job, job_of
from ipuopts.rules.rule import OPTIONS_ONLY, RULES, Finding, Rule
from ipuopts.rules.unchecked import NEEDS
from ipuopts.sdk.settings import DEFAULTS
from ipuopts.wording import listed, shown, suggestion


class Examination(NamedTuple):
    """What the rules made of one mode of one config."""

    job: Job
    diagnostics: list[Diagnostic]
    excused: list[Diagnostic]
    """What a base entry leaves unset. It is not faulted for that, since the entries that build on it may set it."""

    @property
    def config(self) -> Config:
        """The config as this mode uses it."""
        return self.job.config

    @property
    def plan(self) -> Plan:
        return self.job.plan


def examine(source: Config, mode: Mode, context: Context = STATIC) -> Examination:
    """Plan one mode of a config, run every rule on the result, and try the fixes that the rules offer."""
    examination = run_rules(source, mode, context)
    if context.holds_untyped_values() or mode not in source.modes:
        return examination  # a change of the config cannot take back what the options already hold

    def findings(config: Config, in_mode: Mode) -> list[Diagnostic]:
        return _of_rules(run_rules(config, in_mode, context).diagnostics)

    found = _of_rules(examination.diagnostics)
    if all(one.severity == NOTE for one in found):
        return examination
    from ipuopts.rules.mending import with_mending_fixes

    problems = [one for one in examination.diagnostics if one.mode is None]
    return examination._replace(diagnostics=problems + with_mending_fixes(source, mode, found, findings))


def _of_rules(diagnostics: list[Diagnostic]) -> list[Diagnostic]:
    """Leave out what the readers found, which belongs to no mode."""
    return [one for one in diagnostics if one.mode is not None]


def run_rules(source: Config, mode: Mode, context: Context = STATIC) -> Examination:
    """Do as `examine` does, but leave the fixes untried."""
    config = under_launch(_with_held_counts(source, mode, context), context.launch)
    job = job_of(source, config, plan_config(config, context.base), context)
    examination = Examination(job, list(reading_problems(config)), [])
    if source.mode not in (None, mode):
        examination.diagnostics.append(_mode_not_served(source, mode))
        return examination
    unreadable = {problem.key for problem in examination.diagnostics if problem.severity == ERROR}
    for rule in RULES.values():
        if rule.check and rule.needs == OPTIONS_ONLY and rule.mode in (None, mode) and rule.on in (None, *job.popart):
            for finding in rule.check(job):
                if not context.wants_notes and (finding.severity or rule.severity) == NOTE:
                    continue
                if (rule.firm or not is_ignored(rule.id, config)) and not _echoes(finding, unreadable, job):
                    _record(examination, rule, _diagnostic(rule, finding, job, mode), unreadable)
    return examination


def _echoes(finding: Finding, unreadable: set[str | None], job: Job) -> bool:
    """Say whether a finding would only repeat the error about a value that could not be read."""
    is_layout_unreadable = job.layout.key in finding.keys and not unreadable.isdisjoint(LAYOUT_KEYS)
    return is_layout_unreadable or not unreadable.isdisjoint(finding.keys)


def _record(examination: Examination, rule: Rule, diagnostic: Diagnostic, unreadable: Collection[str | None]) -> None:
    """Report a finding, unless it faults the absence of a key that something else may give."""
    job, config, key = examination.job, examination.config, diagnostic.key
    if key is not None and diagnostic.severity != NOTE and not rule.firm and config.origin(key) == DEFAULT:
        if is_stated_elsewhere(config, key):
            job.missing_facts.add(key)
            return
        if "extends" in unreadable:
            return
        if is_base_entry(config) and key in OPTIONS and not _is_held(key, job.context):
            examination.excused.append(diagnostic)
            return
    examination.diagnostics.append(diagnostic)


def _is_held(key: str, context: Context) -> bool:
    """Say whether the options had a value for this option before the config was applied."""
    base, setting = context.base, OPTIONS[key].sets
    return setting is not None and base.poptorch.get(setting, base.popart.get(setting)) != DEFAULTS.get(setting)


def _diagnostic(rule: Rule, finding: Finding, job: Job, mode: Mode) -> Diagnostic:
    config, severity = job.config, finding.severity or rule.severity
    origins = {key: config.origin(key) for key in finding.keys}
    placed_key = _key_to_point_at(origins)
    place = origins[placed_key] if placed_key else _place_without_key(config, origins.values(), severity)
    if place.label == "preset" and start_of(config).label == "file":  # the preset is outside the user's repository
        place, placed_key = extends_of(config) or start_of(config), None
    return Diagnostic(
        rule.id,
        severity,
        finding.message,
        key=finding.keys[0] if finding.keys else None,
        file=place.file,
        line=place.line,
        column=place.column,
        config=config.name,
        mode=mode,
        details=_details(origins, placed_key, severity, job),
        fixes=[Fix(tuple([_as_spelled(step, config) for step in fix.steps])) for fix in finding.fixes],
    )


def _key_to_point_at(origins: dict[str, Origin]) -> str | None:
    """Prefer the user's own file where it is involved, since a preset is not theirs to change."""
    in_files = [key for key, origin in origins.items() if origin.file]
    return min(in_files, key=lambda key: origins[key].label == "preset", default=None)


def _place_without_key(config: Config, origins: Collection[Origin], severity: Severity) -> Origin:
    """A value that the file lacks is faulted at the config's start. A note or an override belongs to no line."""
    is_overridden = any(origin not in (DEFAULT, TUNING) for origin in origins)
    if severity == NOTE or is_overridden:
        return start_of(config).replace(line=None, column=None)
    return start_of(config)


def _details(origins: dict[str, Origin], placed_key: str | None, severity: Severity, job: Job) -> tuple[str, ...]:
    """Say where each value came from, unless the finding's own place or message makes that evident."""
    lines = []
    for position, (key, origin) in enumerate(origins.items()):
        is_evident = key == placed_key or (origin == DEFAULT and (position > 0 or job.context.by_hand))
        if is_evident or (severity == NOTE and not origin.file):
            continue
        subject = origin.spelling or key
        if job.given.get(key) is not None:
            subject += f": {shown(job.given[key])}"
        lines.append(f"{subject} is not set" if origin == DEFAULT else f"{subject} comes from {origin}")
    return tuple(lines)


def _as_spelled(step: Step, config: Config) -> Step:
    """Name an option as the user did, since a second spelling beside it would be a conflict."""
    if not isinstance(step, SetKey) or step.key not in OPTIONS:
        return step
    spelling = config.origin(step.key).spelling
    if spelling and spelling not in SPELLINGS and is_mapped(config, step.key):
        return step._replace(spelling=spelling)
    _, alias = SPELLINGS.get(spelling or "", (None, None))
    return step._replace(spelling=alias.name) if alias and not alias.convert else step


def _with_held_counts(source: Config, mode: Mode, context: Context) -> Config:
    """Return the mode's config, with the counts that the options already hold wherever it gives none."""
    config = source.for_mode(mode)
    if not context.holds_untyped_values():
        return config
    layer, held = copy_layer(config), context.base.poptorch
    processes = context.launch.processes if context.launch.launcher else held["num_distributed_processes"]
    counts = {"replicas": held["replication_factor"], "device_iterations": held["device_iterations"]}
    if "global_batch_size" not in layer.values:
        counts["gradient_accumulation"] = held["gradient_accumulation"]
    for key, count in counts.items():
        if all(type(number) is int and 0 < number < 2**31 for number in (count, processes)) and count > 1:
            is_only_raised = layer.origins.get(key) == RAISED and key not in source.given and count >= layer.values[key]
            if key not in layer.values or is_only_raised:
                layer.put(key, count * processes if key == "replicas" else count, HELD)
    return with_layer(config, layer)


def _mode_not_served(config: Config, mode: Mode) -> Diagnostic:
    message = f"mode: {config.mode} restricts this config, so it does not serve {mode}"
    fix = "remove mode, or override it with unset: [mode]"
    problem = Diagnostic.at(config.origin("mode"), "mode-not-served", ERROR, message, "mode", fix)
    return problem.replace(config=config.name, mode=mode)


_MOST_UNKNOWN_RULES = 20
_MOST_KEYS_LISTED = 200


def is_ignored(rule: str, config: Config) -> bool:
    return rule in config.ignore or "all" in config.ignore


def reading_problems(config: Config) -> Iterator[Diagnostic]:
    """Yield what the readers found, less what `ignore` may silence, and what is wrong with `ignore` itself."""
    for problem in config.diagnostics:
        is_unreadable = problem.severity == ERROR and problem.rule != "unknown-key-typo"
        if is_unreadable or not is_ignored(problem.rule, config):
            yield problem.replace(config=config.name)
    for name in [name for name in config.ignore if name != "all" and name not in RULES][:_MOST_UNKNOWN_RULES]:
        known = [*RULES, *NEEDS]
        if name not in known:
            message = f"ignore names {shown(name)}, which is no rule{suggestion(name, known)}"
            problem = Diagnostic.at(config.origin("ignore"), "unknown-rule", WARNING, message, "ignore")
            yield problem.replace(config=config.name)


def unknown_keys(*configs: Config) -> list[Diagnostic]:
    """Return one note that lists the application's own keys, if there are any."""
    reported = [config for config in configs if not is_ignored("unknown-keys", config)]
    keys = list(dict.fromkeys(key for config in reported for key in application_entries(config)))
    if not keys:
        return []
    names = [shown(key) for key in keys[:_MOST_KEYS_LISTED]]
    if len(keys) > _MOST_KEYS_LISTED:
        names.append(f"{len(keys) - _MOST_KEYS_LISTED} more")
    place = start_of(configs[0]).replace(line=None, column=None)
    note = Diagnostic.at(place, "unknown-keys", NOTE, f"passed through to the application: {listed(names)}")
    return [note.replace(config=configs[0].name if len(configs) == 1 else None)]
