"""Run the tasks, a few at a time, until they are done or a signal says to stop."""

from __future__ import annotations

import contextlib
import os
import time
from typing import Callable, Sequence

from ipuopts.compile import formats
from ipuopts.compile.child import Child
from ipuopts.compile.progress import LogFolder, Progress
from ipuopts.compile.results import BAD_MODEL, CRASHED, NO_SDK, Result, Task
from ipuopts.processes.supervised import POLL_SECONDS, noting_signals

_SECONDS_OF_DOUBT = 60.0  # two compiles that read poptorch_error.log this close together may have read the same text


class Runner:
    """Gives each task its result. `signal` and `bad_model` say why some were left without one."""

    def __init__(self, timeout: float, logs: LogFolder, progress: Progress) -> None:
        self._timeout, self._logs, self.progress = timeout, logs, progress
        self.signal: int | None = None
        self.bad_model: Result | None = None
        self._on_result: Callable[[Task], None] | None = None

    def run(self, tasks: Sequence[Task], at_once: int, on_result: Callable[[Task], None] | None = None) -> None:
        """Compile every task that has no result yet, `at_once` at a time."""
        self._on_result = on_result
        with noting_signals(self._note_signal):
            self._run([task for task in tasks if task.result is None], at_once)
            if at_once == 1:
                return
            for task in _sharing_an_error_log(tasks):
                if not self.must_stop:
                    self.progress.say(f"{task.label}: another compile also wrote poptorch_error.log; repeating alone")
                    self._run([task], 1)

    @property
    def must_stop(self) -> bool:
        return self.signal is not None or self.bad_model is not None

    def _run(self, waiting: list[Task], at_once: int) -> None:
        running: list[Child] = []
        try:
            while (waiting or running) and not self.must_stop:
                if waiting and len(running) < at_once:
                    running += self._start(waiting.pop(0))
                    continue
                time.sleep(POLL_SECONDS)
                for child in list(running):
                    self._follow(child)
                    if child.is_over:
                        running.remove(child)
                        child.stop()
                self.progress.show(running)
        finally:
            with contextlib.ExitStack() as stack:
                stack.callback(self.progress.clear)
                for child in running:
                    stack.callback(child.stop)
                for child in running:
                    self._finish(child.task, child.reported())

    def _follow(self, child: Child) -> None:
        task, known = child.task, len(child.task.compiled)
        result = child.reported() if self.must_stop else child.poll()
        for part in task.compiled[known:]:
            self._record(part)
        self._finish(task, result)

    def _start(self, task: Task) -> list[Child]:
        if os.name != "posix":
            self._finish(task, Result(NO_SDK, "the Poplar SDK runs only on Linux"))
            return []
        task.log = task.log or self._logs.new_log(task)
        task.starts += 1
        self.progress.say(f"{task.label}{formats.with_changes(task)}: started")
        try:
            return [Child(task, task.log, self._timeout)]
        except OSError as error:
            task.log = None
            self._finish(task, Result(CRASHED, f"the process could not be started: {error}"))
            return []

    def _finish(self, task: Task, result: Result | None) -> None:
        if result is None or result is task.result:
            return
        if result.outcome == BAD_MODEL:
            self.bad_model = result
            return
        task.result = result
        if self._on_result is not None:
            self._on_result(task)
        self._record(task)

    def _record(self, task: Task) -> None:
        try:
            self._logs.record(task)
        except OSError as error:  # a full disk must not lose the results that are still in memory
            self.progress.say(f"the log folder cannot be written: {error.strerror}")
        self.progress.say(formats.headline(task))

    def _note_signal(self, number: int) -> None:
        self.signal = number


def _sharing_an_error_log(tasks: Sequence[Task]) -> list[Task]:
    """Return the tasks that may have read each other's message, since PopTorch has one file for all in a folder."""
    times = [(task, task.result.read_error_log_at) for task in tasks if task.result and task.result.read_error_log_at]
    return [
        task
        for task, mine in times
        if any(other is not task and abs(mine - theirs) < _SECONDS_OF_DOUBT for other, theirs in times)
    ]
