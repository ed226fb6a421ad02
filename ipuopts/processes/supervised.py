"""The command's handle on one supervised process."""

from __future__ import annotations

import base64
import contextlib
import io
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from typing import IO, Any, Callable, Iterator, Mapping, Sequence

import ipuopts
from ipuopts.processes.confinement import CannotConfine, Confinement

# The child gets this very ipuopts, and the working folder stays off its path until the user's code is imported.
_START = """\
import sys
sys.path[:] = [sys.argv[1], *filter(None, sys.path)]
import ipuopts
del sys.path[0]
from ipuopts.processes.guard import main
main(int(sys.argv[2]), int(sys.argv[3]))
"""
_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.abspath(ipuopts.__file__)))
_SECONDS_TO_CLEAN_UP = 30.0
POLL_SECONDS = 0.05


class _EventUnpickler(pickle.Unpickler):
    def persistent_load(self, text: str) -> str:
        return text


class Supervised:
    """A worker process, behind its guard. It needs POSIX."""

    def __init__(self, guard: subprocess.Popen[bytes], events: IO[bytes]) -> None:
        self._guard, self._events = guard, events
        self._read = 0
        self._worker: int | None = None
        self._status: int | None = None
        self.was_refused_network = False

    @classmethod
    def start(
        cls,
        work: Callable[..., None],
        arguments: Sequence[object],
        output: IO[bytes] | int,
        environment: Mapping[str, str] | None = None,
        confinement: Confinement | None = None,
    ) -> Supervised:
        """Call `work(send, *arguments)` in a new interpreter, with both of its output streams going to `output`."""
        # Nameless files, unlike pipes, never block a writer, and they vanish however the command ends.
        events = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        with tempfile.TemporaryFile() as task:
            pickle.dump(confinement, task)
            pickle.dump((work, arguments), task)
            task.seek(0)
            descriptors = task.fileno(), events.fileno()
            guard = subprocess.Popen(
                [sys.executable, "-u", "-c", _START, _PACKAGE_PARENT, *map(str, descriptors)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=descriptors,
                env=_without_stand_ins(os.environ if environment is None else environment),
                start_new_session=True,
            )
        return cls(guard, events)

    @property
    def has_ended(self) -> bool:
        """Ask this before `events`, which then holds all that the worker sent."""
        return self._guard.poll() is not None

    @property
    def status(self) -> int:
        """The exit status of a worker that has ended, or the negative number of the signal that killed it."""
        return self._guard.returncode if self._status is None else self._status

    @property
    def signal_name(self) -> str | None:
        """The signal that killed a worker that has ended, if one did."""
        if self.status >= 0:
            return None
        return next((known.name for known in signal.Signals if known == -self.status), f"signal {-self.status}")

    def events(self) -> list[dict[str, Any]]:
        """Return the keyword arguments of each `send` since the last call. Raises `CannotConfine` if it never ran."""
        descriptor = self._events.fileno()
        *lines, _ = os.pread(descriptor, os.fstat(descriptor).st_size - self._read, self._read).split(b"\n")
        self._read += sum(len(line) + 1 for line in lines)
        events = [_EventUnpickler(io.BytesIO(base64.b64decode(line))).load() for line in lines]
        for event in events:
            if "cannot_confine" in event:
                raise CannotConfine(event["cannot_confine"])
            self.was_refused_network |= event.pop("was_refused_network", False)
            self._worker, self._status = event.pop("worker", self._worker), event.pop("status", self._status)
        return [event for event in events if event]

    def send_signal(self, number: int) -> None:
        """Signal the worker alone, and not the processes that it has started."""
        if self._worker is not None and not self.has_ended:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._worker, number)

    def stop(self) -> None:
        """End the worker and all its descendants, and remove their temporary files."""
        assert self._guard.stdin is not None
        self._guard.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._guard.wait(_SECONDS_TO_CLEAN_UP)
        with contextlib.suppress(ProcessLookupError, PermissionError):  # in case the guard itself was killed
            os.killpg(self._guard.pid, signal.SIGKILL)
        self._guard.wait()
        self._events.close()


def _without_stand_ins(environment: Mapping[str, str]) -> dict[str, str]:
    """A command started under `ipuopts run` inherits their folders, and a compile would take them for the SDK."""
    ours = os.path.join(_PACKAGE_PARENT, "ipuopts", "")
    folders = [folder for folder in environment.get("PYTHONPATH", "").split(os.pathsep) if not folder.startswith(ours)]
    return {**environment, "PYTHONPATH": os.pathsep.join(folders)} if "PYTHONPATH" in environment else dict(environment)


@contextlib.contextmanager
def noting_signals(note: Callable[[int], None]) -> Iterator[None]:
    """Only note a signal to stop, so that it never lands between starting a process and remembering it."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if os.name == "posix" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    with contextlib.ExitStack() as stack:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, number, signal.signal(number, lambda caught, frame: note(caught)))
        yield
