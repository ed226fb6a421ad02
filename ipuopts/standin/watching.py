"""The command's side of a trace: start the script, collect what it reports, and judge how far it got."""

from __future__ import annotations

import collections
import contextlib
import math
import os
import time
from dataclasses import dataclass, field
from typing import Any, Collection

from ipuopts.diagnostics import ERROR, Diagnostic, Origin, errors_in
from ipuopts.processes.command import Script
from ipuopts.processes.confinement import Confinement
from ipuopts.processes.supervised import POLL_SECONDS, Supervised, noting_signals
from ipuopts.report.machine import in_checkout
from ipuopts.rules.every import RULES
from ipuopts.rules.rule import SCRIPT_NOT_TRACED
from ipuopts.rules.run import identity, once_each, reported
from ipuopts.rules.traced.scripts import ENDED_EARLY
from ipuopts.standin import script as scripts
from ipuopts.standin.records import Compile, Ending, Limits
from ipuopts.wording import counted

_STANDARD_ERROR = 2
_SECONDS_TO_ANSWER = 1.0
_MORE_TIME = 4  # the factor that is offered to a script which ran out of time


@dataclass
class ScriptTrace:
    """All that one run of a script showed."""

    compiles: list[tuple[Compile, list[Diagnostic]]] = field(default_factory=list)  # each with its findings
    other_findings: list[Diagnostic] = field(default_factory=list)  # of setters, loaders and calls, and of the ending
    waiting: dict[int, Origin] = field(default_factory=dict)  # where each executor was made that has not compiled
    new_files: list[str] = field(default_factory=list)  # made in a folder of `--write` after the first compile
    was_refused_network: bool = False
    sealed_at: float | None = None  # when the first compile began
    ending: Ending | None = None
    signal: int | None = None  # the one that interrupted the command

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """Every finding, once. One that holds in both modes has no mode."""
        return once_each([*(found for _, findings in self.compiles for found in findings), *self.other_findings])


def trace_script(script: Script, limits: Limits, confinement: Confinement) -> ScriptTrace:
    """Run a script against the stand-ins, with its output going to standard error. May raise `CannotConfine`."""
    trace = ScriptTrace()
    with noting_signals(lambda number: setattr(trace, "signal", number)):
        process = Supervised.start(scripts.run, (script, limits), _STANDARD_ERROR, confinement=confinement)
        try:
            _Watch(process, trace, limits).until_it_ends()
        finally:
            process.stop()
    trace.was_refused_network = process.was_refused_network
    if trace.sealed_at is not None and (len(trace.compiles) > 1 or trace.ending != Ending("enough")):
        trace.new_files = _files_written(confinement.writable, trace.sealed_at)
    trace.compiles = [(one, _with_places(findings, trace.other_findings)) for one, findings in trace.compiles]
    others = _new_among(trace.other_findings, [found for _, findings in trace.compiles for found in findings])
    trace.other_findings = _presented(others + _what_was_missed(trace, script, limits), limits.ignored)
    trace.compiles = [
        (one._replace(place=one.place.replace(file=_short(one.place.file))), _presented(findings, limits.ignored))
        for one, findings in trace.compiles
    ]
    return trace


def _files_written(folders: Collection[str], since: float) -> list[str]:
    """Return the files that may hold untrained weights. The whole machine is too large to search."""
    written = []
    for parent, _, names in (found for folder in folders if folder != os.sep for found in os.walk(folder)):
        for path in (os.path.join(parent, name) for name in names):
            with contextlib.suppress(OSError):
                if os.lstat(path).st_ctime >= since:
                    written.append(in_checkout(path))
    return sorted(set(written))


def _with_places(of_a_compile: list[Diagnostic], others: list[Diagnostic]) -> list[Diagnostic]:
    """What a compile finds in a Namespace or a dict has no place. It takes that of the first builder that said so."""
    said = {(found.rule, found.message): found for found in reversed(others)}
    placed = []
    for found in of_a_compile:
        first = found if found.file else said.get((found.rule, found.message), found)
        placed.append(found.replace(file=first.file, line=first.line))
    return placed


def _new_among(others: list[Diagnostic], of_compiles: list[Diagnostic]) -> list[Diagnostic]:
    """Each builder warns of a config's faults, and the compile finds them again, all at lines of their own."""

    def anywhere(found: Diagnostic) -> object:
        return identity(found if found.severity == ERROR else found.replace(file=None, line=None, column=None))

    firsts = {anywhere(found): found for found in reversed(others)}
    known = set(map(anywhere, of_compiles))
    confirmed = {(found.rule, found.key) for found in errors_in(of_compiles) if found.key}  # what a warning foresaw
    return [
        found
        for found in others
        if firsts[anywhere(found)] is found
        and anywhere(found) not in known
        and (found.severity == ERROR or (found.rule, found.key) not in confirmed)
    ]


