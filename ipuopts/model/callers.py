"""Find the line of the user's code that led to a call."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import Final, Iterable, Iterator

import ipuopts
from ipuopts.diagnostics import Origin

CODE: Final = "script"
_OURS = os.path.dirname(ipuopts.__file__) + os.sep
_STANDARD_LIBRARY = (os.path.dirname(os.__file__) + os.sep, "<frozen ")
_INSTALLED = f"-packages{os.sep}"
_TORCH = f"{_INSTALLED}torch{os.sep}"


def user_place(below: FrameType | None = None, default: Origin | None = None) -> Origin:
    """Return the nearest caller in the user's own files, among those that the frame `below` has called.

    If there is none, return `default`, or else the nearest caller in an installed package other than torch.
    """
    return place_among(_callers(below), default)


def place_among(lines: Iterable[tuple[str, int]], default: Origin | None = None) -> Origin:
    """Choose as `user_place` does among files and lines, of which the first is the nearest."""
    for file, line in lines:
        if not file.startswith(_OURS):
            if _INSTALLED not in file and not file.startswith(_STANDARD_LIBRARY):
                return Origin(CODE, file, line)
            if default is None and _INSTALLED in file and _TORCH not in file:
                default = Origin(CODE, file, line)
    return default or Origin(CODE)


def definition_of(function: object, default: Origin) -> Origin:
    """Return the line that defines a function, if that is in the user's own files."""
    code = getattr(function, "__code__", None)
    return default if code is None else place_among([(code.co_filename, code.co_firstlineno)], default)


def _callers(below: FrameType | None) -> Iterator[tuple[str, int]]:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame is not below:
        yield frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
