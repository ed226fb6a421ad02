"""Immutable building blocks, for values that reach users and so must not behave like tuples.

Importing `dataclasses` would add a quarter to the time of a whole check, so the core does without it.
"""

from __future__ import annotations

from typing import Any, ClassVar, Iterable, Iterator, Mapping, TypeVar

_Self = TypeVar("_Self", bound="Record")
_set_slot = object.__setattr__


class Record:
    """An immutable value. `_field_names` lists its constructor's parameters, each of which is also an attribute."""

    __slots__: tuple[str, ...] = ()
    _field_names: ClassVar[tuple[str, ...]]

    def _fill(self, *values: object) -> None:
        for name, value in zip(self.__slots__, values):
            _set_slot(self, name, value)

    def _values(self) -> tuple[object, ...]:
        return tuple([getattr(self, name) for name in self._field_names])

    def to_dict(self) -> dict[str, Any]:
        """Return the fields by name, as plain data."""
        return dict(zip(self._field_names, self._values()))

    def replace(self: _Self, **changes: Any) -> _Self:
        """Return a copy with some fields changed. A name that is no field raises `TypeError`."""
        held = {name: getattr(self, slot) for name, slot in zip(self._field_names, self.__slots__)}
        return type(self)(**{**held, **changes})

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed; replace() returns a changed copy")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, type(self)) and self._values() == other._values())

    def __hash__(self) -> int:
        return hash(self._values())

    def __reduce__(self) -> tuple[type[Record], tuple[object, ...]]:
        return type(self), self._values()

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.to_dict().items() if value is not None)
        return f"{type(self).__name__}({fields})"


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
