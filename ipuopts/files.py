"""Write a file so that a reader sees the old one or the new one, never a part, however the writer ends."""

from __future__ import annotations

import contextlib
import os
import stat


def write_atomically(path: str, data: bytes) -> None:
    """Replace the file's content. A symlink is followed, and an existing file keeps its permissions."""
    target = os.path.realpath(path)
    scratch = os.path.join(os.path.dirname(target), f".{os.urandom(16).hex()}.part")
    try:
        with open(scratch, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                os.chmod(scratch, stat.S_IMODE(os.stat(target).st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(scratch, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(scratch)