def _presented(diagnostics: list[Diagnostic], ignored: Collection[str]) -> list[Diagnostic]:
    """Name files as the user does. Python knows a script's modules by their whole paths, and so messages do."""
    here = " " + os.path.join(os.getcwd(), "")
    return [
        found.replace(
            file=_short(found.file),
            message=found.message.replace(here, " "),
            details=tuple(detail.replace(here, " ") for detail in found.details),
        )
        for found in diagnostics
        # The session has dropped each error that it could go on from. One that is left has stopped the script.
        if found.severity == ERROR or reported([found], ignored)
    ]


def _short(file: str | None) -> str | None:
    return file and in_checkout(file)


class _Watch:
    def __init__(self, process: Supervised, trace: ScriptTrace, limits: Limits) -> None:
        self._process, self._trace, self._limits = process, trace, limits
        self._allow(limits.timeout, "--timeout", "making weights or reading data, which can take a large model minutes")

    def _allow(self, seconds: float, flag: str, slow_work: str) -> None:
        self._deadline = time.monotonic() + seconds
        fix = f"if its traceback shows it {slow_work}, give it longer: {flag} {math.ceil(seconds * _MORE_TIME)}"
        self._if_late = Ending("cut short", f"was still running after {seconds:g} s", fix)

    def until_it_ends(self) -> None:
        trace = self._trace
        while trace.ending is None:
            time.sleep(POLL_SECONDS)
            has_ended = self._process.has_ended
            self._take_events()
            if trace.ending is not None:
                return
            if trace.signal is not None:
                trace.ending = Ending("cut short", "was interrupted")
            elif has_ended:
                trace.ending = self._ending_by_exit()
            elif time.monotonic() > self._deadline:
                trace.ending = self._ending_by_time()

    def _take_events(self) -> None:
        for event in self._process.events():
            for kind, content in event.items():
                self._take(kind, content)

    def _take(self, kind: str, content: Any) -> None:
        trace = self._trace
        if kind == "diagnostics":
            trace.other_findings += content
        elif kind == "executor":
            number, place = content
            trace.waiting[number] = place
        elif kind == "compiling":
            trace.waiting.pop(content, None)
            self._allow(self._limits.timeout, "--timeout", "in a long forward pass")
        elif kind == "compile":
            trace.compiles.append(content)
            self._allow(self._limits.budget_seconds, "--budget-seconds", "on its way to another compile")
        elif kind == "sealed_at":
            trace.sealed_at = trace.sealed_at or content
        elif kind == "ending":
            trace.ending = trace.ending or content

    def _ending_by_exit(self) -> Ending:
        process = self._process
        if process.signal_name:
            fix = "the machine may be out of memory" if process.signal_name == "SIGKILL" else ""
            return Ending("cut short", f"was killed by {process.signal_name}", fix)
        if process.status:
            return Ending("cut short", f"exited with {process.status}")
        return Ending("finished", "ended")

    def _ending_by_time(self) -> Ending:
        """Have the script print where it is."""
        late = self._if_late
        for number in scripts.signals():
            self._process.send_signal(number)
            deadline = time.monotonic() + _SECONDS_TO_ANSWER
            while time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
                self._take_events()
                answer = self._trace.ending
                if answer is not None:
                    return answer if answer.reason or answer.kind != late.kind else late._replace(**_place_of(answer))
        return late


def _place_of(ending: Ending) -> dict[str, Any]:
    return {"file": ending.file, "line": ending.line}


def _what_was_missed(trace: ScriptTrace, script: Script, limits: Limits) -> list[Diagnostic]:
    """Say so if the script did not get as far as it was asked to."""
    ending, count = trace.ending, len(trace.compiles)
    assert ending is not None
    is_explained = ending.kind == "refused" and bool(errors_in(trace.diagnostics))
    has_finished = bool(count) and ending.kind == "finished"
    if is_explained or count == limits.compiles or (has_finished and not limits.compiles and not trace.waiting):
        return []
    after = f"after {counted(count, 'compile')}" if count else "before any compile"
    message = f"{after}, the script {ending.reason}"
    waiting = collections.Counter(trace.waiting.values())  # Lightning makes one for each of its loops, on one line
    details = [f"not compiled: {counted(number, 'executor')} made at {place}" for place, number in waiting.items()]
    if count and limits.compiles:
        details.append(f"--compiles asks for {limits.compiles}")
    if count and ending.kind == "cut short":
        details.append("its executors return zeros, so this need not happen on an IPU")
    # With `all`, only an executor that a broken run leaves waiting shows that there was more to check.
    is_broken_off = not has_finished and (trace.waiting or trace.signal or ending.kind == "lacking")
    rule = SCRIPT_NOT_TRACED if not count or limits.compiles or is_broken_off else ENDED_EARLY
    fix = ending.fix
    if has_finished:
        fix = f"give it the arguments that make it use its other models, or if it has none, give --compiles {count}"
    elif ending.kind == "finished":
        fix = "give it the arguments that make it call a poptorch.trainingModel or inferenceModel in its own process"
    file = ending.file or (None if script.is_module else script.target)
    found = Diagnostic.at(Origin("script", file, ending.line), rule, RULES[rule].severity, message, fix=fix)
    return [found.replace(details=tuple(details))]
