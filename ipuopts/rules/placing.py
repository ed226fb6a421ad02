"""Turn a rule's finding into a diagnostic: where it stands, where its values came from, and its fixes as the user
would write them."""

from __future__ import annotations

from typing import Mapping

from ipuopts.config.internal import layer_of, provenance_of, start_of
from ipuopts.config.planning import plan_config
from ipuopts.diagnostics import DEFAULT, HELD, NOTE, TUNING, WARNING, Diagnostic, Origin, Severity
from ipuopts.fixes import Fix, SetKey, Step, advice
from ipuopts.options import OPTIONS, SPELLINGS
from ipuopts.options.pipeline import PLACEMENT_KEYS
from ipuopts.rules.assembling import blank_config
from ipuopts.rules.job import Job
from ipuopts.rules.optimum import in_optimums_terms, is_fixed_by_optimum, is_optimums
from ipuopts.rules.rule import Finding, Rule
from ipuopts.rules.verify import applied
from ipuopts.sdk.settings import Settings
from ipuopts.wording import shown

# Once the model is traced, a fix that changes one of these would only misdescribe it.
_DECIDED_BY_THE_MODEL = (*PLACEMENT_KEYS, "overlap_io", "precision")


def diagnostic_of(rule: Rule, finding: Finding, job: Job) -> Diagnostic:
    severity = finding.severity or rule.severity
    if severity == WARNING and finding.keys and is_fixed_by_optimum(finding.keys[0], job):
        severity = NOTE  # the user can do nothing about it
    origins = {key: job.origin(key) for key in finding.keys}
    if finding.site is not None:
        place, details = finding.site.place, finding.site.details
    else:
        place, placed_key = _place(origins, severity, job)
        details = _details(origins, placed_key, place, severity, job)
    return Diagnostic(
        rule.id,
        severity,
        finding.message,
        key=finding.keys[0] if finding.keys else None,
        file=place.file,
        line=place.line,
        column=place.column,
        config=job.config.name,
        mode=job.mode,
        details=details,
        fixes=list(filter(None, (_worded(fix, origins, job) for fix in finding.fixes if not _misdescribes(fix, job)))),
    )


def _place(origins: Mapping[str, Origin], severity: Severity, job: Job) -> tuple[Origin, str | None]:
    """Return the line to change, and the key that stands there."""
    start, compiled_at = start_of(job.config), job.context.place
    # The model is what it is, unless the finding is about it first of all.
    keys = [key for position, key in enumerate(origins) if position == 0 or not job.is_observed(key)]
    # A preset is not the user's to change, so their own file goes first.
    key = min((key for key in keys if origins[key].file), key=lambda key: origins[key].label == "preset", default=None)
    if key is not None:
        if origins[key].label == "preset" and start.label == "file":
            return provenance_of(job.config).extended_at or start, None
        return origins[key], key
    if compiled_at is not None and not (start.file and origins):
        return compiled_at, None
    # A value that the file lacks is faulted at the config's start. A note or an override belongs to no line.
    is_overridden = any(origins[key] not in (DEFAULT, TUNING) for key in keys)
    return (start.replace(line=None, column=None) if severity == NOTE or is_overridden else start), None


def _details(
    origins: Mapping[str, Origin], placed_key: str | None, place: Origin, severity: Severity, job: Job
) -> tuple[str, ...]:
    """Say where each value came from, unless the finding's own place or message makes that evident."""
    lines = []
    for position, (key, origin) in enumerate(origins.items()):
        subject = origin.spelling or key
        if job.given.get(key) is not None:
            subject += f": {shown(job.given[key])}"
        if job.is_observed(key):
            is_elsewhere = origin.file and (origin.file, origin.line) != (place.file, place.line)
            lines.append(f"{subject} comes from {origin.label}" + (f", at {origin}" if is_elsewhere else ""))
        elif (
            key == placed_key
            or (severity == NOTE and not origin.file)
            or (job.context.by_hand and origin in (DEFAULT, HELD))
        ):
            continue
        elif origin != DEFAULT:
            lines.append(f"{subject} comes from {origin}")
        elif position == 0:
            lines.append(f"{subject} is not set")
    return tuple(lines)


def _misdescribes(fix: Fix, job: Job) -> bool:
    return job.traced is not None and any(getattr(step, "key", "") in _DECIDED_BY_THE_MODEL for step in fix.steps)


def _worded(fix: Fix, origins: Mapping[str, Origin], job: Job) -> Fix:
    """Return a fix for the config, or for the script where that is what sets the key."""
    if is_optimums(job):
        theirs = in_optimums_terms(fix, job)
        return advice(str(theirs)) if theirs and job.context.by_hand else theirs
    if job.context.by_hand and job.context.place is not None:
        is_set_by_script = any(origin.label == "script" for origin in origins.values())
        if is_set_by_script or job.source == blank_config(job.mode):
            return advice(_as_calls(fix, job) or str(fix))
    return Fix(tuple(_as_spelled(step, job) for step in fix.steps))


def _as_calls(fix: Fix, job: Job) -> str:
    keys = [step.key for step in fix.steps if isinstance(step, SetKey)]
    if len(keys) < len(fix.steps):
        return ""
    held = job.plan.settings
    plan = plan_config(applied(blank_config(job.mode), fix), Settings(held.poptorch, held.popart), only=keys)
    from ipuopts.sdk.setters import calls_for

    calls = calls_for(plan.settings, set(plan.poptorch_written), plan.popart_written)
    return " and ".join(f"options.{call}" for call in calls)


def _as_spelled(step: Step, job: Job) -> Step:
    """Name an option as the user did, since a second spelling beside it would be a conflict."""
    if not isinstance(step, SetKey) or step.key not in OPTIONS:
        return step
    spelling = job.config.origin(step.key).spelling
    if spelling and spelling not in SPELLINGS and step.key in layer_of(job.config).mapped:
        return step._replace(spelling=spelling)
    _, alias = SPELLINGS.get(spelling or "", (None, None))
    return step._replace(spelling=alias.name) if alias and not alias.convert else step
