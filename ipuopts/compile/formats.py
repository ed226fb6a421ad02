"""Compile results as text, JSON and JUnit."""

from __future__ import annotations

from collections import Counter
from typing import Sequence

from ipuopts.compile.levers import Lever, advice, as_yaml
from ipuopts.compile.results import (
    COMPILED,
    ENDED,
    FAILURES,
    FINISHED,
    SKIPPED,
    STREAM_TOO_LARGE,
    UNDECIDED,
    UNFINISHED,
    Result,
    Task,
)
from ipuopts.diagnostics import Diagnostic, errors_in
from ipuopts.report import machine
from ipuopts.report.junit import Case, junit
from ipuopts.report.text import render, table
from ipuopts.wording import printable


def duration(seconds: float) -> str:
    """Return a time such as `4.2 s` or `3 min 10 s`."""
    return f"{seconds:.1f} s" if seconds < 60 else f"{int(seconds // 60)} min {int(seconds % 60)} s"


def headline(task: Task) -> str:
    """Return a task's outcome in one line."""
    result, subject = _result(task), task.label + with_changes(task)
    if result.outcome == COMPILED:
        return f"{subject}: compiled for ipu{_ipu_version(task)} in {duration(result.seconds)}"
    if result.outcome == ENDED:
        return f"{subject}: the script {printable(result.message)}"
    return f"{subject}: {result.outcome}: {printable(result.message)}"


def with_changes(task: Task) -> str:
    """Return what a search has changed, to follow the label."""
    changes = [f"{key}: {as_yaml(value)}" for key, value in (task.changes or {}).items()]
    return printable(f" with {', '.join(changes)}") if changes else ""


def parts_of(tasks: Sequence[Task]) -> list[Task]:
    return [part for task in tasks for part in task.parts()]


def _endings(tasks: Sequence[Task]) -> list[str]:
    """Say where a script was left, if it might have gone on to another model."""
    results = [task.result for task in tasks if task.compiled and task.result and task.result.outcome == ENDED]
    return [
        line
        for result in results
        if result.message != FINISHED
        for line in (f"The script {result.message}. Any model that it makes later was not compiled.", *result.notes)
    ]


def as_text(tasks: Sequence[Task], colour: bool = False) -> str:
    """Return each task's outcome and details, then the summary. Details that repeat are given once."""
    paragraphs = []
    first_with: dict[str, Task] = {}
    for task in parts_of(tasks):
        details = _details(task, colour)
        first = first_with.setdefault(details, task)
        if first is not task and details.count("\n") > 1:
            details = f"as for {first.label}\n"
        if task.log and _result(task).outcome != COMPILED:
            details += f"log: {printable(task.log)}\n"
        paragraphs.append(_paragraph(task, details))
    return "".join(paragraphs) + summary(tasks)


def described(task: Task, colour: bool = False) -> str:
    """Return one task's outcome and details."""
    return _paragraph(task, _details(task, colour))


def _paragraph(task: Task, details: str) -> str:
    lines = [headline(task), *(f"   {line}".rstrip() for line in details.splitlines())]
    return "".join(line + "\n" for line in lines)


def summary(tasks: Sequence[Task]) -> str:
    """Count the outcomes, and say that nothing was run."""
    counts = Counter(_result(task).outcome for task in parts_of(tasks))
    tally = ", ".join(f"{count} {outcome}" for outcome, count in counts.items()) or "No config to compile"
    caveat = "Offline target only: nothing was run." if counts[COMPILED] else "Nothing was compiled."
    return "".join(printable(line) + "\n" for line in (*_endings(tasks), f"{tally}. {caveat}"))


def as_json(tasks: Sequence[Task], **more: object) -> str:
    """Return the results, with the tasks that were skipped or left unfinished apart."""
    data: dict[str, list[dict[str, object]]] = {"results": [], SKIPPED: [], UNFINISHED: []}
    for task in parts_of(tasks):
        result = _result(task)
        if result.outcome in (SKIPPED, UNFINISHED):
            data[result.outcome].append(
                {"config": task.name, "mode": task.mode, "message": result.message, "log": task.log}
            )
        else:
            data["results"].append(as_data(task))
    return machine.as_json({**data, **more})


def as_junit(tasks: Sequence[Task]) -> str:
    """Return a test case for each task that was not skipped."""
    verdicts = {**dict.fromkeys(FAILURES, "failure"), **dict.fromkeys((*UNDECIDED, UNFINISHED), "error")}
    cases = []
    for task in parts_of(tasks):
        result = _result(task)
        if result.outcome != SKIPPED:
            verdict, message = verdicts.get(result.outcome, ""), f"{result.outcome}: {result.message}"
            text = _details(task) + (f"log: {printable(task.log)}" if task.log else "")
            cases.append(Case(task.name, task.mode or "read", verdict, message, text, result.seconds))
    return junit("ipuopts compile", cases)


def _result(task: Task) -> Result:
    return task.result or Result(UNFINISHED, "the command stopped before this compile ended")


def _ipu_version(task: Task) -> int | None:
    """A script's options may hold what no config can, so its result says."""
    return _result(task).facts.get("ipu_version") or (task.config.offline_target_ipu_version if task.config else None)


def _levers(task: Task) -> list[Lever]:
    return advice(task.config, _result(task))


def _findings(task: Task) -> list[Diagnostic]:
    """The check's own finding of a refusal's rule is the better one: it has the line, and a fix with figures."""
    finding = _result(task).finding
    if finding is None or any(found.rule == finding.rule for found in errors_in(task.diagnostics)):
        return task.diagnostics
    return [finding, *task.diagnostics]


def as_data(task: Task) -> dict[str, object]:
    """Return one result as JSON holds it."""
    result = _result(task)
    return {
        "config": task.name,
        "mode": task.mode,
        "outcome": result.outcome,
        "message": result.message,
        "rule": result.finding.rule if result.finding else None,
        "ipu_version": _ipu_version(task),
        **result.facts,
        "seconds": result.seconds,
        "log": task.log,
        "error": result.error,
        "levers": [_lever_as_data(lever) for lever in _levers(task)],
        "calls": list(result.calls),
        "notes": task.notes + result.notes,
        "diagnostics": [found.to_dict() for found in _findings(task)],
    }


def _lever_as_data(lever: Lever) -> dict[str, object]:
    words = {"key": lever.key, "value": lever.value, "effect": lever.effect}
    return {**words, "set": dict(lever.changes), "changes_results": lever.changes_results}


def _details(task: Task, colour: bool = False) -> str:
    result, levers = _result(task), _levers(task)
    details = render(errors_in(_findings(task)), colour)
    if result.error.strip() not in result.message:
        # The bar keeps the SDK's and the model's lines from passing for ours, or for commands to a CI runner.
        details += "".join(f"| {printable(line.expandtabs())}\n" for line in result.error.splitlines())
    if levers:
        title = "not tried yet" if task.config else "what can help"
        details += f"{title}:\n" + table([_row(lever) for lever in levers], indent="  ")
    if result.facts.get("profile"):
        details += f"profile: {printable(result.facts['profile'])}\n"
    details += "".join(f"add: options.{printable(call)}\n" for call in result.calls)
    if result.outcome == STREAM_TOO_LARGE:
        details += "note: a large output is a common cause; return only what the host needs\n"
    return details + "".join(f"note: {printable(note)}\n" for note in task.notes + result.notes)


def _row(lever: Lever) -> tuple[str, str]:
    return printable(str(lever)), lever.effect + (" (changes the results)" if lever.changes_results else "")
