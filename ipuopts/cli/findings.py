"""Write out the findings of `check` and `trace`, in the format that `--format` names."""

from __future__ import annotations

import argparse
import os
import sys
from typing import Any, Mapping, NamedTuple, Sequence

from ipuopts import notebooks
from ipuopts.cli.common import FINE, NOT_CHECKED, status_of
from ipuopts.diagnostics import Diagnostic
from ipuopts.report import machine, text

FORMATS = ("text", "json", "github", "sarif", "junit")


class Subject(NamedTuple):
    """One thing that was checked, such as a mode of a config or a compile of a script. JUnit shows it as a test."""

    source: str
    name: str
    diagnostics: Sequence[Diagnostic]


class Report(NamedTuple):
    """What a command has found."""

    diagnostics: Sequence[Diagnostic]
    subjects: Sequence[Subject]
    summary: str
    """Follows the findings as text. With any other format it goes to standard error."""
    more_json: Mapping[str, object] = {}
    """The keys that the command's JSON has beside `diagnostics`."""
    edits: Mapping[Diagnostic, Sequence[object]] | None = None
    """What mends each finding, as JSON or SARIF carries it. None for a command that offers no edits."""


def write_report(args: argparse.Namespace, report: Report) -> None:
    """Write a report to standard output. `args` has `format` and `strict`."""
    if args.format == "text":
        sys.stdout.write(text.render(report.diagnostics, text.wants_colour(sys.stdout)) + report.summary)
    else:
        sys.stdout.write(_for_machines(args, report))
        sys.stderr.write(report.summary)


def _for_machines(args: argparse.Namespace, report: Report) -> str:
    if args.format == "json":
        items = [_json_item(found, report) for found in report.diagnostics]
        return machine.as_json({**report.more_json, "diagnostics": items})
    if args.format == "github":
        return machine.github(map(_in_its_file, report.diagnostics))
    if args.format == "sarif":
        from ipuopts.report.sarif import sarif

        source = report.subjects[0].source if report.subjects else os.curdir
        return sarif(list(map(_in_its_file, report.diagnostics)), report.edits, source)
    return _junit(args.parser.prog, report.subjects, args.strict)


def _in_its_file(found: Diagnostic) -> Diagnostic:
    """A review shows a notebook as JSON, so the finding goes to that line, and its message names the cell."""
    cell = notebooks.cell_named(found.file)
    if cell is None:
        return found
    (file, number), line = cell, found.line or 1
    message = f"cell {number}, line {line}: {found.message}"
    return found.replace(file=file, line=notebooks.line_in_file(file, number, line), column=None, message=message)


def _json_item(found: Diagnostic, report: Report) -> dict[str, Any]:
    item = found.to_dict()
    if cell := notebooks.cell_named(found.file):
        item["file"], item["cell"] = cell
    return item if report.edits is None else {**item, "edits": report.edits.get(found, [])}


def _junit(command: str, subjects: Sequence[Subject], strict: bool) -> str:
    from ipuopts.report.junit import Case, junit

    cases = []
    for source, name, diagnostics in subjects:
        verdict = {FINE: "", NOT_CHECKED: "error"}.get(status_of(diagnostics, strict), "failure")
        failing = [found.message for found in diagnostics if status_of([found], strict) != FINE]
        cases.append(Case(source, name, verdict, "; ".join(failing), "\n".join(map(str, diagnostics))))
    return junit(command, cases)
