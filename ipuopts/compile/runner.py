"""Run the jobs, a few at a time, until they are done or a signal says to stop."""

from __future__ import annotations

import contextlib
import os
import time
from typing import Sequence

from ipuopts.compile import formats
from ipuopts.compile.child import Child
from ipuopts.compile.logs import LogFolder
from ipuopts.compile.progress import Progress
from ipuopts.compile.results import BAD_MODEL, CRASHED, NO_SDK, Job, Result
from ipuopts.processes.supervised import POLL_SECONDS, noting_signals

_SECONDS_OF_DOUBT = 60.0  # two compiles that read poptorch_error.log this close together may have read the same text


class Runner:
    """Gives each job its result. `signal` and `bad_model` say why some were left without one."""

    def __init__(self, model: str, timeout: float, logs: LogFolder, progress: Progress) -> None:
        self._model, self._timeout, self._logs, self._progress = model, timeout, logs, progress
        self.signal: int | None = None
        self.bad_model: Result | None = None

    def run(self, jobs: Sequence[Job], at_once: int) -> None:
        """Compile every job that has no result yet, `at_once` at a time."""
        with noting_signals(self._note_signal):
            self._run([job for job in jobs if job.result is None], at_once)
            if at_once == 1:
                return
            for job in _sharing_an_error_log(jobs):
                if not self._must_stop:
                    self._progress.say(f"{job.label}: another compile also wrote poptorch_error.log; repeating alone")
                    self._run([job], 1)

    @property
    def _must_stop(self) -> bool:
        return self.signal is not None or self.bad_model is not None

    def _run(self, waiting: list[Job], at_once: int) -> None:
        running: list[Child] = []
        try:
            while (waiting or running) and not self._must_stop:
                if waiting and len(running) < at_once:
                    running += self._start(waiting.pop(0))
                    continue
                time.sleep(POLL_SECONDS)
                for child in list(running):
                    self._finish(child.job, child.reported() if self._must_stop else child.poll())
                    if child.is_over:
                        running.remove(child)
                        child.stop()
                self._progress.show(running)
        finally:
            with contextlib.ExitStack() as stack:
                stack.callback(self._progress.clear)
                for child in running:
                    stack.callback(child.stop)
                for child in running:
                    self._finish(child.job, child.reported())

    def _start(self, job: Job) -> list[Child]:
        if os.name != "posix":
            self._finish(job, Result(NO_SDK, "the Poplar SDK runs only on Linux"))
            return []
        job.log = job.log or self._logs.new_log(job)
        self._progress.say(f"{job.label}: started")
        try:
            return [Child.start(job, self._model, job.log, self._timeout)]
        except OSError as error:
            job.log = None
            self._finish(job, Result(CRASHED, f"the process could not be started: {error}"))
            return []

    def _finish(self, job: Job, result: Result | None) -> None:
        if result is None or result is job.result:
            return
        if result.outcome == BAD_MODEL:
            self.bad_model = result
            return
        job.result = result
        try:
            self._logs.record(job)
        except OSError as error:  # a full disk must not lose the results that are still in memory
            self._progress.say(f"the log folder cannot be written: {error.strerror}")
        self._progress.say(formats.headline(job))

    def _note_signal(self, number: int) -> None:
        self.signal = number


def _sharing_an_error_log(jobs: Sequence[Job]) -> list[Job]:
    """Return the jobs that may have read each other's message, since PopTorch has one file for all in a folder."""
    times = [(job, job.result.read_error_log_at) for job in jobs if job.result and job.result.read_error_log_at]
    return [
        job
        for job, mine in times
        if any(other is not job and abs(mine - theirs) < _SECONDS_OF_DOUBT for other, theirs in times)
    ]
