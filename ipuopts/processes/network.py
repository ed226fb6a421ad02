"""Let a worker use the network until it says so, and then refuse it to all of its threads and processes at once.

The guard has the kernel ask it about each new socket and connection. Its worker inherits that, and so does whatever the
worker starts. Unix sockets are no network, and a loader's workers need them.
"""

from __future__ import annotations

import contextlib
import errno
import mmap
import os
import re
import signal
import socket
import struct
import sys
import threading
from typing import Callable, Iterator

from ipuopts.processes import kernel

if sys.platform != "win32":
    import fcntl

_REFUSED = errno.ENETUNREACH
_AF_NETLINK = 16  # how a program asks the kernel for the machine's addresses
_INTERNET_ADDRESS_SIZES = (16, 28, 128)
_LOCAL_PROTOCOLS = (b"UNIX", b"NETLINK")

# From linux/seccomp.h. A question is an id, a process, flags, the call, a processor, an address and six arguments.
_QUESTION, _ANSWER = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_RECEIVE, _SEND, _GO_ON = 0xC0502100, 0xC0182101, 1
_FIRST_LINUX_TO_GO_ON = (5, 5)


class Gate:
    """The guard makes it before it forks the worker. Raises `OSError` where the network cannot be refused at all."""

    def __init__(self) -> None:
        self._guard = os.getpid()
        self._is_shut = mmap.mmap(-1, 1)  # shared with the worker
        self._questions: int | None = None
        if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= _FIRST_LINUX_TO_GO_ON:
            with contextlib.suppress(OSError):  # a container's runtime may be the one listener that is allowed
                connections = kernel.ByArgument(2, dict.fromkeys(_INTERNET_ADDRESS_SIZES, kernel.ASK), kernel.ALLOW)
                self._questions = kernel.filter_calls({**_on_sockets(kernel.ASK), "connect": connections}, asks=True)
        if self._questions is None:
            kernel.filter_calls(_on_sockets(kernel.FAIL + _REFUSED))

    @property
    def is_shut_from_the_start(self) -> bool:
        return self._questions is None

    def attend(self, on_first_refusal: Callable[[], None]) -> None:
        """Have the guard answer the kernel from now on."""
        if self._questions is not None:
            threading.Thread(target=self._answer, args=(self._questions, on_first_refusal), daemon=True).start()

    def _answer(self, questions: int, on_first_refusal: Callable[[], None]) -> None:
        has_refused = False
        while True:
            with contextlib.suppress(FileNotFoundError, InterruptedError):  # the caller has gone
                question = bytearray(_QUESTION.size)
                fcntl.ioctl(questions, _RECEIVE, question)
                identity, process, _, call, _, _, descriptor, *_ = _QUESTION.unpack(question)
                is_local = call == kernel.CALLS["connect"] and not _is_network(process, descriptor)
                is_refused = bool(self._is_shut[0]) and not is_local
                if is_refused and not has_refused:
                    has_refused = True
                    on_first_refusal()
                fcntl.ioctl(
                    questions, _SEND, _ANSWER.pack(identity, 0, *((-_REFUSED, 0) if is_refused else (0, _GO_ON)))
                )

    def leave_to_the_guard(self) -> None:
        """In the worker: a call then fails if the guard dies, and does not wait for ever."""
        if self._questions is not None:
            os.close(self._questions)

    def shut(self) -> None:
        """In the worker: refuse new connections, and end those that are open in any of its processes.

        A process whose connections are out of reach, as in a container, is ended with them.
        """
        self._is_shut[0] = 1
        ended: set[int] = set()  # a forked process shares its parent's sockets
        for process in (os.getpid(), *kernel.descendants(self._guard)):
            try:
                for descriptor, identity in _network_sockets(process):
                    if identity not in ended and _end_connection(process, descriptor):
                        ended.add(identity)
            except OSError:  # it has ended, or the system keeps us from its sockets
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)


def _on_sockets(action: int) -> dict[str, int | kernel.ByArgument]:
    local = dict.fromkeys((socket.AF_UNIX, _AF_NETLINK), kernel.ALLOW)
    # A ring makes sockets with no call of its own. Programs do without one where the kernel has none.
    return {"socket": kernel.ByArgument(0, local, action), "io_uring_setup": kernel.FAIL + errno.ENOSYS}


def _is_network(process: int, descriptor: int) -> bool:
    try:
        return not os.getxattr(f"/proc/{process}/fd/{descriptor}", "system.sockprotoname").startswith(_LOCAL_PROTOCOLS)
    except OSError as error:
        return error.errno != errno.ENOENT  # which says that it has been closed


def _network_sockets(process: int) -> Iterator[tuple[int, int]]:
    """Yield the descriptor and the inode of each."""
    for name in os.listdir(f"/proc/{process}/fd"):
        with contextlib.suppress(FileNotFoundError):
            link = re.fullmatch(r"socket:\[(\d+)\]", os.readlink(f"/proc/{process}/fd/{name}"))
            if link and _is_network(process, int(name)):
                yield int(name), int(link[1])


def _end_connection(process: int, descriptor: int) -> bool:
    """Shut a socket down. Returns false if the process has closed it meanwhile."""
    try:
        copy = os.dup(descriptor) if process == os.getpid() else _copy_from(process, descriptor)
    except OSError as error:
        if error.errno != errno.EBADF:
            raise
        return False
    with contextlib.suppress(OSError):  # one that is not connected complains, and is shut all the same
        kernel.call("shutdown", copy, socket.SHUT_RDWR)
    os.close(copy)
    return True


def _copy_from(process: int, descriptor: int) -> int:
    handle = kernel.system_call("pidfd_open", process, 0)
    try:
        return kernel.system_call("pidfd_getfd", handle, descriptor, 0)
    finally:
        os.close(handle)
