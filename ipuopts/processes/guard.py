"""The process between the command and a worker. However either ends, it takes all of the worker's processes along.

The command holds the other end of the guard's standard input, so even its SIGKILL shows here as end of file. A thread
in the worker could not do this: the compiler may hold the GIL for hours.
"""

from __future__ import annotations

import base64
import contextlib
import faulthandler
import os
import pickle
import select
import shutil
import signal
import sys
import tempfile
from typing import Callable

_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.05


def main(task_descriptor: int, event_descriptor: int) -> None:
    """Run as the leader of a new session, with the pickled task in one file and events going to the other."""

    def send(**event: object) -> None:
        os.write(event_descriptor, base64.b64encode(pickle.dumps(event)) + b"\n")

    stops: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stops.append(number))
    _adopt_orphans()
    scratch = tempfile.mkdtemp(prefix="ipuopts-")  # a killed compile leaves gigabytes of temporary files
    worker = os.fork()
    if worker == 0:
        return _work(task_descriptor, scratch, send)
    try:
        send(worker=worker)
        while not stops and not select.select([0], [], [], _POLL_SECONDS)[0]:
            ended, status = os.waitpid(-1, os.WNOHANG)
            if ended == worker:
                return send(status=-os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))
        os.kill(worker, signal.SIGKILL)
        os.waitpid(worker, 0)
    finally:
        try:
            _kill_orphans()
            shutil.rmtree(scratch, ignore_errors=True)
        finally:
            os.killpg(os.getpid(), signal.SIGKILL)


def _work(task_descriptor: int, scratch: str, send: Callable[..., None]) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.environ["TMPDIR"] = tempfile.tempdir = scratch
    sys.argv[1:] = []  # the user's module may parse them
    faulthandler.enable()
    with open(task_descriptor, "rb") as file:
        work, arguments = pickle.load(file)
    work(send, *arguments)


def _adopt_orphans() -> None:
    """On Linux, even a descendant that has left the process group becomes our child when its parent dies."""
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _kill_orphans() -> None:
    while children := _children():  # each round's deaths hand us the next generation
        for child in children:
            os.kill(child, signal.SIGKILL)
        for child in children:
            os.waitpid(child, 0)


def _children() -> list[int]:
    children = []
    for name in filter(str.isdecimal, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(name))
    return children
