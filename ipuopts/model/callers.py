"""Find the line of the user's code that led to a call, and the line of a library that made it."""

from __future__ import annotations

import os
import sys
import traceback
from types import FrameType
from typing import Final, Iterable, Iterator

import ipuopts
from ipuopts.diagnostics import Origin

CODE: Final = "script"
_OURS = os.path.dirname(ipuopts.__file__) + os.sep
_PYTHONS = (os.path.dirname(os.__file__) + os.sep, "<frozen ", "<eval_with_key>")  # the last is what torch.fx writes
_INSTALLED = f"-packages{os.sep}"
_OPTIMUM = os.path.join(os.sep, "optimum", "graphcore", "")  # often a clone, and so not among the installed packages


def user_place(below: FrameType | None = None, default: Origin | None = None) -> Origin:
    """Return the nearest caller in the user's own files, among those that the frame `below` has called.

    If there is none, return `default`, or else the nearest caller in an installed package other than torch.
    """
    return place_among(callers(below), default)


def place_among(lines: Iterable[tuple[str, int]], default: Origin | None = None) -> Origin:
    """Choose as `user_place` does among files and lines, of which the first is the nearest."""
    for file, line in _outside_frameworks(lines):
        if not _is_library(file):
            return Origin(CODE, file, line)
        default = default or Origin(CODE, file, line)
    return default or Origin(CODE)


def library_among(lines: Iterable[tuple[str, int]]) -> str:
    """Return a line such as "timm/layers/drop.py:170" if an installed package is nearer than the user's code."""
    file, line = next(_outside_frameworks(lines), ("", 0))
    if _OPTIMUM in file:
        return f"{file[file.rindex(_OPTIMUM) + 1 :]}:{line}"
    return f"{file.rpartition(_INSTALLED)[2]}:{line}" if _INSTALLED in file else ""


def is_called_by_optimum() -> bool:
    """Say whether optimum-graphcore's code has led to this call."""
    return any(_OPTIMUM in file for file, _ in callers(None))


def definition_of(function: object, default: Origin) -> Origin:
    """Return the line that defines a function, if that is in the user's own files."""
    code = getattr(function, "__code__", None)
    return default if code is None else place_among([(code.co_filename, code.co_firstlineno)], default)


def is_users_class(kind: type) -> bool:
    """Say whether a class is defined in the user's own files."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if file is None:
        return kind.__module__ == "__main__"  # a notebook
    return place_among([(file, 1)], Origin(CODE)).file is not None


def callers(below: FrameType | None) -> Iterator[tuple[str, int]]:
    """Yield the file and line of each running call that the frame `below` has led to, the nearest first."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame is not below:
        yield frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back


def lines_of(error: BaseException) -> list[tuple[str, int]]:
    """Return the same for the calls that an exception has passed."""
    return [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)][::-1]


def _is_library(file: str) -> bool:
    return _INSTALLED in file or _OPTIMUM in file


def _outside_frameworks(lines: Iterable[tuple[str, int]]) -> Iterator[tuple[str, int]]:
    """Torch and PopTorch may be anywhere on the path, not only among the installed packages."""
    folders = [folder for name in ("torch", "poptorch") for folder in getattr(sys.modules.get(name), "__path__", ())]
    frameworks = (_OURS, *(folder + os.sep for folder in folders))
    for file, line in lines:
        if not file.startswith(frameworks) and (_INSTALLED in file or not file.startswith(_PYTHONS)):
            yield file, line
