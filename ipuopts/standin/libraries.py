"""Keep a script from loading the libraries of its custom ops, which cannot be built or loaded without the SDK.

Such a library registers itself as it loads, and the script never looks inside it. So a library that the script names
by path is loaded only when one of its functions is asked for, and any other library of the script's still works.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sysconfig
from typing import Any, Callable

_LINKED_NAMES_END = 2**20  # a library names those that it links to within its first bytes


def defer_custom_ops() -> None:
    """This covers `ctypes.cdll.LoadLibrary`, `ctypes.CDLL`, and `torch.ops.load_library`, which calls that."""
    vars(ctypes).update(CDLL=_Library, cdll=ctypes.LibraryLoader(_Library))


def build_nothing(*args: object, **kwargs: object) -> None:
    """Takes the place of a helper that compiles a custom op and loads it."""


class _Library(ctypes.CDLL):
    _load: Callable[[], None] | None = None

    def __init__(self, name: Any, *args: Any, **kwargs: Any) -> None:
        load = functools.partial(super().__init__, name, *args, **kwargs)
        if name is not None and _may_be_a_custom_op(os.fsdecode(name)):
            self._name, self._load = name, load
        else:
            load()

    def __getitem__(self, name: str) -> Any:
        if self._load is not None:
            self._load()
            self._load = None
        return super().__getitem__(name)


def _may_be_a_custom_op(path: str) -> bool:
    if os.sep not in path:
        return False  # a library of the system's, found by its search path
    try:
        with open(path, "rb") as file:
            head = file.read(_LINKED_NAMES_END)
    except OSError:
        head = b""
    if b"libpopart" in head:
        return True
    # Installed packages load libraries for each other's sake, and an extension of torch registers ops for the host.
    is_installed = "site-packages" in path or path.startswith(sysconfig.get_path("platlib"))
    return not is_installed and b"libc10" not in head and b"libtorch" not in head
