"""Kinds of single values and lists. Each reads what people type and returns one exact Python type."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Iterable

from ipuopts.fixes import Fix
from ipuopts.options.schema.nodes import BOOLEANS, Plain, is_unresolved
from ipuopts.wording import edits, listed, shown, suggestion

MOST_ITEMS = 4096
_LONGEST_NUMBER = 64
_INFINITY = float("inf")


class Unreadable(Exception):
    """A value that its kind does not take. `problem` completes a sentence that starts with the key."""

    def __init__(self, problem: str, node: object = None, rule: str | None = None, fix: Fix | str = "") -> None:
        self.problem, self.node, self.fix = problem, node, fix
        self.rule = rule or "invalid-value"
        self.meant: object = None
        """The value that was surely meant, if there is one."""

    def meaning(self, value: object) -> Unreadable:
        """Note the value that was meant, so that the finding can offer it."""
        self.meant = value
        return self

    def message(self, key: str) -> str:
        """Return the whole sentence."""
        return f"{key} {self.problem}"


class Kind:
    """A type of value: how it is read, how editors validate it, and how the SDK holds it."""

    expected = ""  # completes "must be ..."
    annotation = "Any"
    rule: str | None = None  # the SDK rule that a value out of range breaks
    reads_none = False  # a bare `None` is one of its values, and does not mean "not given"
    is_list = False

    def parse(self, raw: object) -> Any:
        """Return the value that a node or a Python object means. Raises `Unreadable`."""
        raise NotImplementedError

    def schema(self) -> dict[str, Any]:
        """Return the JSON Schema of what `parse` takes."""
        raise NotImplementedError

    def to_sdk(self, value: Any) -> Any:
        """Return a parsed value as `toDict()` holds it."""
        return value

    def from_sdk(self, value: Any) -> Any:
        """The reverse of `to_sdk`."""
        return value

    def refuse(self, raw: object, hint: str = "", rule: str | None = None) -> Unreadable:
        """Return the error for a value that is not of this kind."""
        if is_unresolved(raw):
            hint, rule = "; ipuopts fills in no ${...}, so give the value, or pass the config once it is resolved", None
        return Unreadable(f"must be {self.expected}, not {shown(raw)}{hint}", raw, rule)

    def mended(self, raw: object) -> object:
        """Return a whole value with what was surely meant in place of each part that is not read, or None."""
        try:
            return self.parse(raw)
        except Unreadable as problem:
            return problem.meant if problem.node is raw else None


def unboxed(raw: Any) -> Any:
    """Return a numpy or torch value as the Python number or list that it holds."""
    if type(raw).__name__ in ("float32", "float16"):
        return float(str(raw))  # 0.15, not 0.15000000596
    if hasattr(type(raw), "tolist"):
        return [unboxed(item) for item in raw] if getattr(raw, "ndim", 0) else raw.tolist()
    return raw


def _number(raw: object) -> int | float | None:
    if isinstance(raw, str):
        if len(raw) <= _LONGEST_NUMBER:
            for read in (int, float, lambda text: int(text, 0)):
                try:
                    return read(raw)
                except ValueError:
                    pass
        return None
    raw = unboxed(raw)
    return raw if isinstance(raw, (int, float)) and not isinstance(raw, bool) else None


class Bool(Kind):
    """true or false, also as yes, no, on, off, 1 or 0."""

    expected = "true or false"
    annotation = "bool"

    def parse(self, raw: object) -> bool:
        if raw is True or raw is False:
            return bool(raw)
        if isinstance(raw, str) and raw.strip().lower() in BOOLEANS:
            return BOOLEANS[raw.strip().lower()]
        number = int(unboxed(raw)) if isinstance(unboxed(raw), bool) else _number(raw)
        if number not in (0, 1):
            raise self.refuse(raw)
        return number == 1

    def schema(self) -> dict[str, Any]:
        return {"type": "boolean"}


class Int(Kind):
    """A whole number in a range. Nothing is rounded."""

    annotation = "int"

    def __init__(self, min: int = 0, max: int = 2**31 - 1, rule: str | None = None, expected: str = "") -> None:
        self.min, self.max, self.rule = min, max, rule
        self.expected = expected or f"a whole number from {min}" + (f" to {max}" if max < 2**31 - 1 else " up")

    def parse(self, raw: object) -> int:
        number = raw if type(raw) is int else _number(raw)
        if number is None or (isinstance(number, float) and not (abs(number) < 2**53 and number.is_integer())):
            raise self.refuse(raw)
        if number > self.max:
            raise Unreadable(f"must be at most {self.max}, not {shown(raw)}", raw, self.rule)
        if number < self.min:
            raise self.refuse(raw, rule=self.rule)
        return int(number)

    def schema(self) -> dict[str, Any]:
        return {"type": "integer", "minimum": self.min, "maximum": self.max}


class Float(Kind):
    """A number. NaN is never one, and infinity only without `finite`."""

    annotation = "float"

    def __init__(self, min: float | None = None, finite: bool = True, expected: str = "") -> None:
        self.min, self.finite = min, finite
        self.expected = expected or ("a number" if min is None else f"a number from {min} up")

    def parse(self, raw: object) -> float:
        number = _number(raw.lower().replace(".inf", "inf") if isinstance(raw, str) and len(raw) < 6 else raw)
        if number is None or not (abs(number) < 1e308 or (abs(number) == _INFINITY and not self.finite)):
            raise self.refuse(raw, rule=self.rule)
        if self.min is not None and number < self.min:
            raise self.refuse(raw)
        return float(number)

    def schema(self) -> dict[str, Any]:
        return {"type": "number", **({} if self.min is None else {"minimum": self.min})}


class Proportion(Float):
    """A share of the whole."""

    rule = "memory-proportion-range"

    def __init__(self) -> None:
        super().__init__()
        self.expected = "a proportion above 0 and at most 1"

    def parse(self, raw: object) -> float:
        has_sign = isinstance(raw, str) and raw.endswith("%") and _number(raw[:-1]) is not None
        share = super().parse(str(raw)[:-1] if has_sign else raw)
        if (1 < share <= 100) or (has_sign and 0 < share <= 1):
            problem = self.refuse(raw, f"; for {share:g}% write {share / 100:g}", self.rule)
            # 1.5 or 2 is as likely a slip as a percentage.
            raise problem.meaning(float(f"{share / 100:g}")) if has_sign or share >= 5 else problem
        if not 0 < share <= 1:
            raise self.refuse(raw, "; decimals take a point, as in 0.2" if share == 0 else "", self.rule)
        return share

    def schema(self) -> dict[str, Any]:
        return {"type": "number", "exclusiveMinimum": 0, "maximum": 1}


class Text(Kind):
    """Text as it was typed. `expected` says what it names."""

    annotation = "str"

    def __init__(self, expected: str = "text") -> None:
        self.expected = expected

    def parse(self, raw: object) -> str:
        text = os.fspath(raw) if isinstance(raw, os.PathLike) else raw
        if not isinstance(text, str) or "\0" in text or _is_bare_boolean(raw):
            raise self.refuse(raw)
        if text[:1] in ("\u201c", "\u2018") and text[-1:] in ("\u201d", "\u2019"):
            raise self.refuse(raw, "; use straight quotes")
        return str.__str__(text)

    def schema(self) -> dict[str, Any]:
        return {"type": "string"}


def slip_of(word: str, names: Iterable[str]) -> str | None:
    """Return the one name that a word is a slip of the fingers away from. Another digit is no slip."""
    word = _folded(word[:100])
    limit = 1 if len(word) < 8 else 2
    digits = [letter for letter in word if letter.isdigit()]
    near = [name for name in names if len(word) > 2 and edits(word, _folded(name), limit) <= limit]
    return near[0] if len(near) == 1 and digits == [letter for letter in near[0] if letter.isdigit()] else None


def _is_bare_boolean(raw: object) -> bool:
    return type(raw) is Plain and raw.lower() in ("true", "false")


def _folded(name: str) -> str:
    return name.strip().lower().replace("_", "").replace("-", "").replace(" ", "")


class Choice(Kind):
    """One of a few names, in any case. With `enum`, the SDK's enum of that name, whose numbers follow this order."""

    annotation = "str"

    def __init__(self, *names: str, also: Mapping[str, str] | None = None, enum: str = "", rule: str | None = None):
        self.names, self.also, self.enum, self.rule = names, also or {}, enum, rule
        self.expected = listed(names, "or")
        self.reads_none = "none" in names or "None" in names

    def parse(self, raw: object) -> str:
        if type(raw) is str and raw in self.names:
            return raw
        text = raw if isinstance(raw, str) else self._name_of(raw)
        for prefix in ("poptorch.", "popart.", "torch.", self.enum + "."):
            text = text[len(prefix) :] if prefix != "." and text.startswith(prefix) else text
        spellings = self._spellings
        if _folded(text) not in spellings or text.startswith("-"):
            raise self.refuse(raw, suggestion(text, self.names), self.rule).meaning(slip_of(text, self.names))
        return spellings[_folded(text)]

    @cached_property
    def _spellings(self) -> dict[str, str]:
        spellings = {_folded(name): name for name in self.names}
        spellings.update({_folded(spelling): name for spelling, name in self.also.items()})
        if self.enum:
            spellings.update({str(number): name for number, name in enumerate(self.names)})
        return spellings

    def _name_of(self, raw: Any) -> str:
        """Return the text that stands for an enum's member, a dtype or a number."""
        if hasattr(type(raw), "__members__"):  # Python's enums and pybind11's
            name = str(raw.name)
            if self.enum and type(raw).__name__ != self.enum:
                raise self.refuse(f"{type(raw).__name__}.{name}")
            return name
        return str(raw) if isinstance(raw, float) or type(raw).__name__ == "dtype" else shown(unboxed(raw))

    def to_sdk(self, value: str) -> Any:
        return self.names.index(value) if self.enum else value

    def from_sdk(self, value: Any) -> Any:
        is_member = self.enum and isinstance(value, int) and 0 <= value < len(self.names)
        return self.names[value] if is_member else value

    def schema(self) -> dict[str, Any]:
        numbers = range(len(self.names) if self.enum else 0)
        decimals = [float(name) for name in self.names if name.replace(".", "").isdigit()]
        return {"enum": [*self.names, *self.also, *numbers, *decimals]}


