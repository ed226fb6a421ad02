"""Write a file so that a reader sees the old one or the new one, never a part, however the writer ends."""

from __future__ import annotations

import contextlib
import functools
import os
import stat
from typing import Callable, Iterator


def write_atomically(path: str, data: bytes) -> None:
    """Replace the file's content. A symlink is followed, and an existing file keeps its permissions."""
    target = os.path.realpath(path)
    with written_beside(target, data) as scratch:
        os.replace(scratch, target)


def create_atomically(path: str, data: bytes) -> bool:
    """Write a new file. If the name is taken, even while this is writing, change nothing and return false."""
    if os.path.lexists(path):
        return False
    with written_beside(path, data) as scratch:
        try:
            os.link(scratch, path)
        except OSError:
            if os.path.lexists(path):
                return False
            os.replace(scratch, path)  # a mounted bucket has no hard links
    return True


@contextlib.contextmanager
def written_beside(target: str, data: bytes) -> Iterator[str]:
    """Write the data to a scratch file beside the target, give its path, and remove it if it is then still there."""
    scratch = os.path.join(os.path.dirname(target), f".{os.urandom(16).hex()}.part")
    try:
        with open(scratch, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                os.chmod(scratch, stat.S_IMODE(os.stat(target).st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield scratch
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(scratch)


def reading_once(most_bytes: int) -> Callable[[str], bytes]:
    """Return a reader of files for a job that looks at one twice, since a pipe gives its content only once."""

    @functools.lru_cache(maxsize=None)
    def read(path: str) -> bytes:
        with open(path, "rb") as file:
            return file.read(most_bytes)

    return read
