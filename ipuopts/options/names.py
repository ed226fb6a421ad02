"""From a key as someone wrote it to the option that it names, or nearly names."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from ipuopts.options import SPELLINGS
from ipuopts.options.schema.maps import Map, Section
from ipuopts.options.schema.option import FACT, Alias, Option
from ipuopts.wording import edits, shown

_SHORTEST_NAME = 8  # a shorter name has too many neighbours for a typo to be told from another word
# Words in their own right that happen to lie within two edits of an option, or of a part of one.
_OTHER_WORDS = frozenset(
    """reference executor exception moment moments decision replicate replicated replaces pattern optimize optimized
    macro min delay""".split()
)
_MISSPELLABLE = [
    name
    for name, (option, alias) in SPELLINGS.items()
    if len(name) >= _SHORTEST_NAME and not option.also_extra and not (alias and (alias.weak or alias.also_extra))
]


class Named(NamedTuple):
    """What a key such as `replication-factor` or `popart.outlineThreshold` names."""

    option: Option
    alias: Alias | None
    entry: str
    """What follows the first dot, in a map option."""

    @property
    def also_extra(self) -> bool:
        """Whether the key may be an application's, and so reaches `Config.extra` even when it is read."""
        return self.option.also_extra or (self.alias is not None and self.alias.also_extra)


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


def is_ipu_option(key: object) -> bool:
    """Say whether a key marks its file as an IPU config, which `lr` or `batch_size` alone does not."""
    option, alias = SPELLINGS.get(spelled(key).partition(".")[0], (None, None))
    if option is None or (alias and alias.weak):
        return False
    return option.name not in ("version", "data", "mode", "ignore", "run_dir", "seed") and option.role != FACT


@lru_cache(maxsize=4096)
def near_miss(key: str) -> str | None:
    """Return the spelling of an option that `key` is a slip for: at most two edits away, and not another word."""
    word = key.lower()
    letters = set(word)
    distances = [
        (edits(word, name.lower(), 2), name)
        for name in _MISSPELLABLE
        if abs(len(name) - len(word)) <= 2 and len(letters.difference(name.lower())) <= 2
    ]
    slips = [(count, name) for count, name in distances if count <= 2 and _is_slip(word, name.lower(), count)]
    return min(slips)[1] if slips else None


def _is_slip(word: str, name: str, distance: int) -> bool:
    if word == "application_key" or not _OTHER_WORDS.isdisjoint(set(word.split("_")) - set(name.split("_"))):
        return False
    if word.startswith(name):  # a stuck key or a plural is a slip, and `optimizer_g` or `momentum2` is not
        return set(word[len(name) :]) <= {name[-1], "s", "_"} or (distance == 1 and word[-1].isalpha())
    return distance < 2 or word[0] == name[0]
