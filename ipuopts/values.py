"""The read-only values that a config holds. Pickles name this module."""

from __future__ import annotations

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
