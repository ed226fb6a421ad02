"""The process between the command and a worker. However either ends, it takes all of the worker's processes along.

The command holds the other end of the guard's standard input, so even its SIGKILL shows here as end of file. A thread
in the worker could not do this: the compiler may hold the GIL for hours.
"""

from __future__ import annotations

import base64
import contextlib
import faulthandler
import io
import os
import pickle
import select
import shutil
import signal
import stat
import sys
import tempfile
from typing import IO, Callable

from ipuopts.processes import kernel
from ipuopts.processes.confinement import CannotConfine, Enclosure, as_the_user_sees

_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.05


class _EventPickler(pickle.Pickler):
    def persistent_id(self, thing: object) -> str | None:
        """Every text in an event names the user's files, and not the copies that a confined worker may have."""
        return as_the_user_sees(thing) if type(thing) is str and as_the_user_sees(thing) != thing else None


def main(task_descriptor: int, event_descriptor: int) -> None:
    """Run as the leader of a new session, with the pickled task in one file and events going to the other."""

    def send(**event: object) -> None:
        data = io.BytesIO()
        _EventPickler(data).dump(event)
        os.write(event_descriptor, base64.b64encode(data.getvalue()) + b"\n")

    stops: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stops.append(number))
    with contextlib.suppress(OSError):  # on Linux, even a descendant that has left the group then becomes our child
        kernel.call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    task = open(task_descriptor, "rb")  # noqa: SIM115
    confinement = pickle.load(task)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(os.killpg, os.getpid(), signal.SIGKILL)
        scratch = os.path.realpath(tempfile.mkdtemp(prefix="ipuopts-"))  # a killed compile leaves gigabytes
        cleanup.callback(_remove, scratch)
        try:
            enclosure = None if confinement is None else Enclosure(confinement, scratch)
            if enclosure is not None:
                cleanup.callback(enclosure.remove_empty_caches)
                enclosure.make_real_folders()
        except CannotConfine as error:
            return send(cannot_confine=str(error), status=1)
        cleanup.callback(_kill_descendants)
        worker = os.fork()
        if worker != 0:
            send(worker=worker)
            if enclosure is not None and enclosure.gate is not None:
                enclosure.gate.attend(lambda: send(was_refused_network=True))
            return _wait_for(worker, stops, send)
        cleanup.pop_all()  # that is the guard's work
    _work(task, scratch, enclosure, send)


def _wait_for(worker: int, stops: list[int], send: Callable[..., None]) -> None:
    while not stops and not select.select([0], [], [], _POLL_SECONDS)[0]:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == worker:
            return send(status=-os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))
    os.kill(worker, signal.SIGKILL)
    os.waitpid(worker, 0)


def _work(task: IO[bytes], scratch: str, enclosure: Enclosure | None, send: Callable[..., None]) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    temporary = os.environ["TMPDIR"] = tempfile.tempdir = os.path.join(scratch, "tmp")
    os.mkdir(temporary)
    sys.argv[1:] = []  # the user's module may parse them
    faulthandler.enable()
    try:
        if enclosure is not None:
            enclosure.enter(temporary)
    except CannotConfine as error:
        send(cannot_confine=str(error))
        sys.exit(1)
    with task:  # only now, since an import may start a thread
        work, arguments = pickle.load(task)
    work(send, *arguments)


def _kill_descendants() -> None:
    while descendants := kernel.descendants(os.getpid()):  # the orphans of one round are our children in the next
        for process in descendants:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        os.waitpid(descendants[0], 0)


def _remove(scratch: str) -> None:
    """An overlay leaves folders that even their owner may not enter, and so may a script."""
    for parent, folders, _ in os.walk(scratch):
        for folder in (os.path.join(parent, name) for name in folders):
            if not os.path.islink(folder):
                with contextlib.suppress(OSError):
                    os.chmod(folder, stat.S_IRWXU)
    shutil.rmtree(scratch, ignore_errors=True)
