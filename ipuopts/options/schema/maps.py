"""Kinds of maps. A config stores each entry under its own dotted key, so maps merge and report by key."""

from __future__ import annotations

import os
from functools import lru_cache
from typing import Any, Iterable, Mapping

from ipuopts.fixes import Fix, rename_key
from ipuopts.options.schema.kinds import (
    BOOL,
    Choice,
    Float,
    Int,
    Kind,
    List,
    Text,
    Unreadable,
    slip_of,
    unboxed,
)
from ipuopts.options.schema.nodes import BOOLEANS, Plain
from ipuopts.options.schema.paths import Path, resolved
from ipuopts.sdk import popart_keys
from ipuopts.sdk.settings import TYPES
from ipuopts.wording import suggestion


class Map(Kind):
    """Any keys, with values of one kind. `known` is for editors; rules judge the keys."""

    expected = "a map of keys to values"
    annotation = "Mapping[str, Any]"
    mistyped_rule = "invalid-value"  # what a value of the wrong type breaks
    moved: Mapping[str, str] = {}  # inner maps that are stored under an option of their own

    def __init__(
        self, values: Kind, known: Iterable[str] = (), special: dict[str, Kind] | None = None, expected: str = ""
    ) -> None:
        self.values, self.known, self.special = values, known, special or {}
        self.expected = expected or self.expected

    def kind_of(self, key: str) -> Kind:
        """Return the kind of one entry. Raises `Unreadable` if there can be no such key."""
        return self.special.get(key, self.values)

    def skips(self, key: str, raw: object) -> bool:
        """Say whether an entry is left out without a look at its key."""
        return False

    def schema(self) -> dict[str, Any]:
        properties = {key: self.kind_of(key).schema() for key in self.known}
        return {"type": "object", "properties": properties, "additionalProperties": self.values.schema()}


class Section(Map):
    """A map whose keys are options themselves."""

    expected = "a map of options to values"


class PassedThrough(Map):
    """A map whose entries go to the application unread, or a list of the dotted paths that do."""

    paths = List(Text("a dotted path"))

    def schema(self) -> dict[str, Any]:
        return {"anyOf": [{"type": "object"}, self.paths.schema()]}


class Fields(Map):
    """A fixed set of keys."""

    def __init__(self, **fields: Kind) -> None:
        super().__init__(BOOL, fields, fields)
        self.expected = f"a map with any of {', '.join(fields)}"

    def kind_of(self, key: str) -> Kind:
        if key not in self.special:
            hint = suggestion(key, self.special) or f"; the fields are {', '.join(self.special)}"
            raise Unreadable(f"is not a known field{hint}", fix=_renaming(key, self.special))
        return self.special[key]

    def schema(self) -> dict[str, Any]:
        return {**super().schema(), "additionalProperties": False}


class Spelled(Kind):
    """A value of one of the SDK's string maps, in the spelling that Poplar and PopLibs parse."""

    expected = "text, a number, or true or false"

    def parse(self, raw: object) -> str:
        value = unboxed(raw)
        if type(value) is Plain:
            value = BOOLEANS.get(value.lower(), value)
        if isinstance(value, bool):
            return "true" if value else "false"
        if isinstance(value, (int, float)) and abs(value) < 2**64:
            return repr(value if isinstance(value, float) else int(value))
        if not isinstance(value, (str, os.PathLike)):
            raise self.refuse(raw, rule="map-value-type")
        text = resolved(Text().parse(value), raw)
        if text.startswith("~/"):
            return os.path.expanduser(text)
        return text.lower() if text in ("True", "False") else text

    def schema(self) -> dict[str, Any]:
        return {"type": ["string", "number", "boolean"]}


SPELLED = Spelled()


class _Digits(Int):
    def to_sdk(self, value: int) -> str:
        return str(value)


class PopartMap(Map):
    """PopART's keys, each with the one Python type under which C++ finds it."""

    expected = "a map of PopART keys to values"
    mistyped_rule = "raw-value-type"

    def __init__(self, moved: Mapping[str, str]) -> None:
        super().__init__(SPELLED, popart_keys.KEYS)
        self.moved = moved

    def kind_of(self, key: str) -> Kind:
        head, dot, _ = key.partition(".")
        return SPELLED if dot and _popart_type(head) == "map" else _popart_kind(key)

    def skips(self, key: str, raw: object) -> bool:
        """As in PopTorch, where a list with no item means no look-up."""
        return isinstance(raw, (list, tuple)) and not raw and _popart_type(key) != "list"

    def schema(self) -> dict[str, Any]:
        return {**super().schema(), "additionalProperties": {"type": "object"}}


def _popart_type(key: str) -> str | None:
    return popart_keys.KEYS[key].type if key in popart_keys.KEYS else None


def unknown_popart_key(key: str) -> Unreadable:
    """Return why PopTorch would refuse a raw key."""
    if popart_keys.is_not_bound(key):
        return Unreadable("is a PopART option that PopTorch cannot set", rule="raw-key-not-bound")
    if key in TYPES:
        return Unreadable("is one of PopTorch's own settings, and has an option of its own", rule="raw-key-collides")
    hint = suggestion(key, popart_keys.KEYS)
    return Unreadable(
        f"is not a PopART key that PopTorch accepts{hint}", None, "raw-key-unknown", _renaming(key, popart_keys.KEYS)
    )


def _renaming(key: str, names: Iterable[str]) -> Fix:
    """Return the fix for a misspelt key. Only its last part is renamed, since the others may be on lines above."""
    meant = slip_of(key, names)
    if meant is None:
        return Fix()
    (parents, _, old), (meant_parents, _, new) = key.rpartition("."), meant.rpartition(".")
    return rename_key(old, new) if parents == meant_parents else rename_key(key, meant)


@lru_cache(maxsize=None)  # an unknown key raises, so only PopART's own are kept
def _popart_kind(key: str) -> Kind:
    if key not in popart_keys.KEYS:
        raise unknown_popart_key(key)
    name = popart_keys.KEYS[key].type
    if name in popart_keys.ENUMS:
        return _enum(name)
    if name in popart_keys.LARGEST:
        return Int(max=popart_keys.LARGEST[name])
    if key in ("cachePath", "logDir", "saveInitializersToFile"):
        return Path()
    if key == "hardwareInstrumentations":
        return List(_enum("Instrumentation"))
    if key == "accumulateOuterFragmentSettings.excludedVirtualGraphs":
        return List(_Digits())
    return {"bool": BOOL, "double": Float(finite=False), "string": Text(), "list": List(Text(), split=False)}.get(
        name, Map(SPELLED)
    )


def _enum(name: str) -> Choice:
    return Choice(*popart_keys.ENUMS[name], also=popart_keys.PYTHON_NAMES.get(name), enum=name, rule="raw-enum-range")
