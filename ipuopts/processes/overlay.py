"""Give this process a view of the whole machine in which every write lands in a scratch layer. It needs Linux.

The view is built in a mount namespace of its own, with an overlay on each file system, and then becomes the root.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shutil
import stat
import struct
from pathlib import Path
from typing import Iterable, Iterator, Sequence

from ipuopts.processes.kernel import call

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _MOVE, _RECURSIVE, _UNBINDABLE, _PRIVATE = 1, 32, 4096, 8192, 16384, 1 << 17, 1 << 18
_LOCKED_FLAGS = 2 | 4 | 8  # nosuid, nodev and noexec, which a remount must repeat
_DETACH = 2
_DISKS = ("ext4", "xfs", "btrfs")  # fit to hold the layer, unlike NFS or a container's own overlay
_MOST_BYTES_COPIED = 2**27
_MOST_ENTRIES = 2000  # of the working folder, that are searched for shared folders
_CAPABILITIES = struct.pack("Ii", 0x20080522, 0)  # the header that names this process
_MAY_MOUNT = 1 << 21


def is_available(scratch: str) -> bool:
    """Try in another process, since some systems let a user enter a namespace and do nothing there."""
    trial = os.fork()
    if trial == 0:
        try:
            _enter_namespace()
            view = _View(os.path.join(scratch, "trial"), ())
            os._exit(0 if view.overlay(os.path.dirname(__file__), view.root) else 1)
        finally:
            os._exit(1)
    return os.waitpid(trial, 0)[1] == 0


def enter(scratch: str, real_folders: Iterable[str], named_paths: Iterable[str]) -> None:
    """Make the view this process's root. Only writes below `real_folders` reach the machine."""
    here, is_root, busy_folders = os.getcwd(), os.geteuid() == 0, _busy_folders(named_paths)
    _enter_namespace()
    view = _View(os.path.join(scratch, "view"), busy_folders)
    view.show("/")
    for folder in real_folders:
        _mount(folder, view.root + folder, _BIND | _RECURSIVE)
    os.chdir(view.root)
    _mount(".", "/", _MOVE)
    os.chroot(".")
    os.chdir(here)
    if not is_root:
        _keep_capabilities(0)  # the namespace gave it root's, which ignore a file's mode


def cover(real_folders: Iterable[str]) -> None:
    """Send later writes below these folders to the layer as well. It needs the `right_to_mount`."""
    for folder in real_folders:
        call("umount2", folder, _DETACH)


@contextlib.contextmanager
def right_to_mount() -> Iterator[None]:
    """Take up the one right that `enter` has put by. Forked processes have it too, and only so show their sockets."""
    if os.geteuid() == 0:
        yield
        return
    _keep_capabilities(_MAY_MOUNT)
    try:
        yield
    finally:
        _keep_capabilities(0)


def _keep_capabilities(in_effect: int) -> None:
    call("capset", _CAPABILITIES, struct.pack("6I", in_effect, _MAY_MOUNT, 0, 0, 0, 0))


def _enter_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    try:
        call("unshare", _NEW_MOUNTS)  # for root, who thus keeps its rights to other users' files
    except PermissionError:
        call("unshare", _NEW_USERS | _NEW_MOUNTS)
        for name, text in ("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1"):
            Path("/proc/self", name).write_text(text)
    _mount(None, "/", _PRIVATE | _RECURSIVE)  # or the mounts that follow would show on the machine


def _mount(source: str | None, target: str, flags: int, kind: str | None = None, options: str | None = None) -> None:
    call("mount", source, target, kind, flags, options)


def is_within(path: str, folder: str) -> bool:
    """Say whether an absolute path is a folder or lies below it."""
    return (path + os.sep).startswith(os.path.join(folder, ""))


def _mounts() -> dict[str, str]:
    """Return the kind of file system at each mount point."""
    kinds = {}
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        point = re.sub(rb"\\(\d{3})", lambda octal: bytes([int(octal[1], 8)]), line.split()[4])
        kinds[os.fsdecode(point)] = os.fsdecode(line.partition(b" - ")[2].split()[0])
    return kinds


