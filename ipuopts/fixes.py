"""What mends a finding, as data. A fix is a few steps that are taken together, and prints as a user would say it:

>>> print(set_key("buffering_depth", 3) + remove_keys("popart.defaultPrefetchBufferingDepth"))
buffering_depth: 3 and remove popart.defaultPrefetchBufferingDepth
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Union

from ipuopts.wording import shown


class SetKey(NamedTuple):
    """Give a key a value. `spelling` is the alias under which the user wrote the key, if any."""

    key: str
    value: object
    spelling: str | None = None

    def __str__(self) -> str:
        # A message may cut a long list short, but a fix has to be whole.
        text = f"[{', '.join(map(shown, self.value))}]" if isinstance(self.value, list) else shown(self.value)
        return f"{self.spelling or self.key}: {text}"


class RemoveKey(NamedTuple):
    """Delete a key that the config itself gives."""

    key: str

    def __str__(self) -> str:
        return f"remove {self.key}"


class UnsetKeys(NamedTuple):
    """Clear keys that the config inherits, or that tuning gives it."""

    keys: tuple[str, ...]

    def __str__(self) -> str:
        return f"unset: [{', '.join(self.keys)}]"


class RenameKey(NamedTuple):
    """Spell the key that the finding points at another way. `old` is the part of it that `new` replaces."""

    old: str
    new: str

    def __str__(self) -> str:
        return f"rename it to {self.new}"


class Advice(NamedTuple):
    """Something that only the user can do, or decide."""

    text: str

    def __str__(self) -> str:
        return self.text


Step = Union[SetKey, RemoveKey, UnsetKeys, RenameKey, Advice]


@dataclass(frozen=True)
class Fix:
    """One way to mend a finding. `a + b` takes the steps of both, and a fix without steps is false."""

    steps: tuple[Step, ...] = ()

    @property
    def is_advice(self) -> bool:
        """Whether it needs a person, so that no program can apply it."""
        return any(isinstance(step, Advice) for step in self.steps)

    def __add__(self, other: Fix) -> Fix:
        return Fix(self.steps + other.steps)

    def __bool__(self) -> bool:
        return bool(self.steps)

    def __str__(self) -> str:
        return " and ".join(map(str, self.steps))


def set_key(key: str, value: object) -> Fix:
    return Fix((SetKey(key, value),))


def remove_keys(*keys: str) -> Fix:
    return Fix(tuple(map(RemoveKey, keys)))


def unset_keys(*keys: str) -> Fix:
    return Fix((UnsetKeys(keys),) if keys else ())


def rename_key(old: str, new: str) -> Fix:
    return Fix((RenameKey(old, new),))


def advice(text: str) -> Fix:
    return Fix((Advice(text),))
