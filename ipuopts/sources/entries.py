"""Whether a file's top-level maps are named configs, or the sections of one.

small: {replicas: 2}           model: {depth: 50}
large: {replicas: 8}           ipu: {replicas: 8}
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any, Collection, Iterable

from ipuopts import formats as dialects
from ipuopts.diagnostics import DEFAULT
from ipuopts.options import SPELLINGS
from ipuopts.options.evidence import INFERENCE_WORDS, TRAINING_WORDS, says_only_ipu
from ipuopts.options.names import canonical_key, is_ipu_option, spelled
from ipuopts.options.schema.nodes import table_like
from ipuopts.sources.key_maps import KeyMap
from ipuopts.sources.native import read_native

_MODE_NAMES = TRAINING_WORDS | INFERENCE_WORDS
_SECTION_NAMES = frozenset(
    """model dataset dataloader loader trainer training validation evaluation hardware device accelerator runtime
    machine cluster""".split()
)


def entries_in(root: Mapping[Any, Any], reused: Collection[int], key_map: KeyMap) -> dict[str | None, Any] | None:
    """Return a file's named entries, or None if it is one config. A `key_map` beside entries serves them all."""
    maps = {str(name): entry for name, entry in root.items() if name != "key_map"}
    if not maps or not all(isinstance(entry, Mapping) for entry in maps.values()):
        return None
    if any(spelled(name).partition(".")[0] in SPELLINGS for name in maps) or dialects.infer(root, None) != "native":
        return None
    own = KeyMap.of(read_native({"key_map": root.get("key_map")}, DEFAULT))
    key_map = own.under(key_map)
    if key_map.reaches(root):
        return None
    if not any(map(key_map.reaches, maps.values())) and (own or _are_sections(maps, reused)):
        return None
    if own:
        return {name: table_like({"key_map": root["key_map"], **entry}, entry) for name, entry in maps.items()}
    return {str(name): entry for name, entry in maps.items()}


def _are_sections(maps: Mapping[str, Any], reused: Collection[int]) -> bool:
    """Entries repeat each other's keys, or build on each other. Sections each have a subject of their own."""
    if len(maps) == 1 or bases_in(maps, reused):
        return False
    options = {name: {canonical_key(key) for key in entry if is_ipu_option(key)} for name, entry in maps.items()}
    holders = [name for name in maps if options[name]]
    if not holders:
        is_nested = any(isinstance(value, Mapping) for entry in maps.values() for value in entry.values())
        is_named_so = _MODE_NAMES.issuperset(maps) or not _SECTION_NAMES.isdisjoint(maps)
        return not _shared(maps.values()) or (is_nested and is_named_so) or any(map(says_only_ipu, maps))
    if any(map(says_only_ipu, holders)) and not (_SECTION_NAMES | _MODE_NAMES).isdisjoint(maps):
        return True
    return not _shared(options.values()) and any(says_only_ipu(name) or name in _SECTION_NAMES for name in holders)


def _shared(key_lists: Iterable[Iterable[Any]]) -> set[Any]:
    counts = Counter(key for keys in key_lists for key in keys)
    return {key for key, count in counts.items() if count > 1}


def bases_in(root: Mapping[Any, Any], reused: Collection[int]) -> set[str]:
    """Return the entries that others merge, alias or extend."""
    bases = {str(name) for name, entry in root.items() if id(entry) in reused}
    for name, entry in root.items():
        parents = entry.get("extends")
        for parent in parents if isinstance(parents, list) else [parents]:
            if isinstance(parent, str) and parent != name and parent in root:
                bases.add(str(parent))
    return bases
