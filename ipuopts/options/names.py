"""From a key as someone wrote it to the option that it names, or nearly names."""

from __future__ import annotations

import difflib
from functools import lru_cache
from typing import Iterable, NamedTuple

from ipuopts.options import SPELLINGS
from ipuopts.options.schema.maps import Map, Section
from ipuopts.options.schema.option import Alias, Option
from ipuopts.wording import edits, shown

_SHORTEST_NAME = 8  # a shorter name has too many neighbours for a typo to be told from another word
_MISSPELLABLE = ("tuning", *(name for name in SPELLINGS if len(name) >= _SHORTEST_NAME))
_OTHER_WORDS = frozenset(("local", "macro", "patch", "delay"))  # as in local_batch_size, which is no typo


class Named(NamedTuple):
    """What a key such as `replication-factor` or `popart.outlineThreshold` names."""

    option: Option
    alias: Alias | None
    entry: str
    """What follows the first dot, in a map option."""

    @property
    def is_weak(self) -> bool:
        return self.alias is not None and self.alias.weak


def spelled(key: object) -> str:
    """Return a key as the options spell it: `--device-iterations` and `device_iterations` are one name."""
    head, dot, rest = (key if isinstance(key, str) else shown(key)).partition(".")
    return head.strip().lstrip("-").replace("-", "_") + dot + rest


@lru_cache(maxsize=4096, typed=True)
def named_by(key: object) -> Named | None:
    """Return the option that a key names, if any."""
    head, _, entry = spelled(key).partition(".")
    if head not in SPELLINGS:
        return None
    option, alias = SPELLINGS[head]
    return None if entry and not isinstance(option.kind, Map) else Named(option, alias, entry)


def canonical_key(name: str) -> str:
    """Return the flat key under which a config stores what `name` stands for."""
    head, dot, rest = spelled(name).partition(".")
    if head not in SPELLINGS:
        return head + dot + rest
    option = SPELLINGS[head][0]
    if isinstance(option.kind, Section) and rest and not rest.startswith(head + "."):
        return f"{head}.{canonical_key(rest)}"
    inner, inner_dot, entry = rest.partition(".")
    if isinstance(option.kind, Map) and inner in option.kind.moved:
        return option.kind.moved[inner] + inner_dot + entry
    return option.name + dot + rest


def near_miss(key: str, names: Iterable[str] = _MISSPELLABLE) -> str | None:
    """Return the name that a key is a typo of: one that is nine tenths the same, or one keystroke away."""
    word = key[:100].lower()
    if not _OTHER_WORDS.isdisjoint(word.split("_")):
        return None
    letters = set(word)
    # Most keys are like no name, which their length and their letters tell far sooner than difflib does.
    alike = {
        name.lower(): name
        for name in names
        if abs(len(name) - len(word)) <= len(word) // 4 and len(letters.difference(name.lower())) <= 2
    }
    close = difflib.get_close_matches(word, alike, n=1, cutoff=0.9)
    close = close or [name for name in alike if len(name) >= _SHORTEST_NAME and edits(word, name, 1) == 1]
    if not close or (word[:-1].rstrip("_") == close[0] and word[-1] not in ("s", "_", word[-2])):
        return None  # optimizer_g and momentum2 are a second one
    return alike[close[0]]
