"""Put fixed files on disk, so that no interruption loses a value and no other run loses its edit."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import sys
from pathlib import Path
from typing import Iterator, Mapping

from ipuopts.files import written_beside

if sys.platform != "win32":
    import fcntl


class ChangedMeanwhile(Exception):
    """A file is no longer what its fixes were worked out from. Nothing has been written."""


def save(old: Mapping[str, bytes], new: Mapping[str, bytes]) -> None:
    """Write the files in the order of `new`. Whatever can fail is done for all of them before the first changes."""
    with contextlib.ExitStack() as held:
        # Every run locks in one order, and hard links to one file share one lock.
        for _, path in sorted({(os.stat(path).st_dev, os.stat(path).st_ino): path for path in new}.items()):
            held.enter_context(_locked(path))
        for path in new:
            if Path(path).read_bytes() != old[path]:
                raise ChangedMeanwhile(path)
        copies = {}
        for path, data in new.items():
            try:
                copies[path] = held.enter_context(written_beside(path, data))
            except OSError as error:  # the user knows the file, and not its copy
                raise OSError(error.errno, error.strerror, path) from None
        for path, copy in copies.items():
            if _can_stand_for(copy, path):
                os.replace(copy, path)
            else:  # the copy is still there if this is cut short
                with open(path, "r+b") as file:
                    file.write(new[path])
                    file.truncate()
                    os.fsync(file.fileno())


@contextlib.contextmanager
def _locked(path: str) -> Iterator[None]:
    if not os.stat(path).st_mode & 0o222 or not os.access(path, os.W_OK):  # root could write it all the same
        raise PermissionError(errno.EACCES, "it is read-only", path)
    if sys.platform == "win32":
        yield
        return
    with open(path, "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _can_stand_for(copy: str, path: str) -> bool:
    """Give the copy the file's owner, mode and attributes, and say whether it can then take the file's place."""
    status = os.stat(path)
    if status.st_nlink > 1:
        return False
    try:
        if sys.platform != "win32":
            os.chown(copy, status.st_uid, status.st_gid)
        shutil.copystat(path, copy)
    except PermissionError:
        return False
    os.utime(copy)
    return True
