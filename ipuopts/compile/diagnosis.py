"""Find the failure in the log of a compile or a run, which holds much else and may come from many processes.

    [1,0]<stdout>:epoch 1
    [1,1]<stderr>:poptorch.poptorch_core.Error: In poptorch/source/...:76: 'popart_exception': Out of memory on tile 7

The lines from such an error up to its last frame are one report, and `failures.classify` names it as `compile` would.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from typing import Iterable, Iterator, NamedTuple, Sequence

from ipuopts.compile import failures
from ipuopts.compile.results import CRASHED, INVALID_OPTIONS, OUT_OF_MEMORY, UNRECOGNISED, Result

_MOST_LINES = 2000  # of one report
_LONGEST_LINE = 20_000
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# What a CI runner, mpirun, PopRun, torchrun and srun --label put before a line.
_PREFIX = re.compile(r"(?:\d{4}-\d\d-\d\dT[\d:.]+Z )?(\[\d+,\d+\]<std(?:out|err)>:|\[rank\d+\]: ?| *\d+: )?")
_SDK_ERROR = re.compile(r"\bpoptorch(?:\.poptorch_core)?\.\w*Error: |'(?:poptorch|popart|poplar|poplibs)_\w+': ")
_TRACEBACK = "Traceback (most recent call last):"
_FRAME = re.compile(r' +File "(.+)", line (\d+)')
_LIBRARY = re.compile(r"^<|-packages/|/lib/python|/(?:poptorch|torch|ipuopts)/")
_FRAMES = "Error raised in:"
_KILLED = re.compile(
    r"\b(?:exited on signal \d+|Segmentation fault|\d+ Killed\b|oom[-_]kill|died with <Signals|^Killed$|^Aborted\b)"
)
_OWN_VERDICT = re.compile(r"ipuopts: .* \((?:train|inference)\): crashed: (.*)")  # ends a log of `ipuopts compile`
_PROGRESS = re.compile(r"Graph compilation:.* (\d+)/100")
# Each line that can begin a report has one of these. Looking for them first is what keeps a long log quick.
_SIGNS = (
    *("rror", "Exception", "'pop", "rofile", "Traceback", "ipuopts: ", "Graph compilation"),
    *("memory", "Cannot fit", "_poplar_start", "Single stream", "nsupported"),
    *("ignal", "Segmentation", "Killed", "kill", "Aborted"),
)


class _Report(NamedTuple):
    """Lines of one process that belong together."""

    lines: list[str]
    is_sdk_error: bool = False
    is_traceback: bool = False
    frames: Sequence[str] = ()
    """The traceback that led to an SDK's error."""


@dataclass
class _Asides:
    """What a log says outside its reports."""

    progress: str | None = None
    profile: str | None = None


def diagnose(lines: Iterable[str], folder: str, ipu_version: int | None = None) -> Result:
    """Return the failure that explains most. `folder` is where the log lies, and poptorch_error.log may."""
    asides = _Asides()
    found = ((_judged(report, folder, ipu_version), report) for report in _reports(lines, asides))
    worst = max(found, key=lambda pair: _weight(*pair), default=None)
    if worst is None:
        notes = [] if asides.progress in (None, "100") else [f"the compile was last seen at {asides.progress}/100"]
        message = "the log holds no failure that ipuopts knows; that does not mean it has none"
        return Result(UNRECOGNISED, message, notes=notes)
    result, report = worst
    if result.outcome == OUT_OF_MEMORY:
        result.facts = {**result.facts, "profile": result.facts["profile"] or asides.profile}
    if result.finding is not None:
        place = _last_line_of_the_user(report.frames or report.lines)
        result.finding = result.finding.replace(file=place[0], line=place[1]) if place else result.finding
    return result


def _last_line_of_the_user(traceback: Sequence[str]) -> tuple[str, int] | None:
    frames = [(found[1], int(found[2])) for found in map(_FRAME.match, traceback) if found]
    return next((frame for frame in reversed(frames) if not _LIBRARY.search(frame[0])), None)


def _reports(lines: Iterable[str], asides: _Asides) -> Iterator[_Report]:
    begun: dict[str | None, _Report] = {}  # by process
    for whole in lines:
        if not begun and not any(word in whole for word in _SIGNS):
            continue
        whole = _COLOUR.sub("", whole[:_LONGEST_LINE].rstrip())
        prefix = _PREFIX.match(whole)
        process, line = (prefix[1], whole[prefix.end() :]) if prefix else (None, whole)
        asides.progress = [asides.progress, *_PROGRESS.findall(line)][-1]
        asides.profile = [asides.profile, *failures.PROFILE.findall(line)][-1]
        sdk_error, report = _SDK_ERROR.search(line), begun.get(process)
        if report and not sdk_error and not line.endswith(_TRACEBACK) and _continues(report, line):
            report.lines.append(line)
            continue
        if process in begun:
            yield begun.pop(process)
        if sdk_error:
            frames = report.lines if report and report.is_traceback and _exception_of(report) is None else ()
            begun[process] = _Report([line[sdk_error.start() :]], is_sdk_error=True, frames=frames)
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


def _judged(report: _Report, folder: str, ipu_version: int | None) -> Result:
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
        return replace(
            failures.classify(verdict[1] if verdict else text, report.is_sdk_error, ipu_version), notes=notes
        )
    exception = _exception_of(report) or ""
    kind, _, message = exception.partition(": ")
    if kind == "ipuopts.diagnostics.ConfigError":
        return Result(INVALID_OPTIONS, failures.headline(message), text)
    result = replace(failures.classify(exception, False, ipu_version), error=text)
    return result if exception else replace(result, message="")


def _weight(result: Result, report: _Report) -> tuple[bool, object, bool, bool]:
    """A named failure comes first, the fullest tile before others, then the SDK's errors. Of equals, the first."""
    bytes_over = result.facts.get("bytes_over") if result.outcome == OUT_OF_MEMORY else None
    return result.outcome != CRASHED, bytes_over or 0, report.is_sdk_error, bool(result.message)
