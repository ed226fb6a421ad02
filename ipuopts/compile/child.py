"""The command's handle on one running compile."""

from __future__ import annotations

import os
import re
import time
from typing import Callable

from ipuopts.compile import target
from ipuopts.compile.results import CRASHED, NO_SDK, TIMEOUT, Result, Task
from ipuopts.compile.worker import IMPORTING, Worker
from ipuopts.config import Config
from ipuopts.processes.supervised import Supervised

_PROGRESS_BAR = re.compile(r"Graph compilation:[^\r\n]*\| *(\d+/\d+)")
_SECONDS_TO_EXIT = 5.0
_TAIL_BYTES, _TAIL_LINES = 16384, 30


def _work(send: Callable[..., None], config: Config, model: str, may_be_incomplete: bool) -> None:
    Worker(config, model, may_be_incomplete, send).run()


class Child:
    """One task's compile, which turns its process's events, death or silence into a `Result`."""

    def __init__(self, task: Task, process: Supervised, log: str, timeout: float) -> None:
        self.task, self._process, self._log, self._timeout = task, process, log, timeout
        self._stage = "starting"
        self._result: Result | None = None
        self._has_ended = False
        self._started = time.monotonic()

    @classmethod
    def start(cls, task: Task, model: str, log: str, timeout: float) -> Child:
        """Start to compile a task's config with the model function `model`. The compiler's output goes to `log`."""
        environment = dict(os.environ)
        target.clean(environment)
        with open(log, "ab") as output:
            output.truncate(0)
            process = Supervised.start(_work, (task.config, model, task.may_be_incomplete), output, environment)
        return cls(task, process, log, timeout)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def activity(self) -> str:
        """The stage, with PopTorch's own progress where it has printed any."""
        steps = _PROGRESS_BAR.findall(self._tail())
        return self._stage + (f", at {steps[-1]}" if steps else "")

    @property
    def is_over(self) -> bool:
        """A worker gets a moment to exit by itself after its result, so that it can finish writing a profile."""
        result = self._result
        if result is None:
            return False
        return self._has_ended or result.outcome == TIMEOUT or self.seconds > result.seconds + _SECONDS_TO_EXIT

    def poll(self) -> Result | None:
        """Return the result as soon as there is one."""
        self._has_ended = self._process.has_ended
        if self.reported() is None:
            if self._has_ended:
                self._settle(self._death())
            elif self.seconds > self._timeout:
                self._settle(Result(TIMEOUT, f"no result after {self._timeout:g} s (while {self.activity})"))
        return self._result

    def reported(self) -> Result | None:
        """Take in the worker's events, without judging its silence."""
        for event in self._process.events():
            self._stage = event.get("stage", self._stage)
            if "result" in event and self._result is None:
                self._settle(event["result"])
        return self._result

    def stop(self) -> None:
        self._process.stop()

    def _settle(self, result: Result) -> None:
        result.seconds = round(self.seconds, 3)
        self._result = result

    def _death(self) -> Result:
        status, name = self._process.status, self._process.signal_name
        how = f"was killed by {name}" if name else f"exited with status {status} and no result"
        tail = "\n".join(self._tail().splitlines()[-_TAIL_LINES:])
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
