"""Where there can be no overlay: have the kernel deny writes, and move this process into a copy of its folder.

Linux does that with Landlock, and macOS with its sandbox.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import json
import os
import shutil
import struct
from pathlib import Path
from typing import Collection, Iterable

from ipuopts.processes import kernel

# Landlock's rights, from linux/landlock.h. The second version added moving between folders, and the third truncating.
_WRITE, _REMOVE_FILE, _MAKE_FILE, _MOVE, _TRUNCATE = 1 << 1, 1 << 5, 1 << 8, 1 << 13, 1 << 14
_REMOVE_OR_MAKE_ANYTHING = sum(1 << bit for bit in range(4, 13))
_SIGNALS_VERSION, _SCOPE_SIGNALS = 6, 2
_THREADS_VERSION, _ALL_THREADS = 8, 8
_ASK_VERSION = _PATH_RULE = 1
_ATTRIBUTE_CALLS = ("chmod", "chown", "utime", "xattr")  # parts of their names

_MOST_ENTRIES, _MOST_BYTES = 2000, 2**27  # of the copy


def landlock_version() -> int:
    """Return 0 where there is no Landlock."""
    try:
        return kernel.system_call("landlock_create_ruleset", None, 0, _ASK_VERSION)
    except OSError:
        return 0


def deny_writes(real_folders: Iterable[str]) -> None:
    """Let this process, and all that it starts, write only below these folders. A later call can only narrow that."""
    version = landlock_version()
    handled = _WRITE | _REMOVE_OR_MAKE_ANYTHING | (_MOVE if version > 1 else 0) | (_TRUNCATE if version > 2 else 0)
    rights = {
        **dict.fromkeys(("/dev", "/proc"), _WRITE),
        "/dev/stderr": _WRITE | _TRUNCATE,
        "/dev/shm": _WRITE | _TRUNCATE | _MAKE_FILE | _REMOVE_FILE,  # a loader's workers share their batches there
        **dict.fromkeys(real_folders, handled),
    }
    rules = kernel.system_call("landlock_create_ruleset", struct.pack("Q", handled), 8, 0)
    for path, allowed in rights.items():
        with contextlib.suppress(OSError):  # then nothing is allowed there
            _allow(rules, path, allowed & handled)
    _restrict(rules, _ALL_THREADS if version >= _THREADS_VERSION else 0)
    kernel.filter_calls(_unseen_by_landlock(sees_truncation=bool(handled & _TRUNCATE)))


def _unseen_by_landlock(sees_truncation: bool) -> dict[str, int | kernel.ByArgument]:
    """A change of mode, owner or time is skipped and not denied, since copying a file makes one."""
    skip, deny = kernel.FAIL, kernel.FAIL + errno.EACCES
    actions: dict[str, int | kernel.ByArgument] = {
        name: skip for name in kernel.CALLS if any(part in name for part in _ATTRIBUTE_CALLS)
    }
    # `Path.touch` first sets a path's time to now, and makes the file only if that fails.
    no_path, no_time = (1, {0: skip}), (2, {0: deny})
    actions["utimensat"] = kernel.ByArgument(*no_path, otherwise=kernel.ByArgument(*no_time, otherwise=skip))
    return actions if sees_truncation else {**actions, "truncate": deny}


def deny_signals(denies_writes: bool) -> None:
    """Where the kernel can, keep this process from killing any that it has not started, as a script's `pkill` would.

    Beside `deny_writes`, every ruleset must allow moving files between folders. Alone it must not name that right,
    since a process with any rule on files may unmount nothing.
    """
    if landlock_version() >= _SIGNALS_VERSION:
        handled = _MOVE if denies_writes else 0
        rules = kernel.system_call("landlock_create_ruleset", struct.pack("3Q", handled, 0, _SCOPE_SIGNALS), 24, 0)
        if handled:
            _allow(rules, os.sep, handled)
        _restrict(rules, 0)


def _allow(rules: int, path: str, rights: int) -> None:
    place = os.open(path, os.O_PATH)
    try:
        kernel.system_call("landlock_add_rule", rules, _PATH_RULE, struct.pack("=Qi", rights, place), 0)
    finally:
        os.close(place)


def _restrict(rules: int, flags: int) -> None:
    kernel.forgo_privileges()
    kernel.system_call("landlock_restrict_self", rules, flags)
    os.close(rules)


def deny_on_macos(real_folders: Iterable[str], allows_network: bool) -> None:
    """Enter the sandbox, which cannot be narrowed later."""
    paths = " ".join(f"(subpath {json.dumps(folder, ensure_ascii=False)})" for folder in ("/dev", *real_folders))
    profile = f"(version 1) (allow default) (deny file-write*) (allow file-write* {paths})"
    if not allows_network:
        profile += ' (deny network-outbound (remote ip "*:*"))'
    kernel.call("sandbox_init", profile, 0, bytes(ctypes.sizeof(ctypes.c_void_p)))


def copy_working_folder(root: str, linked: Collection[str]) -> None:
    """Copy the working folder to its own path below `root`, nearest files first, and go there.

    Links stand for what is around it, for what is too large to copy, and for the folders in `linked`.
    """
    here = Path.cwd()
    os.makedirs(root + str(here))
    for folder in here.parents:
        for entry in _entries(str(folder)):
            with contextlib.suppress(FileExistsError):
                os.symlink(entry.path, root + entry.path)
    folders, entries_left, bytes_left = [str(here)], _MOST_ENTRIES, _MOST_BYTES
    for name in folders:
        entries = _entries(name)
        if name != str(here):
            if len(entries) > entries_left:
                os.symlink(name, root + name)
                continue
            os.mkdir(root + name)
            entries_left -= len(entries)
        for entry in entries:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                if entry.is_symlink():
                    os.symlink(os.readlink(entry), root + entry.path)
                elif entry.is_dir() and entry.path not in linked and not _is_only_read(entry.path):
                    folders.append(entry.path)
                elif entry.is_file() and entry.stat().st_size <= bytes_left // 2:
                    bytes_left -= entry.stat().st_size
                    shutil.copy2(entry, root + entry.path)
                else:
                    os.symlink(entry.path, root + entry.path)
    os.chdir(root + str(here))
    os.environ["PWD"] = os.getcwd()


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _is_only_read(folder: str) -> bool:
    """A repository's history, an environment or a mounted data set would use up the copy's budget."""
    is_environment = os.path.exists(os.path.join(folder, "pyvenv.cfg"))
    return is_environment or os.path.basename(folder) == ".git" or os.path.ismount(folder)
