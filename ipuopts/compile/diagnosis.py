"""Find the failure in the log of a compile or a run, which holds much else and may come from many processes.

    [1,0]<stdout>:epoch 1
    [1,1]<stderr>:poptorch.poptorch_core.Error: In poptorch/source/...:76: 'popart_exception': Out of memory on tile 7

The lines from such an error up to its last frame are one report, and `failures.classify` names it as `compile` would.
"""

from __future__ import annotations

import os
import re
from dataclasses import replace
from typing import Iterable, Iterator, NamedTuple

from ipuopts.compile import failures
from ipuopts.compile.results import CRASHED, INVALID_OPTIONS, OUT_OF_MEMORY, UNRECOGNISED, Result

_MOST_LINES = 2000  # of one report
_LONGEST_LINE = 20_000
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# What a CI runner, mpirun, PopRun, torchrun and srun --label put before a line.
_PREFIX = re.compile(r"(?:\d{4}-\d\d-\d\dT[\d:.]+Z )?(\[\d+,\d+\]<std(?:out|err)>:|\[rank\d+\]: ?| *\d+: )?")
_SDK_ERROR = re.compile(r"\bpoptorch(?:\.poptorch_core)?\.\w*Error: |'(?:poptorch|popart|poplar|poplibs)_\w+': ")
_TRACEBACK = "Traceback (most recent call last):"
_FRAMES = "Error raised in:"
_KILLED = re.compile(
    r"\b(?:exited on signal \d+|Segmentation fault|\d+ Killed\b|oom[-_]kill|died with <Signals|^Killed$|^Aborted\b)"
)
_OWN_VERDICT = re.compile(r"ipuopts: .* \((?:train|inference)\): crashed: (.*)")  # ends a log of `ipuopts compile`
_PROGRESS = re.compile(r"Graph compilation:.* (\d+)/100")
# Each line that can begin a report has one of these. Looking for them first is what keeps a long log quick.
_SIGNS = (
    *("rror", "'pop", "Traceback", "ipuopts: ", "Graph compilation"),
    *("memory", "Cannot fit", "_poplar_start", "Single stream", "nsupported"),
    *("ignal", "Segmentation", "Killed", "kill", "Aborted"),
)


class _Report(NamedTuple):
    """Lines of one process that belong together."""

    lines: list[str]
    is_sdk_error: bool = False
    is_traceback: bool = False


def diagnose(lines: Iterable[str], folder: str) -> Result:
    """Return the failure that explains most. `folder` is where the log lies, and poptorch_error.log may."""
    last_progress: list[str] = []
    found = ((_judged(report, folder), report) for report in _reports(lines, last_progress))
    worst = max(found, key=lambda pair: _weight(*pair), default=None)
    if worst is not None:
        return worst[0]
    notes = [f"the compile was last seen at {figure}/100" for figure in last_progress if figure != "100"]
    return Result(
        UNRECOGNISED, "the log holds no failure that ipuopts knows; that does not mean it has none", notes=notes
    )


def _reports(lines: Iterable[str], last_progress: list[str]) -> Iterator[_Report]:
    begun: dict[str | None, _Report] = {}  # by process
    for whole in lines:
        if not begun and not any(word in whole for word in _SIGNS):
            continue
        whole = _COLOUR.sub("", whole[:_LONGEST_LINE].rstrip())
        prefix = _PREFIX.match(whole)
        process, line = (prefix[1], whole[prefix.end() :]) if prefix else (None, whole)
        last_progress[:] = _PROGRESS.findall(line)[-1:] or last_progress
        sdk_error, report = _SDK_ERROR.search(line), begun.get(process)
        if report and not sdk_error and not line.endswith(_TRACEBACK) and _continues(report, line):
            report.lines.append(line)
            continue
        if process in begun:
            yield begun.pop(process)
        if sdk_error:
            begun[process] = _Report([line[sdk_error.start() :]], is_sdk_error=True)
        elif line.endswith(_TRACEBACK):
            begun[process] = _Report([_TRACEBACK], is_traceback=True)
        elif failures.is_known(line):
            begun[process] = _Report([line])
        elif _KILLED.search(line) or _OWN_VERDICT.match(line):
            yield _Report([line])
    yield from begun.values()


def _continues(report: _Report, line: str) -> bool:
    if len(report.lines) >= _MOST_LINES:
        return False
    if report.is_traceback:  # its frames are indented, its exception is not, and a ConfigError's help is again
        return line.startswith(" ") or _exception_of(report) is None
    if report.is_sdk_error:
        return line.startswith(" ") or _FRAMES not in report.lines
    return line.startswith("Profile saved to") or failures.is_known(line)


def _exception_of(report: _Report) -> str | None:
    return next((line for line in report.lines[1:] if line and not line.startswith(" ")), None)


def _judged(report: _Report, folder: str) -> Result:
    text, notes = "\n".join(report.lines).rstrip(), []
    if failures.ERROR_LOG_POINTER in text:
        try:
            with open(os.path.join(folder, failures.ERROR_LOG), encoding="utf-8", errors="replace") as file:
                text = text.replace(failures.ERROR_LOG_POINTER, file.read())
            notes.append(f"the message was read from {failures.ERROR_LOG}, which a later failure may have replaced")
        except OSError:
            notes.append(f"PopTorch moved the message to {failures.ERROR_LOG}, in the run's folder: diagnose that file")
    if not report.is_traceback:
        verdict = _OWN_VERDICT.match(text)
        return replace(failures.classify(verdict[1] if verdict else text, report.is_sdk_error), notes=notes)
    exception = _exception_of(report) or ""
    kind, _, message = exception.partition(": ")
    if kind == "ipuopts.diagnostics.ConfigError":
        return Result(INVALID_OPTIONS, failures.headline(message), text)
    result = replace(failures.classify(exception, is_sdk_error=False), error=text)
    return result if exception else replace(result, message="")


def _weight(result: Result, report: _Report) -> tuple[bool, object, bool, bool]:
    """A named failure comes first, the fullest tile before others, then the SDK's errors. Of equals, the first."""
    bytes_over = result.facts.get("bytes_over") if result.outcome == OUT_OF_MEMORY else None
    return result.outcome != CRASHED, bytes_over or 0, report.is_sdk_error, bool(result.message)
