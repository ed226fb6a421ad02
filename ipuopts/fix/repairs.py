"""Choose a fix for each finding, and hold it to its promises."""

from __future__ import annotations

import difflib
from typing import Iterable, Iterator, Mapping, NamedTuple

from ipuopts.config import Config
from ipuopts.diagnostics import ERROR, NOTE, Diagnostic, changes_of, errors_in
from ipuopts.fix.file_text import TextEdit, edits_between
from ipuopts.fix.safety import changes_between, keeps_applications_values, lost_keys
from ipuopts.fix.steps import Interference, Task, write_all
from ipuopts.fix.workspace import Checked, Entry, Workspace
from ipuopts.fixes import Fix, RenameKey, SetKey, Step, UnsetKeys
from ipuopts.rules.run import examine, identity
from ipuopts.rules.verify import fault_of, obstacles
from ipuopts.values import thaw

# An offer is tried alone, so the work is findings times bytes. This much takes a few seconds.
_MOST_BYTES_REREAD = 2**18
_LEAST_LIKENESS_OF_A_TYPO = 0.8
_HOW_TO_READ = ("extends", "key_map", "dialect", "application_keys", "ignore", "mode")  # overrides that give no value


class Attempt(NamedTuple):
    finding: Diagnostic
    fix: Fix
    may_be_unsafe: bool

    @property
    def problem(self) -> Diagnostic | None:
        """The finding, if it is a reader's. That is mended where it stands, whichever config has inherited it."""
        return None if self.finding.mode else self.finding


class Repair(NamedTuple):
    """A fix that has been written into the files in memory, and has held."""

    finding: Diagnostic
    fix: Fix
    changes: dict[str, list[str]]
    """What makes it unsafe, for each config in which something does."""
    kept: list[str]
    """The configs that built on the edited value without sharing the fault, and now state the old value."""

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


class Offer(NamedTuple):
    """One fix as edits of the files as they stand, for a tool that applies one at a time, such as an editor."""

    fix: str
    changes: list[str]
    """What makes it unsafe."""
    edits: dict[str, list[TextEdit]]
    """By the file's path."""


def fix_everything(workspace: Workspace, unsafe: bool) -> Fixing:
    """Repair until nothing changes, since one fault can hide another."""
    applied: list[Repair] = []
    while True:
        fixing = _one_pass(workspace, unsafe)
        if not fixing.applied:
            return fixing._replace(applied=applied)
        workspace, applied = fixing.result, applied + fixing.applied


def offers_for(workspace: Workspace, findings: Iterable[Diagnostic]) -> dict[Diagnostic, list[Offer]]:
    """Return the offers for as many of the findings as the budget allows, from the first on."""
    budget = _MOST_BYTES_REREAD
    offers: dict[Diagnostic, list[Offer]] = {}
    for finding in findings:
        budget -= len(workspace.content_of(finding.file) or b"")
        if budget >= 0 and finding.config in workspace.configs:
            tries = (_tried(workspace, {finding.config: Attempt(finding, fix, True)}) for fix in changes_of(finding))
            offers[finding] = [_offer(workspace, one.result, repair) for one in tries for repair in one.applied]
    return offers


def _offer(before: Workspace, after: Workspace, repair: Repair) -> Offer:
    changed = {path: data for path, data in after.contents.items() if data != before.contents[path]}
    edits = {path: list(edits_between(before.contents[path], data)) for path, data in changed.items()}
    changes = dict.fromkeys(change for of_config in repair.changes.values() for change in of_config)
    return Offer(repair.wording, list(changes), edits)


