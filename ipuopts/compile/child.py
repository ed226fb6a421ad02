"""The command's handle on one running compile."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import shutil
import time
from pathlib import Path
from typing import Any

from ipuopts.compile import target, worker
from ipuopts.compile.results import (
    BETWEEN_COMPILES,
    COMPILED,
    COMPILING,
    CRASHED,
    ENDED,
    IMPORTING,
    NO_SDK,
    TIMEOUT,
    ModelWork,
    Result,
    ScriptWork,
    Task,
)
from ipuopts.processes.supervised import Supervised

_PROGRESS_BAR = re.compile(r"Graph compilation:[^\r\n]*\| *(\d+/\d+)")
_SECONDS_TO_EXIT = 5.0
_TAIL_BYTES, _TAIL_LINES = 16384, 30


class Child:
    """One task's process. It turns that process's events, death or silence into a `Result`."""

    def __init__(self, task: Task, log: str, timeout: float) -> None:
        """Start the task's work. The compiler's output goes to `log`."""
        self.task, self._log, self._timeout = task, log, timeout
        self._stage = "starting"
        self._result: Result | None = None
        self._has_ended = False
        self._started = time.monotonic()
        self._wrapped: dict[int, Task] = {}  # a script's executors, by number
        self._caches: dict[str, str] = {}  # the real folder of each lent one
        self._handover = os.path.realpath(log + ".cache")
        environment = dict(os.environ)
        target.clean(environment, isinstance(task.work, ScriptWork))
        with open(log, "ab") as output:
            output.truncate(0)
            if isinstance(task.work, ModelWork):
                self._process = Supervised.start(worker.run_model, [task.work], output, environment)
            else:
                assert task.work is not None
                work = self._with_handover(task.work)
                self._process = Supervised.start(worker.run_script, [work], output, environment, work.confinement)

    def _with_handover(self, work: ScriptWork) -> ScriptWork:
        shutil.rmtree(self._handover, ignore_errors=True)  # of a command that was killed
        confinement = dataclasses.replace(work.confinement, writable=[*work.confinement.writable, self._handover])
        return dataclasses.replace(work, confinement=confinement, handover=self._handover)

    @property
    def seconds(self) -> float:
        """Since the start, or since a script's last compile began or ended."""
        return time.monotonic() - self._started

    @property
    def activity(self) -> str:
        """The stage, with PopTorch's own progress where it has printed any."""
        steps = _PROGRESS_BAR.findall(self._tail()) if self._stage != BETWEEN_COMPILES else []
        return self._stage + (f", at {steps[-1]}" if steps else "")

    @property
    def is_over(self) -> bool:
        """A worker gets a moment to exit by itself after its result, so that it can finish writing a profile."""
        result = self._result
        if result is None:
            return False
        is_stuck = result.outcome in (TIMEOUT, ENDED)
        return self._has_ended or is_stuck or self.seconds > result.seconds + _SECONDS_TO_EXIT

    def poll(self) -> Result | None:
        """Return the result as soon as there is one."""
        self._has_ended = self._process.has_ended
        work = self.task.work
        if self.reported() is None:
            if self._has_ended:
                self._settle(self._death())
            elif isinstance(work, ScriptWork) and self._stage == BETWEEN_COMPILES:
                if self.seconds > work.budget_seconds:
                    self._settle(Result(ENDED, f"was stopped after {work.budget_seconds:g} s (--budget-seconds)"))
            elif self.seconds > self._timeout:
                self._settle(Result(TIMEOUT, f"no result after {self._timeout:g} s (while {self.activity})"))
        return self._result

    def reported(self) -> Result | None:
        """Take in the worker's events, without judging its silence."""
        for event in self._process.events():
            for kind, content in event.items():
                if self._result is None:
                    self._take(kind, content)
        return self._result

    def stop(self) -> None:
        self._process.stop()
        shutil.rmtree(self._handover, ignore_errors=True)

    def _take(self, kind: str, content: Any) -> None:
        task = self.task
        if kind == "stage":
            self._stage = content
            if isinstance(task.work, ScriptWork) and content in (COMPILING, BETWEEN_COMPILES):
                self._started = time.monotonic()
        elif kind == "result":
            self._settle(content)
        elif kind == "wrapped":
            number, mode, place = content
            name = place.replace(os.path.join(os.getcwd(), ""), "")
            self._wrapped[number] = task.waiting[number] = Task(name, mode, log=task.log, executor=number)
        elif kind == "reached":
            del task.waiting[content]
        elif kind == "cache":
            self._caches.update([content])
        elif kind == "compiling":
            number, config = content
            task.current = dataclasses.replace(self._wrapped[number], config=config)
        elif kind == "compiled":
            assert task.current is not None
            content.seconds = round(self.seconds, 3)
            content.notes += self._fill_caches()
            task.compiled.append(dataclasses.replace(task.current, result=content))
            task.current = None

    def _settle(self, result: Result) -> None:
        result.seconds = round(self.seconds, 3)
        if result.outcome == COMPILED:
            result.notes += self._fill_caches()
        self._result = result

    def _fill_caches(self) -> list[str]:
        """Move a script's new executables to the folders that its real run will read. Returns what went wrong."""
        notes = []
        for lent, cache in self._caches.items():
            for file in [file for file in Path(lent).glob("*.popef") if not file.is_symlink()]:
                partial = Path(cache, f"{file.stem}.{os.getpid()}.partial")  # a run must never read half a file
                try:
                    os.makedirs(cache, exist_ok=True)
                    shutil.move(str(file), partial)
                    partial.replace(Path(cache, file.name))
                except OSError as error:
                    notes.append(f"the cache {cache} was not filled: {error.strerror}")
                    with contextlib.suppress(OSError):
                        partial.unlink()
        return notes

    def _death(self) -> Result:
        status, name = self._process.status, self._process.signal_name
        how = f"was killed by {name}" if name else f"exited with status {status} and no result"
        tail = "\n".join(self._tail().splitlines()[-_TAIL_LINES:])
        if self._stage == BETWEEN_COMPILES:
            return Result(ENDED, f"was killed by {name}" if name else f"exited with status {status}")
        if name == "SIGKILL":
            advice = "the host may be out of memory, so try fewer --jobs or a larger machine"
            return Result(CRASHED, f"the process {how} (while {self._stage}); {advice}", tail, {"signal": name})
        if self._stage == IMPORTING:
            return Result(NO_SDK, f"PopTorch is installed but fails to import: the process {how}", tail)
        facts = {"signal": name} if name else {"exit_status": status}
        return Result(CRASHED, f"the process {how} (while {self._stage})", tail, facts)

    def _tail(self) -> str:
        try:
            with open(self._log, "rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
                return file.read().decode("utf-8", "replace")
        except OSError:
            return ""
