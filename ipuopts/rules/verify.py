"""The verifier of fixes. Each is tried on the config before a user sees it, and again once `--fix` has written it.

A rule knows one fault, so its fix can bring another. `replicas: 1` mends a count of 3, and breaks input groups of 3.
Such a fix is completed with the fixes of what it brings, or else dropped.
"""

from __future__ import annotations

from typing import Callable, Iterable, Iterator, Optional, Sequence, Tuple

from ipuopts.config import Config
from ipuopts.config.internal import copy_layer, start_of, with_layer
from ipuopts.diagnostics import DEFAULT, ERROR, INFERENCE, NOTE, TUNING, Diagnostic, Mode, Origin, changes_of, fixes_of
from ipuopts.fixes import Fix, RemoveKey, RenameKey, SetKey, Step, UnsetKeys, advice
from ipuopts.options import OPTIONS, option_of, tuning
from ipuopts.rules.job import drop_fix
from ipuopts.sources.layer import SECTION, Layer
from ipuopts.sources.native import read_native

# Runs the rules on one mode of a config, and returns their findings with the fixes as the rules gave them.
RunRules = Callable[[Config, Mode], Sequence[Diagnostic]]
# What stays the same about a finding while the values in its message change: its rule and key.
Fault = Tuple[str, Optional[str]]

_MOST_COMPLETIONS = 3
_MOST_FINDINGS_TRIED = 30  # each trial finds all the others again, so the work grows with the square
_OVERRIDE = Origin("override")


def fault_of(diagnostic: Diagnostic) -> Fault:
    """Return what identifies a finding before and after an edit."""
    return diagnostic.rule, diagnostic.key


def obstacles(finding: Diagnostic, before: Sequence[Diagnostic], after: Sequence[Diagnostic]) -> Iterator[Diagnostic]:
    """Yield what shows that a change does not mend a finding: the finding itself, and each error that is new."""
    errors = {(one.mode, fault_of(one)) for one in before if one.severity == ERROR}
    for one in after:
        # One rule can fault one key twice, for two reasons. The other finding is not this fix's to mend.
        is_another = one.message != finding.message and any(one.message == old.message for old in before)
        # What reads the same in both modes is reported once, so its fix has to serve both.
        is_reported_with_it = one.mode == finding.mode or one.message == finding.message
        remains = is_reported_with_it and fault_of(one) == fault_of(finding) and not is_another
        # A value that is read at last may show a fault that was there all along.
        is_new = one.severity == ERROR and (one.mode, fault_of(one)) not in errors and finding.mode is not None
        if is_new or (remains and one.severity != NOTE):
            yield one


def with_verified_fixes(source: Config, mode: Mode, found: list[Diagnostic], run: RunRules) -> list[Diagnostic]:
    """Return one mode's findings, each error and warning of a rule with those fixes that hold when tried."""
    to_try = [one for one in found if one.mode is not None and one.severity != NOTE and changes_of(one)]
    if not to_try or len(found) > _MOST_FINDINGS_TRIED:
        return found
    before = [one for each in source.modes for one in (found if each == mode else run(source, each))]
    trial = _Trial(source, before, run)
    return [one.replace(fixes=trial.fixes_for(one, mode)) if one in to_try else one for one in found]


def applied(config: Config, fix: Fix) -> Config:
    """Return the config as it would be if the user wrote the fix into it."""
    layer = copy_layer(config)
    for step in fix.steps:
        if isinstance(step, SetKey):
            _set(layer, step.key, step.value, start_of(config))
        elif isinstance(step, RemoveKey):
            layer.unset([step.key])
        elif isinstance(step, UnsetKeys):
            layer.add(read_native({"unset": step.keys}, _OVERRIDE))
        elif isinstance(step, RenameKey):
            for key in [key for key in layer.values if key.endswith(step.old)]:
                layer.put(key[: -len(step.old)] + step.new, layer.values[key], layer.origins[key])
                layer.remove([key])
    return with_layer(config, layer)


def _set(layer: Layer, key: str, value: object, start: Origin) -> None:
    """A key replaces its rivals only where they are inherited. Those written beside it stay, and may still win."""
    prefix = SECTION if key.startswith(SECTION) else ""
    if key.partition(".")[0] in OPTIONS:
        rivals = [prefix + name for name in option_of(key).replaces if prefix + name in layer.values]
        layer.remove([rival for rival in rivals if layer.origins[rival].file != start.file])
    layer.put_all(read_native({key: value}, start))


