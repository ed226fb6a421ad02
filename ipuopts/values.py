"""The values that a config holds: its own read-only ones, and the application's, which may be anything.

Pickles name this module.
"""

from __future__ import annotations

import argparse
import copy
import dataclasses
from types import SimpleNamespace
from typing import Any, Iterable, Iterator, Mapping


class FrozenMap(Mapping[str, Any]):
    """A read-only mapping that can be hashed and pickled."""

    __slots__ = ("_items",)

    def __init__(self, items: Mapping[str, Any] | Iterable[tuple[str, Any]] = ()) -> None:
        self._items = dict(items)

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __reduce__(self) -> tuple[type[FrozenMap], tuple[dict[str, Any]]]:
        return FrozenMap, (self._items,)

    def __repr__(self) -> str:
        return repr(self._items)


def thaw(value: object) -> Any:
    """Return a config value as plain lists and dicts."""
    if isinstance(value, (tuple, list)):
        return [thaw(item) for item in value]
    if isinstance(value, (dict, FrozenMap)):
        return {key: thaw(item) for key, item in value.items()}
    return value


def freeze(value: object) -> object:
    """Return plain lists and dicts as the tuples and read-only maps that a config holds."""
    if isinstance(value, list):
        return tuple(map(freeze, value))
    if isinstance(value, dict):
        return FrozenMap({key: freeze(item) for key, item in value.items()})
    return value


def is_same(left: Any, right: Any) -> bool:
    """Compare two of an application's values."""
    try:
        return left is right or bool(left == right)
    except (ValueError, RuntimeError):  # an array has no single truth value, and a cycle no end
        return repr(left) == repr(right)


def copied(value: Any, memo: dict[int, Any]) -> Any:
    """Return a deep copy of an application's value, or the value itself if it has none, like an open file."""
    try:
        return copy.deepcopy(value, memo)
    except TypeError:
        return value


def picklable(value: Any, within: tuple[int, ...] = ()) -> Any:
    """An open file or a lambda must not keep a config out of a checkpoint, so that part alone becomes its text."""
    import pickle

    try:
        pickle.dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError):
        if id(value) in within:
            raise
        within = (*within, id(value))
        if isinstance(value, Mapping):
            return {picklable(key, within): picklable(item, within) for key, item in value.items()}
        if isinstance(value, (list, tuple, set)):
            kind = next(kind for kind in (list, tuple, set) if isinstance(value, kind))
            return kind(picklable(item, within) for item in value)
        if isinstance(value, (argparse.Namespace, SimpleNamespace)) or dataclasses.is_dataclass(value):
            return SimpleNamespace(**picklable(vars(value), within))
        return repr(value)
    return value
