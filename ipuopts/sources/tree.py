"""What a syntax makes of a file's text."""

from __future__ import annotations

from typing import Any, Collection, Mapping, NamedTuple, Sequence

from ipuopts.diagnostics import Diagnostic, Origin


class Tree(NamedTuple):
    """A file's values, as nodes that know their line and column."""

    root: object
    """None for an empty file."""
    problems: Sequence[Diagnostic] = ()
    """Faults that did not stop the parse, such as a key given twice."""
    reused: Collection[int] = ()
    """The ids of the maps that others merge or alias."""


class Sheet(NamedTuple):
    """One of the maps that a config is made of."""

    content: Mapping[Any, Any]
    origin: Origin
    problems: tuple[Diagnostic, ...] = ()
    """What was noticed while its file was parsed."""