class _Trial:
    """Tries fixes on one config, in every mode that it serves."""

    def __init__(self, source: Config, before: Sequence[Diagnostic], run: RunRules) -> None:
        self._source, self._before, self._run = source, before, run

    def fixes_for(self, finding: Diagnostic, mode: Mode) -> list[Fix]:
        """Return the fixes that mend as they are, then those that had to be completed, then the advice."""
        changes = [_aimed(fix, self._source, mode) for fix in changes_of(finding)]
        mending = self._mending(changes, finding, mode)
        if changes and not mending:
            mending = self._mending(self._last_resorts(finding, changes, mode), finding, mode)[:1]
        advices = [fix for fix in fixes_of(finding) if fix.is_advice]
        if changes and not mending and not advices:
            advices = [advice("mend the other findings first, since each change here would bring a new error")]
        return mending + advices

    def _mending(self, fixes: Iterable[Fix], finding: Diagnostic, mode: Mode) -> list[Fix]:
        results = [(fix, self._completed(fix, finding, mode, _MOST_COMPLETIONS)) for fix in fixes]
        results.sort(key=lambda pair: pair[0] != pair[1])
        return list({str(completed): completed for _, completed in results if completed}.values())

    def _last_resorts(self, finding: Diagnostic, changes: list[Fix], mode: Mode) -> Iterator[Fix]:
        """Yield the fixes for inference alone, and then taking away the key that is at fault."""
        if mode == INFERENCE and not self._source.mode:
            for fix in changes:
                yield Fix(tuple(_for_inference(step) if isinstance(step, SetKey) else step for step in fix.steps))
        config = self._source.for_mode(mode)
        if finding.key and config.origin(finding.key) != DEFAULT:
            yield _aimed(drop_fix(config, finding.key), self._source, mode)

    def _completed(self, fix: Fix, finding: Diagnostic, mode: Mode, completions: int) -> Fix | None:
        """Return the fix with whatever else it needs to clear the finding and bring no error, or None."""
        fixed = applied(self._source, fix)
        if len(fixed.diagnostics) > len(self._source.diagnostics):  # one of its values cannot be read
            return None
        after = [one for each in fixed.modes for one in self._run(fixed, each)]
        obstacle = next(obstacles(finding, self._before, after), None)
        if obstacle is None:
            return fix
        if completions == 0:
            return None
        for more in changes_of(obstacle):
            longer = _combined(fix, _aimed(more, fixed, obstacle.mode or mode))
            if longer != fix:
                completed = self._completed(longer, finding, mode, completions - 1)
                if completed:
                    return completed
        return None


def _combined(first: Fix, second: Fix) -> Fix:
    """Return the steps of both. Where both change one key, the second decides."""
    changed = {step.key for step in second.steps if isinstance(step, (SetKey, RemoveKey))}
    kept = [step for step in first.steps if not (isinstance(step, (SetKey, RemoveKey)) and step.key in changed)]
    return Fix((*(step for step in kept if step not in second.steps), *second.steps))


def _aimed(fix: Fix, source: Config, mode: Mode) -> Fix:
    """Point a fix at the `inference` section wherever that is what gives inference the key's value."""
    if mode != INFERENCE:
        return fix

    def is_in_section(key: str) -> bool:
        return source.origin(SECTION + key) not in (DEFAULT, TUNING)

    def is_dropped(key: str) -> bool:
        """Say whether inference would not see the key at the top level."""
        return not source.mode and key.partition(".")[0] in OPTIONS and tuning.is_for_training(key, source.given)

    steps: list[Step] = []
    for step in fix.steps:
        if isinstance(step, SetKey) and (is_in_section(step.key) or is_dropped(step.key)):
            steps.append(_for_inference(step))
        elif isinstance(step, RemoveKey) and is_in_section(step.key):
            steps.append(RemoveKey(SECTION + step.key))
        elif isinstance(step, UnsetKeys):
            steps.append(UnsetKeys(tuple(SECTION + key if is_in_section(key) else key for key in step.keys)))
        else:
            steps.append(step)
    return Fix(tuple(steps))


def _for_inference(step: SetKey) -> SetKey:
    if step.key.startswith(SECTION):
        return step
    return SetKey(SECTION + step.key, step.value, step.spelling and SECTION + step.spelling)