def _one_pass(workspace: Workspace, unsafe: bool) -> Fixing:
    """Make each config's attempts in turn. All configs make theirs together, so the time is linear in their number."""
    asked = {name for names in workspace.asked.values() for name in names}
    queues = {
        name: _attempts(checked, workspace, unsafe) for name, checked in workspace.configs.items() if name in asked
    }
    applied: list[Repair] = []
    withheld: list[Repair] = []
    spent: set[object] = set()
    while waiting := _next_attempts(queues, spent):
        batch = _unrelated(workspace, {name: _edited_for(workspace, name, one) for name, one in waiting.items()})
        while True:
            try:
                fixing = _tried(workspace, {name: waiting[name] for name in batch})
                break
            except Interference:
                batch = batch[: len(batch) // 2]
        for name in batch:
            del queues[name][0]
        spent.update(_as_edit(waiting[name]) for name in batch if waiting[name].problem)
        for name, checked in fixing.result.configs.items():
            if name in queues and checked.jobs is not workspace.configs[name].jobs:
                queues[name] = _attempts(checked, workspace, unsafe)
        workspace = fixing.result
        applied += fixing.applied
        withheld += fixing.withheld
    firsts: dict[tuple[object, ...], Repair] = {}
    for repair in withheld:
        firsts.setdefault(identity(repair.finding), repair)
    return Fixing(workspace, applied, list(firsts.values()))


def _next_attempts(queues: Mapping[str, list[Attempt]], spent: set[object]) -> dict[str, Attempt]:
    """Many configs can inherit one unreadable key. Its fix is the same edit for them all, so it is tried once."""
    for queue in queues.values():
        while queue and queue[0].problem and _as_edit(queue[0]) in spent:
            del queue[0]
    return {name: queue[0] for name, queue in queues.items() if queue}


def _as_edit(attempt: Attempt) -> object:
    return identity(attempt.finding), str(attempt.fix), attempt.may_be_unsafe


def _attempts(checked: Checked, workspace: Workspace, unsafe: bool) -> list[Attempt]:
    """First comes what could not be read, then the errors. Of a finding's fixes the first safe one wins, if any."""
    modes = [mode for mode in checked.jobs if workspace.mode in (None, mode)] if checked.faults else []
    found: dict[tuple[object, ...], Diagnostic] = {}
    for one in [one for mode in modes for one in examine(checked.config, mode).diagnostics if one.severity != NOTE]:
        found.setdefault(identity(one), one)
    attempts = []
    for finding in sorted(found.values(), key=lambda one: (one.mode is not None, one.severity != ERROR)):
        fixes = changes_of(finding)
        if len(fixes) > 1 or not unsafe:
            attempts += [Attempt(finding, fix, False) for fix in fixes]
        if unsafe:
            attempts += [Attempt(finding, fix, True) for fix in fixes]
    return attempts


def _unrelated(workspace: Workspace, edited: Mapping[str, set[Entry]]) -> list[str]:
    """Return those of the configs that can be edited together: none builds on another of them, and bases go first."""
    lineages = {name: workspace.lineage(name) for name in edited}
    taken: set[Entry] = set()
    unrelated = []
    for name in sorted(edited, key=lambda name: len(lineages[name])):
        if lineages[name].isdisjoint(taken):
            unrelated.append(name)
        taken |= edited[name]
    return unrelated


def _edited_for(workspace: Workspace, name: str, attempt: Attempt) -> set[Entry]:
    """A fix goes into the config's own entry, but what is unreadable is mended where it stands."""
    # They are looked up anew, since other edits may have moved the attempt's own finding.
    found = workspace.configs[name].config.diagnostics if attempt.problem else ()
    problems = [one for one in found if one.message == attempt.finding.message]
    return {workspace.entry_of(name), *map(workspace.entry_at, problems)}


def _tried(before: Workspace, attempts: Mapping[str, Attempt]) -> Fixing:
    """Make one attempt for each of these configs, and keep those that hold."""
    tasks = {name: Task(one.fix.steps, one.problem) for name, one in attempts.items()}
    after, failed = write_all(before, tasks)
    attempts = {name: attempt for name, attempt in attempts.items() if name not in failed}
    heirs = _heirs_reached(before, after, attempts)
    bystanders = [
        heir for name in attempts for heir in heirs[name] if not _shares(before.configs[heir], attempts[name])
    ]
    after, kept, harmed = _with_values_kept(before, after, bystanders)
    repairs = {
        name: _repair(before, after, name, attempt, heirs[name], kept)
        for name, attempt in attempts.items()
        if harmed.isdisjoint(heirs[name]) and _holds(before, after, name, attempt, heirs[name])
    }
    accepted = {
        name: attempts[name] for name, one in repairs.items() if attempts[name].may_be_unsafe or not one.changes
    }
    withheld = [repair for name, repair in repairs.items() if name not in accepted]
    if len(accepted) == len(attempts):
        return Fixing(after, list(repairs.values()), [])
    again = _tried(before, accepted)
    return again._replace(withheld=withheld + again.withheld)


def _shares(heir: Checked, attempt: Attempt) -> bool:
    """Say whether a config has the same fault, so that the fix is its own too."""
    return fault_of(attempt.finding) in map(fault_of, heir.faults)


def _heirs_reached(before: Workspace, after: Workspace, attempts: Mapping[str, Attempt]) -> dict[str, list[str]]:
    """Return the other configs that each one's edit has changed."""
    editors = {entry: name for name, attempt in attempts.items() for entry in _edited_for(before, name, attempt)}
    moved = {after.entry_of(name): name for name in attempts}
    heirs: dict[str, list[str]] = {name: [] for name in attempts}
    for heir, checked in after.configs.items():
        if heir not in heirs and checked.jobs is not before.configs[heir].jobs:
            causes = {editors[entry] for entry in before.lineage(heir) if entry in editors}
            causes |= {moved[entry] for entry in after.lineage(heir) if entry in moved}
            if not causes and len(attempts) > 1:
                raise Interference
            for name in causes or attempts:
                heirs[name].append(heir)
    return heirs


def _with_values_kept(before: Workspace, after: Workspace, names: list[str]) -> tuple[Workspace, set[str], set[str]]:
    """Give these configs their old values back. Also return those that got them, and those that still differ.

    A config in a file that may not be edited is neither: what changes for it makes the fix unsafe.
    """

    def differing() -> list[str]:
        return [name for name in editable if _differs(before.configs[name], after.configs[name])]

    editable = [name for name in dict.fromkeys(names) if before.entry_of(name).real_path in before.contents]
    tried: set[str] = set()
    while batch := _unrelated(after, {name: {after.entry_of(name)} for name in differing() if name not in tried}):
        tasks = {name: Task(_steps_back(before.configs[name].config, after.configs[name].config)) for name in batch}
        try:
            after, _ = write_all(after, tasks)
        except Interference:
            for name, task in tasks.items():
                after, _ = write_all(after, {name: task})
        tried.update(batch)
    return after, tried, set(differing())


def _steps_back(old: Config, new: Config) -> tuple[Step, ...]:
    changed = [key for key in old.given if key != "unset" and old.given[key] != new.given.get(key)]
    added = tuple(key for key in new.given if key != "unset" and key not in old.given)
    steps: list[Step] = [SetKey(key, thaw(old.given[key])) for key in changed]
    return (*steps, UnsetKeys(added)) if added else tuple(steps)


def _differs(old: Checked, new: Checked) -> bool:
    return _options_differ(old, new) or bool(changes_between(old, new))


def _options_differ(old: Checked, new: Checked) -> bool:
    before, after = ([(job.poptorch, job.popart) for job in one.jobs.values()] for one in (old, new))
    return before != after


def _holds(before: Workspace, after: Workspace, name: str, attempt: Attempt, heirs: list[str]) -> bool:
    """Say whether the finding is mended, and neither its config nor one that builds on it is the worse for that."""
    old, new, finding = before.configs[name], after.configs[name], attempt.finding
    if any(obstacles(finding, old.faults, new.faults)) or not new.badness < old.badness:
        return False
    if lost_keys(old.config, new.config) and not (before.is_ours_alone(old.config) or _mends_a_typo(attempt.fix)):
        return False
    return all(_is_unharmed(before.configs[one], after.configs[one], finding) for one in (name, *heirs))


def _mends_a_typo(fix: Fix) -> bool:
    renames = [step for step in fix.steps if isinstance(step, RenameKey)]
    return any(difflib.SequenceMatcher(None, old, new).ratio() >= _LEAST_LIKENESS_OF_A_TYPO for old, new in renames)


def _is_unharmed(old: Checked, new: Checked, finding: Diagnostic) -> bool:
    # A config that already fails, or a value that is read at last, may show a fault that was there all along.
    may_fail = bool(errors_in(old.faults)) or finding.mode is None
    return keeps_applications_values(old.config, new.config, finding) and (may_fail or not errors_in(new.faults))


def _repair(
    before: Workspace, after: Workspace, name: str, attempt: Attempt, heirs: list[str], kept: set[str]
) -> Repair:
    changes = {one: changes_between(before.configs[one], after.configs[one]) for one in (name, *heirs)}
    changes[name] = changes[name] or list(_doubts(before, attempt.fix))
    for heir in heirs:
        old, new = before.configs[heir], after.configs[heir]
        if not changes[heir] and not _shares(old, attempt) and _options_differ(old, new):
            changes[heir] = ["the options that it inherits; name that file too, and it keeps them"]
    unsafe = {one: lines for one, lines in changes.items() if lines}
    return Repair(attempt.finding, attempt.fix, unsafe, [heir for heir in heirs if heir in kept])


def _doubts(workspace: Workspace, fix: Fix) -> Iterator[str]:
    if not all(isinstance(step, SetKey) for step in fix.steps):
        yield "what the file says, since it takes a key away"
    elif any(key.partition(".")[0] not in _HOW_TO_READ for key in workspace.overrides):
        yield "the file as it is read without --set, which may not have this fault"
    elif not workspace.sees_every_heir:
        yield "any file that extends this one, and the project has too many files to look for those"
