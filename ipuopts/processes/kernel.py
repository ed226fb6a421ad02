"""The calls of Linux that Python's `os` lacks, and what /proc says of processes."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import struct
from dataclasses import dataclass
from typing import Mapping, Sequence

_LIBC = ctypes.CDLL(None, use_errno=True) if os.name == "posix" else None
_PR_SET_NO_NEW_PRIVS = 38

# Calls from Linux 5.1 on have one number on every processor. Of the older ones, ARM has only the `*at` forms.
_NEW_CALLS = {
    "io_uring_setup": 425, "pidfd_open": 434, "pidfd_getfd": 438, "landlock_create_ruleset": 444,
    "landlock_add_rule": 445, "landlock_restrict_self": 446, "fchmodat2": 452, "setxattrat": 463, "removexattrat": 466,
}  # fmt: skip
_OLD_CALLS = {
    "x86_64": {
        "socket": 41, "connect": 42, "truncate": 76, "chmod": 90, "fchmod": 91, "chown": 92, "fchown": 93, "lchown": 94,
        "utime": 132, "setxattr": 188, "lsetxattr": 189, "fsetxattr": 190, "removexattr": 197, "lremovexattr": 198,
        "fremovexattr": 199, "utimes": 235, "fchownat": 260, "futimesat": 261, "fchmodat": 268, "utimensat": 280,
        "seccomp": 317,
    },
    "aarch64": {
        "setxattr": 5, "lsetxattr": 6, "fsetxattr": 7, "removexattr": 14, "lremovexattr": 15, "fremovexattr": 16,
        "truncate": 45, "fchmod": 52, "fchmodat": 53, "fchownat": 54, "fchown": 55, "utimensat": 88, "socket": 198,
        "connect": 203, "seccomp": 277,
    },
}  # fmt: skip
_MACHINE = os.uname().machine if os.name == "posix" else ""
CALLS = {**_NEW_CALLS, **_OLD_CALLS.get(_MACHINE, {})}

# What a filter does with a call. FAIL is added to an `errno`, and alone makes the call succeed with no effect.
ALLOW, ASK, FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_LOAD, _SKIP_UNLESS_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ARGUMENTS_OFFSET = 16
_SET_FILTER, _NEW_LISTENER = 1, 8


@dataclass(frozen=True)
class ByArgument:
    """An action that depends on one argument of the call."""

    position: int
    actions: Mapping[int, int]  # by the argument's value
    otherwise: int | ByArgument


def call(function: str, *arguments: int | str | bytes | None) -> int:
    """Call a function of the C library, and raise `OSError` if it fails."""
    words = [
        ctypes.c_long(one) if isinstance(one, int) else os.fsencode(one) if isinstance(one, str) else one
        for one in arguments
    ]
    if not hasattr(_LIBC, function):
        raise OSError(errno.ENOSYS, f"this system has no {function}")
    result: int = getattr(_LIBC, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def system_call(name: str, *arguments: int | bytes | None) -> int:
    """Call the kernel where the C library may have no function for it."""
    if _MACHINE not in _OLD_CALLS or os.uname().sysname != "Linux":
        raise OSError(errno.ENOSYS, "this needs Linux on x86-64 or ARM64")
    return call("syscall", CALLS[name], *arguments)


def forgo_privileges() -> None:
    """The kernel lets a user restrict only a process that can gain no rights, as by `sudo`."""
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def filter_calls(actions: Mapping[str, int | ByArgument], asks: bool = False) -> int:
    """Have seccomp treat these calls so, in this thread and all that it starts from now on.

    With `asks`, returns the descriptor on which the calls that get `ASK` arrive.
    """
    program = [_step(_LOAD, 0)]
    for name, action in actions.items():
        if name in CALLS:
            steps = _steps_for(action)
            program += [_step(_SKIP_UNLESS_EQUAL, CALLS[name], len(steps)), *steps]
    program.append(_step(_RETURN, ALLOW))
    code = ctypes.create_string_buffer(b"".join(program))
    forgo_privileges()
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    return system_call("seccomp", _SET_FILTER, _NEW_LISTENER if asks else 0, header)


def _steps_for(action: int | ByArgument) -> Sequence[bytes]:
    if isinstance(action, int):
        return [_step(_RETURN, action)]
    steps = [_step(_LOAD, _ARGUMENTS_OFFSET + 8 * action.position)]
    for value, outcome in action.actions.items():
        steps += [_step(_SKIP_UNLESS_EQUAL, value, 1), _step(_RETURN, outcome)]
    return [*steps, *_steps_for(action.otherwise)]


def _step(operation: int, value: int, skipped: int = 0) -> bytes:
    return struct.pack("HBBI", operation, 0, skipped, value)


def descendants(ancestor: int) -> list[int]:
    """Return the processes below one, generation by generation. Without /proc there are none."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdecimal, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            children.setdefault(int(file.read().rpartition(b")")[2].split()[1]), []).append(int(name))
    found = children.pop(ancestor, [])
    for process in found:
        found += children.pop(process, [])
    return found
