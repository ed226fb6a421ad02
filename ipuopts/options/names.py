"""From a key as someone wrote it to the option that it names, or nearly names."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Iterable, NamedTuple

from ipuopts.options import SPELLINGS
from ipuopts.options.schema.maps import Map, Section
from ipuopts.options.schema.option import Alias, Option
from ipuopts.wording import edits, shown

_SHORTEST_NAME = 8  # a shorter name has too many neighbours for a typo to be told from another word
_MISSPELLABLE = ("tuning", *(name for name in SPELLINGS if len(name) >= _SHORTEST_NAME))
# With one of these in place of an option's word, as in local_batch_size, a key is some other thing.
_OTHER_WORDS = frozenset("local macro patch delay min enable disable duplication".split())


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


def option_name(key: object) -> str | None:
    """The same, by its name."""
    named = named_by(key)
    return named.option.name if named else None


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
    """Return the name that a key is a typo of: one that is nine tenths the same, or a slip or two away."""
    word = key[:100].lower()
    letters = set(word)
    # Most keys are like no name, which their length and their letters tell far sooner than difflib does.
    alike = {
        name.lower(): name
        for name in names
        if abs(len(name) - len(word)) <= len(word) // 4 and len(letters.difference(name.lower())) <= 2
    }
    import difflib

    close = difflib.get_close_matches(word, alike, n=1, cutoff=0.9)
    close = close or [name for name in alike if edits(word, name, _slips_allowed(name)) <= _slips_allowed(name)]
    return next((alike[name] for name in close if not _is_another_key(word, name)), None)


def _slips_allowed(name: str) -> int:
    return 0 if len(name) < _SHORTEST_NAME else 1 if len(name) < 12 else 2


def _is_another_key(key: str, name: str) -> bool:
    """`optimizer_g`, `momentum2` and `use_gradient_accumulation` have all of a name, and a word or a number more."""
    keys, names = (set(re.findall("[a-z]+|[0-9]+", text)) for text in (key, name))
    return keys > names or not _OTHER_WORDS.isdisjoint(keys - names)
