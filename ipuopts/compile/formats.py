"""Compile results as text, JSON and JUnit."""

from __future__ import annotations

from collections import Counter
from typing import Sequence

from ipuopts.compile.levers import Lever, levers_for
from ipuopts.compile.results import COMPILED, FAILURES, SKIPPED, STREAM_TOO_LARGE, UNDECIDED, UNFINISHED, Job, Result
from ipuopts.diagnostics import errors_in
from ipuopts.report import machine
from ipuopts.report.junit import Case, junit
from ipuopts.report.text import render, table
from ipuopts.wording import printable


def duration(seconds: float) -> str:
    """Return a time such as `4.2 s` or `3 min 10 s`."""
    return f"{seconds:.1f} s" if seconds < 60 else f"{int(seconds // 60)} min {int(seconds % 60)} s"


def headline(job: Job) -> str:
    """Return a job's outcome in one line."""
    result = _result(job)
    if result.outcome == COMPILED and job.config:
        return f"{job.label}: compiled for ipu{job.config.offline_target_ipu_version} in {duration(result.seconds)}"
    return f"{job.label}: {result.outcome}: {printable(result.message)}"


def as_text(jobs: Sequence[Job], colour: bool = False) -> str:
    """Return each job's outcome and details, then the summary. Details that repeat are given once."""
    paragraphs = []
    first_with: dict[str, Job] = {}
    for job in jobs:
        details = _details(job, colour)
        first = first_with.setdefault(details, job)
        if first is not job and details.count("\n") > 1:
            details = f"as for {first.label}\n"
        if job.log and _result(job).outcome != COMPILED:
            details += f"log: {printable(job.log)}\n"
        paragraphs.append(_paragraph(job, details))
    return "".join(paragraphs) + summary(jobs)


def described(job: Job, colour: bool = False) -> str:
    """Return one job's outcome and details."""
    return _paragraph(job, _details(job, colour))


def _paragraph(job: Job, details: str) -> str:
    lines = [headline(job), *(f"   {line}".rstrip() for line in details.splitlines())]
    return "".join(line + "\n" for line in lines)


def summary(jobs: Sequence[Job]) -> str:
    """Count the outcomes, and say that nothing was run."""
    counts = Counter(_result(job).outcome for job in jobs)
    tally = ", ".join(f"{count} {outcome}" for outcome, count in counts.items()) or "No config to compile"
    return f"{tally}. {'Offline target only: nothing was run.' if counts[COMPILED] else 'Nothing was compiled.'}\n"


def as_json(jobs: Sequence[Job]) -> str:
    """Return the results, with the jobs that were skipped or left unfinished apart."""
    data: dict[str, list[dict[str, object]]] = {"results": [], SKIPPED: [], UNFINISHED: []}
    for job in jobs:
        result = _result(job)
        if result.outcome in (SKIPPED, UNFINISHED):
            data[result.outcome].append(
                {"config": job.name, "mode": job.mode, "message": result.message, "log": job.log}
            )
        else:
            data["results"].append(as_data(job))
    return machine.as_json(data)


def as_junit(jobs: Sequence[Job]) -> str:
    """Return a test case for each job that was not skipped."""
    verdicts = {**dict.fromkeys(FAILURES, "failure"), **dict.fromkeys((*UNDECIDED, UNFINISHED), "error")}
    cases = []
    for job in jobs:
        result = _result(job)
        if result.outcome != SKIPPED:
            verdict, message = verdicts.get(result.outcome, ""), f"{result.outcome}: {result.message}"
            text = _details(job) + (f"log: {printable(job.log)}" if job.log else "")
            cases.append(Case(job.name, job.mode or "read", verdict, message, text, result.seconds))
    return junit("ipuopts compile", cases)


def _result(job: Job) -> Result:
    return job.result or Result(UNFINISHED, "the command stopped before this compile ended")


def _levers(job: Job) -> list[Lever]:
    return levers_for(_result(job).outcome, job.config)


def as_data(job: Job) -> dict[str, object]:
    """Return one result as JSON holds it."""
    result = _result(job)
    return {
        "config": job.name,
        "mode": job.mode,
        "outcome": result.outcome,
        "message": result.message,
        **result.facts,
        "ipu_version": job.config.offline_target_ipu_version if job.config else None,
        "seconds": result.seconds,
        "log": job.log,
        "error": result.error,
        "levers": [lever._asdict() for lever in _levers(job)],
        "notes": job.notes + result.notes,
        "diagnostics": [found.to_dict() for found in job.diagnostics],
    }


def _details(job: Job, colour: bool = False) -> str:
    result, levers = _result(job), _levers(job)
    details = render(errors_in(job.diagnostics), colour)
    if result.error.strip() not in result.message:
        # The bar keeps the SDK's and the model's lines from passing for ours, or for commands to a CI runner.
        details += "".join(f"| {printable(line.expandtabs())}\n" for line in result.error.splitlines())
    if levers:
        title = "not tried yet" if job.config else "what can help"
        details += f"{title}:\n" + table([(str(lever), lever.effect) for lever in levers], indent="  ")
    if result.outcome == STREAM_TOO_LARGE:
        details += "note: a large output is a common cause; return only what the host needs\n"
    return details + "".join(f"note: {printable(note)}\n" for note in job.notes + result.notes)