class Or(Kind):
    """A kind, or one special value such as `unlimited`."""

    def __init__(self, kind: Kind, word: str | bool) -> None:
        self.kind, self.word = kind, word
        self.expected = f"{kind.expected}, or {shown(word)}"
        self.annotation = f"{kind.annotation} | {type(word).__name__}"

    def parse(self, raw: object) -> Any:
        is_typed = isinstance(raw, str) and (isinstance(self.word, str) or _is_bare_boolean(raw))
        if raw is self.word or (is_typed and str(raw).lower() == shown(self.word)):
            return self.word
        try:
            return self.kind.parse(raw)
        except Unreadable:
            raise self.refuse(raw) from None

    def schema(self) -> dict[str, Any]:
        return {"anyOf": [self.kind.schema(), {"const": self.word}]}


class List(Kind):
    """A list, or one item alone. With `split`, text such as "0 4 4 4" or "(0.9, 0.999)" is a list too."""

    is_list = True

    def __init__(self, item: Kind, split: bool = True, length: int | None = None) -> None:
        self.item, self.split, self.length = item, split, length
        self.expected = f"a list{f' of {length}' if length else ''}, each {item.expected}"
        self.annotation = f"tuple[{item.annotation}, ...]"

    def parse(self, raw: object) -> tuple[Any, ...]:
        items = self._items(unboxed(raw))
        if len(items) > MOST_ITEMS:
            raise Unreadable(f"has {len(items)} items, and at most {MOST_ITEMS} are read", raw, "input-too-large")
        if self.length is not None and len(items) != self.length:
            raise self.refuse(raw)
        return tuple([self.item.parse(item) for item in items])

    def mended(self, raw: object) -> object:
        items = [None] if isinstance(raw, Mapping) else [self.item.mended(item) for item in self._items(raw)]
        if None in items:
            return None
        return items if isinstance(raw, list) or len(items) > 1 else items[0]

    def _items(self, raw: object) -> Sequence[Any]:
        if isinstance(raw, str):
            if not self.split:
                return [raw] if raw else []
            return raw.strip().strip("[]()").replace(",", " ").replace("'", " ").replace('"', " ").split()
        if isinstance(raw, (set, frozenset)):
            return sorted(raw, key=str)
        return raw if isinstance(raw, Sequence) and not isinstance(raw, bytes) else [raw]

    def to_sdk(self, value: Iterable[Any]) -> list[Any]:
        return [self.item.to_sdk(item) for item in value]

    def schema(self) -> dict[str, Any]:
        return {"anyOf": [{"type": "array", "items": self.item.schema()}, self.item.schema()]}


BOOL = Bool()
PATH = Text("a path")
