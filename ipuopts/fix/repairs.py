"""Choose a fix for each finding, and hold it to its promises."""

from __future__ import annotations

from typing import Iterator, NamedTuple

from ipuopts.config import Config
from ipuopts.diagnostics import ERROR, NOTE, Diagnostic, changes_of
from ipuopts.fix.application import keeps_values, lost_keys
from ipuopts.fix.effects import changes_between
from ipuopts.fix.steps import write_step, write_step_at
from ipuopts.fix.workspace import Checked, Workspace
from ipuopts.fixes import Fix, RenameKey, SetKey, Step, UnsetKeys
from ipuopts.rules.run import examine
from ipuopts.rules.verify import fault_of
from ipuopts.values import thaw
from ipuopts.wording import shown


class Repair(NamedTuple):
    """A fix that has been written into the files in memory, and has held."""

    finding: Diagnostic
    fix: Fix
    result: Workspace
    changes: dict[str, list[str]]
    """What it changes about the training, for each config whose training it changes."""
    kept: list[str]
    """The configs that built on the edited value without sharing the fault, and now state the old value."""

    @property
    def is_safe(self) -> bool:
        return not self.changes

    @property
    def wording(self) -> str:
        """The fix as text that needs no finding beside it."""
        return " and ".join(
            f"rename {step.old} to {step.new}" if isinstance(step, RenameKey) else str(step) for step in self.fix.steps
        )


class Fixing(NamedTuple):
    """What came of fixing all that could be fixed."""

    result: Workspace
    applied: list[Repair]
    withheld: list[Repair]
    """The unsafe repairs of the findings that remain."""


def fix_everything(workspace: Workspace, unsafe: bool) -> Fixing:
    """Repair until nothing changes, since one fault can hide another."""
    applied: list[Repair] = []
    asked = {name for names in workspace.asked.values() for name in names}
    while True:
        count, withheld = len(applied), []
        for name in [name for name in workspace.configs() if name in asked]:
            repair, unsafe_ones = _next_repair(workspace, name, unsafe)
            while repair is not None:
                applied.append(repair)
                workspace = repair.result
                repair, unsafe_ones = _next_repair(workspace, name, unsafe)
            withheld += unsafe_ones
        if len(applied) == count:
            # A fault that several entries inherit is one line of the file.
            by_place = {(one.finding.place, one.finding.message): one for one in reversed(withheld)}
            return Fixing(workspace, applied, list(by_place.values())[::-1])


def _next_repair(workspace: Workspace, name: str, unsafe: bool) -> tuple[Repair | None, list[Repair]]:
    """Return the first repair that may be applied to a config, and the unsafe ones that were passed over."""
    withheld = []
    for finding in faults_of(workspace, name):
        # The gentlest way wins, and among equals the one that the rule offers first.
        repair = min(repairs_of(workspace, name, finding), key=lambda repair: not repair.is_safe, default=None)
        if repair is not None and (unsafe or repair.is_safe):
            return repair, []
        if repair is not None:
            withheld.append(repair)
    return None, withheld


def faults_of(workspace: Workspace, name: str) -> list[Diagnostic]:
    """Return a config's errors and warnings as the file now stands: first what could not be read, then the errors."""
    checked = workspace.configs()[name]
    modes = [mode for mode in checked.settings if workspace.mode in (None, mode)] if checked.faults else []
    found: dict[tuple[str, str], Diagnostic] = {}
    for one in [one for mode in modes for one in examine(checked.config, mode).diagnostics]:
        found.setdefault((one.place, one.message), one)  # as `check` prints it: once, with the first mode's fixes
    faults = [one for one in found.values() if one.severity != NOTE]
    return sorted(faults, key=lambda one: (one.mode is not None, one.severity != ERROR))


def repairs_of(workspace: Workspace, name: str, finding: Diagnostic) -> Iterator[Repair]:
    """Yield a repair for each fix of a finding that can be written into the user's files, and then holds."""
    before = workspace.configs()
    # These have the same fault, so the fix is theirs too if it reaches them.
    sharing = {other for other, checked in before.items() if fault_of(finding) in map(fault_of, checked.faults)}
    for fix in changes_of(finding):
        result = _with_steps(workspace, name, fix.steps, finding if finding.mode is None else None)
        result, kept = _with_others_kept(result, before, sharing | {name}) if result else (None, [])
        if result is None:
            continue
        after = result.configs()
        is_better = after[name].badness < before[name].badness
        if not is_better or not all(_is_unharmed(before[one], after[one], finding) for one in after):
            continue
        changes = {one: _changes(before[one], after[one]) for one in after}
        lost = lost_keys(before[name].config, after[name].config, finding)
        changes[name] += [f"the script no longer gets {shown(key)}" for key in lost]
        if not lost or workspace.is_ours_alone(before[name].config):
            yield Repair(finding, fix, result, {one: lines for one, lines in changes.items() if lines}, kept)


def _with_steps(
    workspace: Workspace, name: str, steps: tuple[Step, ...], problem: Diagnostic | None = None
) -> Workspace | None:
    for step in steps:
        result = write_step_at(workspace, name, step, problem) if problem else write_step(workspace, name, step)
        if result is None:
            return None
        workspace = result
    return workspace


def _with_others_kept(
    workspace: Workspace, before: dict[str, Checked], may_change: set[str]
) -> tuple[Workspace | None, list[str]]:
    """Give back its old values to each config that an edit has reached although it did not have the fault."""
    kept, after = [], workspace.configs()
    for name in [name for name in before if name not in may_change]:
        if _builds_differently(before[name], after[name]):
            result = _with_steps(workspace, name, _steps_back(before[name].config, after[name].config))
            if result is None or _builds_differently(before[name], result.configs()[name]):
                return None, []
            workspace, after = result, result.configs()
            kept.append(name)
    return workspace, kept


def _steps_back(old: Config, new: Config) -> tuple[Step, ...]:
    changed = [key for key in old.given if key != "unset" and old.given[key] != new.given.get(key)]
    added = tuple(key for key in new.given if key != "unset" and key not in old.given)
    steps: list[Step] = [SetKey(key, thaw(old.given[key])) for key in changed]
    if added:
        steps.append(UnsetKeys(added))
    return tuple(steps)


def _builds_differently(old: Checked, new: Checked) -> bool:
    def options(checked: Checked) -> list[object]:
        return [(settings.poptorch, settings.popart) for settings in checked.settings.values()]

    return old.settings is not new.settings and (options(old) != options(new) or bool(_changes(old, new)))


def _changes(old: Checked, new: Checked) -> list[str]:
    return [] if old.settings is new.settings else changes_between(old.settings, new.settings)


def _is_unharmed(old: Checked, new: Checked, finding: Diagnostic) -> bool:
    """Say whether a config keeps the application's values, and gains no error that the fix is to blame for."""
    if old.settings is new.settings:
        return True
    if not keeps_values(old.config, new.config, finding):
        return False
    # A value that is read at last may show a fault that was there all along.
    is_next_in_line = finding.mode is None or (bool(old.errors) and old.config.name != finding.config)
    return is_next_in_line or new.errors <= old.errors