class _View:
    def __init__(self, folder: str, busy_folders: Sequence[str]) -> None:
        self._mounts = _mounts()
        self._folder, self.root = folder, os.path.join(folder, "root")
        self._numbers, self._bytes_left = itertools.count(), _MOST_BYTES_COPIED
        self._busy_folders = busy_folders
        os.mkdir(folder)
        if self._kind_of(folder) in _DISKS:
            _mount(folder, folder, _BIND)
        else:
            _mount("ipuopts", folder, 0, "tmpfs")
        os.mkdir(self.root)
        _mount(self.root, self.root, _BIND)
        _mount(None, self.root, _UNBINDABLE)  # so that the view never holds itself
        # `volatile` spares a sync of the whole disk at the end. Linux before 5.10 knows none of these.
        try:
            os.setxattr(folder, "trusted.ipuopts", b"")
            self._options = (",volatile,redirect_dir=on", "")
        except OSError:
            self._options = (",volatile,userxattr", "")

    def _kind_of(self, path: str) -> str:
        points = (point for point in self._mounts if is_within(path, point))
        return self._mounts.get(max(points, key=len, default=""), "")

    def _mounts_below(self, path: str) -> list[str]:
        """Return the nearest ones."""
        below = [point for point in self._mounts if point != path and is_within(point, path)]
        return [point for point in below if not any(other != point and is_within(point, other) for other in below)]

    def show(self, path: str) -> None:
        """Put a file or folder, and all below it, into the view. What can have no overlay is read-only."""
        target, below = self.root + path, self._mounts_below(path)
        if path == "/proc":
            return _mount(path, target, _BIND | _RECURSIVE)
        is_device = is_within(path, "/sys") or (is_within(path, "/dev") and not is_within(path, "/dev/shm"))
        holds_files = not is_device and self._kind_of(path) != "autofs" and os.path.isdir(path)
        if not (holds_files and self.overlay(path, target)):
            if holds_files and below and os.access(path, os.R_OK | os.X_OK):
                return self._show_each_entry(path)
            _mount(path, target, _BIND | _RECURSIVE)
            _mount(None, target, _BIND | _REMOUNT | _READ_ONLY | os.statvfs(target).f_flag & _LOCKED_FLAGS)
        for point in filter(os.path.exists, below):  # the script cannot reach the others either
            self.show(point)

    def _show_each_entry(self, folder: str) -> None:
        """In a user namespace, a folder with a mount below it can have no overlay. So it is made anew."""
        target = self.root + folder
        if folder != "/" and folder in self._mounts:  # what is there now may be read-only, or the real thing
            _mount(self._new_folder(), target, _BIND)
        for entry in os.scandir(folder):
            copy = self.root + entry.path
            with contextlib.suppress(FileNotFoundError, PermissionError):  # it has just gone, or is another user's
                if entry.is_symlink():
                    os.symlink(os.readlink(entry), copy)
                elif entry.is_dir():
                    os.mkdir(copy)
                    self._show_or_hide(entry.path)
                elif entry.is_file() and os.access(entry, os.W_OK) and entry.stat().st_size <= self._bytes_left // 2:
                    self._bytes_left -= entry.stat().st_size
                    shutil.copy2(entry, copy)
                else:
                    Path(copy).touch()
                    self._show_or_hide(entry.path)

    def _show_or_hide(self, path: str) -> None:
        try:
            self.show(path)
        except OSError:  # such as a dead network drive; a half-made mount could be writable
            with contextlib.suppress(OSError):
                while True:
                    call("umount2", self.root + path, _DETACH)

    def _new_folder(self) -> str:
        folder = os.path.join(self._folder, str(next(self._numbers)))
        os.mkdir(folder)
        return folder

    def overlay(self, path: str, target: str) -> bool:
        """Mount an overlay of one folder, and say whether the system allowed it."""
        layer, work = self._new_folder(), self._new_folder()
        for folder in self._busy_folders:
            if is_within(folder, path):
                os.makedirs(os.path.join(layer, os.path.relpath(folder, path)), exist_ok=True)
        os.chmod(layer, stat.S_IMODE(os.stat(path).st_mode) | stat.S_IRWXU)
        lower, layer, work = (re.sub(r"[\\,:]", r"\\\g<0>", folder) for folder in (path, layer, work))
        for more in self._options:
            with contextlib.suppress(OSError):
                _mount("ipuopts", target, 0, "overlay", f"lowerdir={lower},upperdir={layer},workdir={work}{more}")
                return True
        return False


def _busy_folders(named_paths: Iterable[str]) -> Sequence[str]:
    """Return the folders that the layer must have from the start, as scripts write there.

    In a user namespace the kernel cannot copy up a folder of another owner or group, as a team's folder is.
    """
    if os.geteuid() == 0:
        return []
    likely: list[str] = []
    folders, entries_left = [os.getcwd()], _MOST_ENTRIES
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as listing:
            entries = list(itertools.islice(listing, entries_left))
            entries_left -= len(entries)
            folders += [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
    for path in map(os.path.realpath, (os.curdir, os.path.expanduser("~"), "/var/tmp", *named_paths)):
        while not os.path.isdir(path):
            path = os.path.dirname(path)
        likely += [path] if os.access(path, os.W_OK) else []
    return [*filter(_is_shared, folders), *likely]


def _is_shared(folder: str) -> bool:
    with contextlib.suppress(OSError):
        status = os.stat(folder)
        return (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()) and os.access(folder, os.W_OK)
    return False
