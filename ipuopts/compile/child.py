"""The command's handle on one running compile."""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import time

import ipuopts
from ipuopts.compile import target
from ipuopts.compile.results import CRASHED, NO_SDK, TIMEOUT, Job, Result
from ipuopts.compile.worker import IMPORTING

# The child gets this very ipuopts, and the working folder stays off its path until the model function is imported.
_START = """\
import sys
sys.path[:] = [sys.argv[1], *filter(None, sys.path)]
import ipuopts
del sys.path[0]
from ipuopts.compile.guard import main
main(int(sys.argv[2]), int(sys.argv[3]))
"""
_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.abspath(ipuopts.__file__)))
_PROGRESS_BAR = re.compile(r"Graph compilation:[^\r\n]*\| *(\d+/\d+)")
_SECONDS_TO_EXIT = 5.0
_TAIL_BYTES, _TAIL_LINES = 16384, 30


class Child:
    def __init__(self, job: Job, model: str, log: str, timeout: float) -> None:
        self.job, self._log, self._timeout = job, log, timeout
        self._stage = "starting"
        self._status: int | None = None
        self._result: Result | None = None
        self._started = time.monotonic()
        self._read = 0
        environment = dict(os.environ)
        target.clean(environment)
        # Nameless files, unlike pipes, never block a writer, and they vanish however the command ends.
        self._events = tempfile.TemporaryFile()  # noqa: SIM115
        with tempfile.TemporaryFile() as task, open(log, "ab") as output:
            output.truncate(0)
            pickle.dump((job.config, model, job.may_be_incomplete), task)
            task.seek(0)
            descriptors = task.fileno(), self._events.fileno()
            self._guard = subprocess.Popen(
                [sys.executable, "-u", "-c", _START, _PACKAGE_PARENT, *map(str, descriptors)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=descriptors,
                env=environment,
                start_new_session=True,
            )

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
        has_ended = self._guard.returncode is not None
        return has_ended or result.outcome == TIMEOUT or self.seconds > result.seconds + _SECONDS_TO_EXIT

    def poll(self) -> Result | None:
        """Return the result as soon as there is one."""
        has_ended = self._guard.poll() is not None
        if self.reported() is None:
            if has_ended:
                self._settle(self._death())
            elif self.seconds > self._timeout:
                self._settle(Result(TIMEOUT, f"no result after {self._timeout:g} s (while {self.activity})"))
        return self._result

    def reported(self) -> Result | None:
        """Take in the worker's events, without judging its silence."""
        descriptor = self._events.fileno()
        *lines, _ = os.pread(descriptor, os.fstat(descriptor).st_size - self._read, self._read).split(b"\n")
        for line in lines:
            self._read += len(line) + 1
            event = json.loads(line)
            self._stage, self._status = event.get("stage", self._stage), event.get("status", self._status)
            if "result" in event and self._result is None:
                self._settle(Result(**event["result"]))
        return self._result

    def stop(self) -> None:
        assert self._guard.stdin is not None
        self._guard.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._guard.wait(_SECONDS_TO_EXIT * 6)
        with contextlib.suppress(ProcessLookupError, PermissionError):  # in case the guard itself was killed
            os.killpg(self._guard.pid, signal.SIGKILL)
        self._guard.wait()
        self._events.close()

    def _settle(self, result: Result) -> None:
        result.seconds = round(self.seconds, 3)
        self._result = result

    def _death(self) -> Result:
        status = self._guard.returncode if self._status is None else self._status
        name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
        how = f"was killed by {name}" if status < 0 else f"exited with status {status} and no result"
        tail = "\n".join(self._tail().splitlines()[-_TAIL_LINES:])
        if status == -signal.SIGKILL:
            advice = "the host may be out of memory, so try fewer --jobs or a larger machine"
            return Result(CRASHED, f"the process {how} (while {self._stage}); {advice}", tail, {"signal": name})
        if self._stage == IMPORTING:
            return Result(NO_SDK, f"PopTorch is installed but fails to import: the process {how}", tail)
        facts = {"signal": name} if status < 0 else {"exit_status": status}
        return Result(CRASHED, f"the process {how} (while {self._stage})", tail, facts)

    def _tail(self) -> str:
        try:
            with open(self._log, "rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
                return file.read().decode("utf-8", "replace")
        except OSError:
            return ""
