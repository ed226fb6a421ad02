"""Immutable building blocks.

`dataclasses` and `typing` would take longer to import than a whole check takes to run, so the core does without them.
"""

from __future__ import annotations

from collections.abc import Mapping

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator, TypeVar

    R = TypeVar("R", bound="Record")
    AnyMapping = Mapping[str, Any]
else:
    AnyMapping = Mapping


class Record:
    """A value whose fields are its `__slots__`, in the order that its constructor takes them."""

    __slots__: tuple[str, ...] = ()

    def _fields(self) -> tuple[Any, ...]:
        return tuple([getattr(self, name) for name in self.__slots__])

    def to_dict(self) -> dict[str, Any]:
        return dict(zip(self.__slots__, self._fields()))

    def replace(self: R, **changes: Any) -> R:
        return type(self)(*[changes[name] if name in changes else getattr(self, name) for name in self.__slots__])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._fields() == other._fields()

    def __hash__(self) -> int:
        return hash(self._fields())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._fields()

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.to_dict().items() if value is not None)
        return f"{type(self).__name__}({fields})"


class FrozenRecord(Record):
    """A record that reaches users, and so refuses change."""

    __slots__: tuple[str, ...] = ()

    def _fill(self, *values: Any) -> None:
        for name, value in zip(self.__slots__, values):
            object.__setattr__(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed; replace() returns a changed copy")


class FrozenMap(AnyMapping):
    """A read-only mapping that can be hashed and pickled."""

    __slots__ = ("_items",)

    def __init__(self, items: Any = ()) -> None:
        self._items = dict(items)

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenMap, (self._items,)

    def __repr__(self) -> str:
        return repr(self._items)


def thaw(value: Any) -> Any:
    """Return a config value as plain lists and dicts."""
    if isinstance(value, (tuple, list)):
        return [thaw(item) for item in value]
    if isinstance(value, (dict, FrozenMap)):
        return {key: thaw(item) for key, item in value.items()}
    return value


def freeze(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(freeze, value))
    return FrozenMap({key: freeze(item) for key, item in value.items()}) if isinstance(value, dict) else value
