"""Values read from a file: ordinary str, list and dict that also know their position.

A node has a `file` only in a map that is composed of several files.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any, Dict, List, Mapping, TypeVar

NULLS = frozenset(("", "~", "null", "Null", "NULL", "None"))
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Scalar(str):
    """A scalar's text as typed. The option that takes it decides what it means, so `3.10` stays 3.10."""

    __slots__ = ("file", "line", "column")
    file: str
    line: int
    column: int


class Plain(Scalar):
    """A scalar written without quotes."""

    __slots__ = ()


class Sequence(List[Any]):
    """A list of nodes."""

    __slots__ = ("file", "line", "column")
    file: str
    line: int
    column: int


class Table(Dict[Any, Any]):
    """A mapping with `Scalar` keys. `merged` holds those that came from `<<`."""

    __slots__ = ("file", "line", "column", "merged")
    file: str
    line: int
    column: int
    merged: frozenset[str]


NODES = (Scalar, Sequence, Table)
_Node = TypeVar("_Node", Scalar, Plain, Sequence, Table)
_CONTAINERS = frozenset((Sequence, Table, list, dict, tuple, set))


def is_null(raw: object) -> bool:
    """Say whether a value means "not given"."""
    return raw is None or (type(raw) is Plain and raw in NULLS)


def is_unresolved(raw: object) -> bool:
    """Say whether a value is text that some other program was to fill in, such as `${root}/cache`."""
    return isinstance(raw, str) and ("${" in raw or raw == "???")


def placed_like(node: _Node, model: object) -> _Node:
    """Give a new node the position of the one that it stands for."""
    if isinstance(model, NODES):
        node.line, node.column = model.line, model.column
        if hasattr(model, "file"):
            node.file = model.file
    return node


def table_like(items: Mapping[Any, Any], model: object) -> dict[Any, Any]:
    """Return a map of these items, at the position of `model` if that has one."""
    if not isinstance(model, NODES):
        return dict(items)
    table = placed_like(Table(items), model)
    table.merged = model.merged if isinstance(model, Table) else frozenset()
    return table


def to_python(raw: Any, copies: dict[int, Any] | None = None, depth: int = 0) -> Any:
    """Return a value that no option takes as the application would expect it. Plain containers are copied."""
    kind = type(raw)
    if kind is Plain:
        return plain_value(str(raw))
    if kind is Scalar:
        return str(raw)
    if kind not in _CONTAINERS or depth > 100:
        return raw
    copies = {} if copies is None else copies  # a container can hold itself
    if id(raw) in copies:
        return copies[id(raw)]
    if kind is tuple or kind is set:
        return kind(to_python(item, copies, depth + 1) for item in raw)
    twin: Any = copies.setdefault(id(raw), {} if isinstance(raw, dict) else [])
    if isinstance(raw, dict):
        twin.update({to_python(key): to_python(item, copies, depth + 1) for key, item in raw.items()})
    else:
        twin.extend([to_python(item, copies, depth + 1) for item in raw])
    return twin


@lru_cache(maxsize=4096)  # aliases repeat the same few texts
def plain_value(text: str) -> bool | int | float | str | None:
    """Return what an unquoted scalar means when no option says."""
    if text in NULLS:
        return None
    if len(text) > 64:
        return text
    if text.lower() in BOOLEANS:
        return BOOLEANS[text.lower()]
    if re.fullmatch(r"[-+]?(0|[1-9][0-9]*(_[0-9]+)*)", text):
        return int(text)
    if re.fullmatch(r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)", text):
        return float(text)
    if re.fullmatch(r"[-+]?\.inf|\.nan", text.lower()):
        return float(text.replace(".", ""))
    return text
