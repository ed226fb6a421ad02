"""Typed, freezable storage behind each group of offline options."""

from __future__ import annotations

import copy
from typing import Any


def refusal(kind: type[Exception], message: str, rule: str = "invalid-value") -> Exception:
    """Return the exception that PopTorch raises here, marked with the rule that a config reader reports."""
    error = kind(message)
    error.__dict__["rule"] = rule
    return error


def require(holds: object, message: str, rule: str = "invalid-value") -> None:
    """Refuse as one of PopTorch's assertions does."""
    if not holds:
        raise refusal(AssertionError, message, rule)


def require_type(value: object, kind: type, what: str) -> None:
    """Refuse a value of another type, as PopTorch's assertions do."""
    if not isinstance(value, kind):
        raise refusal(AssertionError, f"{what} must be of type {kind.__name__}, not {type(value).__name__}")


class Freezable:
    """What PopTorch locks once a model is wrapped with it. A copy is open again."""

    _is_frozen = False

    def checkIsFrozen(self, option: str | None = None) -> None:
        if self._is_frozen:
            raise refusal(AttributeError, "Can't modify frozen Options: use clone()", "options-frozen")

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo), _is_frozen=False)
        return twin


class Store(Freezable):
    """Settings that read and write as attributes. A setting keeps the type of the value that it holds."""

    _values: dict[str, Any]

    def __init__(self, **values: object) -> None:
        self._values = values

    def set(self, **values: object) -> None:
        self.checkIsFrozen()
        for name, value in values.items():
            if name not in self._values:
                raise refusal(AssertionError, f"{name} is not a setting here", "missing-setter")
            require_type(value, type(self._values[name]), name)
            self._values[name] = value

    def createOrSet(self, **values: object) -> None:
        self.checkIsFrozen()
        for name, value in values.items():
            self._values.setdefault(name, value)
        self.set(**values)

    def exists(self, option: str) -> bool:
        return option in self._values

    def deleteIfExists(self, option: str) -> None:
        self._values.pop(option, None)

    def update(self, other: dict[str, Any]) -> dict[str, Any]:
        clashes = ", ".join(name for name in self._values if name in other)
        require(not clashes, f"Can't merge: {clashes} is set both as a raw key and by PopTorch", "raw-key-collides")
        other.update(self._values)
        return other

    def toDict(self) -> dict[str, Any]:
        return dict(self._values)

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["_values"][name]
        except KeyError:
            raise refusal(AttributeError, f"{type(self).__name__} has no {name}", "missing-setter") from None

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            return self.set(**{name: value})
        if name != "_is_frozen":
            self.checkIsFrozen()
        vars(self)[name] = value

    def __call__(self, option: str) -> Any:
        return getattr(self, option)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._values.items())})"
