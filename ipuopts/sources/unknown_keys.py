"""What to say about a key that is no option: nothing, unless it is a typo, ambiguous, or hides options."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Collection, NamedTuple

from ipuopts.diagnostics import ERROR, WARNING, Diagnostic, Origin, Severity
from ipuopts.fixes import advice, rename_key
from ipuopts.options import SPELLINGS
from ipuopts.options.names import is_ipu_option, near_miss, spelled
from ipuopts.options.schema.nodes import to_python
from ipuopts.options.schema.option import META
from ipuopts.wording import listed, shown

MOST_KEYS_JUDGED = 2000
_AMBIGUOUS = {
    "pipeline": "layers_per_ipu, pipeline_splits or stage_ipus",
    "pipelined_layers": "layers_per_ipu or stage_ipus",
    "amp": "available_memory_proportion or precision",
    "num_ipus": "replicas and ipus_per_replica, or system",
    "num_IPUs": "replicas and ipus_per_replica, or system",
    "half": "precision, half_partial and enable_stochastic_rounding",
    "ipus": "ipus_per_replica or system",
}


class Surroundings(NamedTuple):
    """The map in which an unknown key stands."""

    origin: Origin
    prefix: str
    """`inference.` inside that section, or else empty."""
    spelling_of: Mapping[str, str]
    """For each option that the map gives, the key that gives it."""
    merged: Collection[str]
    """The keys that came from a YAML merge."""


@lru_cache(maxsize=4096, typed=True)
def is_unremarkable(key: object) -> bool:
    """Say whether a key is like no option at all, as most of a Namespace is."""
    return isinstance(key, str) and key.isidentifier() and key not in _AMBIGUOUS and near_miss(key) is None


def judge_unknown(key: object, raw: object, around: Surroundings) -> Diagnostic | None:
    """Return what is wrong with a key that is no option, if anything is."""
    name, origin = spelled(key), around.origin.at(key)
    if name in _AMBIGUOUS and to_python(raw) is not False:
        message = f"{key}: {shown(raw)} went unread, since applications mean different things by it"
        return Diagnostic.at(origin, "ambiguous-key", WARNING, message, around.prefix + name, f"use {_AMBIGUOUS[name]}")
    meant = near_miss(name)
    if meant is not None:
        return _typo(key, meant, around)
    return None if around.prefix else _lost_options(key, raw, origin)


def _typo(key: object, meant: str, around: Surroundings) -> Diagnostic | None:
    # Beside the real name it is some other key. One that a YAML merge supplies may be the very key meant.
    beside = around.spelling_of.get(SPELLINGS[meant][0].name)
    if beside is not None and (beside not in around.merged or key in around.merged):
        return None
    name = spelled(key)
    severity: Severity = WARNING if around.origin.label == "arguments" or beside or name.isupper() else ERROR
    message = f"{shown(key)} is not an option; did you mean {meant}?"
    found = Diagnostic.at(around.origin.at(key), "unknown-key-typo", severity, message, around.prefix + name)
    return found.replace(fixes=(rename_key(str(key), meant), advice("move it under application_keys")))


def _lost_options(key: object, raw: object, origin: Origin) -> Diagnostic | None:
    """Report options that a slip of the syntax has hidden inside an unknown key."""
    name = spelled(key)
    head = name.replace("=", ":").replace(" ", ":").partition(":")[0]
    if head != name and head in SPELLINGS and origin.file:
        fix = f"write {head}: VALUE, with a space after the colon"
        return Diagnostic.at(origin, "invalid-syntax", ERROR, f"{shown(key)} is read as one key", head, fix)
    if isinstance(raw, Mapping) or type(raw).__name__.endswith("Namespace"):
        inner_keys = [inner for inner in (raw if isinstance(raw, Mapping) else vars(raw)) if isinstance(inner, str)]
        nested = [inner for inner in inner_keys[:MOST_KEYS_JUDGED] if _is_setting(inner) or _is_setting(inner.lower())]
        if nested:
            message = f"{listed(nested)} under {shown(key)} went unread"
            fix = "move them to the top level, or make every top-level key a named entry"
            return Diagnostic.at(origin, "nested-options", WARNING, message, name, fix)
    return None


def _is_setting(key: str) -> bool:
    return key in SPELLINGS and is_ipu_option(key) and SPELLINGS[key][0].role != META
