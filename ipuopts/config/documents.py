"""Config files: what they hold, and how a name such as `FILE:ENTRY` or `resnet50:pod64` finds one."""

from __future__ import annotations

import importlib.util
import os
from bisect import bisect
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Collection, Iterable, Sequence

from ipuopts.diagnostics import ERROR, NOTE, ConfigError, Diagnostic, Origin, Severity
from ipuopts.formats.dialects import dialect_of
from ipuopts.options.meta import NATIVE
from ipuopts.options.names import canonical_key, named_by
from ipuopts.options.schema.nodes import table_like
from ipuopts.sources.dotted import find
from ipuopts.sources.evidence import MODE_WORDS, is_common, says_only_ipu
from ipuopts.sources.files import parse_file
from ipuopts.sources.key_maps import KeyMap
from ipuopts.sources.presets import preset_entries, preset_files, preset_path
from ipuopts.sources.text import ReadBytes
from ipuopts.sources.yaml_tree import Tree
from ipuopts.wording import listed, shown, suggestion

NO_HYDRA = "hydra-not-installed"
_LONGEST_NAME = 4096
_SECTION_NAMES = frozenset(
    """model dataset dataloader loader trainer training validation evaluation hardware device accelerator runtime
    machine cluster""".split()
)


@dataclass(frozen=True, eq=False)
class Document:
    """One parsed file."""

    origin: Origin
    entries: Mapping[Any, Any]
    """Each config's content by name. A file with one config has the single name None."""
    preset: str | None = None
    """Its name, if it is a shipped preset."""
    bases: Collection[str] = ()
    """The entries that others build on."""
    problems: Collection[Diagnostic] = ()
    starts: Sequence[int] = ()
    """The first line of each entry, in order."""
    root: Mapping[Any, Any] | None = None
    """The whole file, in which a dotted path may pick any map."""
    reused: Collection[int] = ()
    """The ids of the maps that others merge or alias."""

    @property
    def path(self) -> str:
        return str(self.origin.file)

    def name_of(self, entry: str | None) -> str:
        return (self.preset or self.path) + ("" if entry is None else f":{entry}")

    def address_of(self, entry: str | None) -> str:
        """Return what goes before a dotted path inside an entry, to name the map there as a source."""
        return self.name_of(entry) + (":" if entry is None else ".")

    def with_map_at(self, path: str | None) -> Document:
        """Return the document of the one map at a dotted path. An entry's name, or no such map, changes nothing."""
        found = None if path is None or path in self.entries or self.preset else find(self.root, path)
        if found is None:
            return self
        if not isinstance(found.value, Mapping):
            message = f"{self.name_of(path)} is {shown(found.value)}, and a source must be a map"
            raise ConfigError.at(self.origin.at(found.value), "source-not-found", message)
        return replace(self, entries={path: found.value}, bases=[str(path)] if id(found.value) in self.reused else ())

    def beside(self, entry: str | None, name: str) -> tuple[Document, str] | None:
        """Return the entry, or the map beside a picked one, that `extends: name` means in `entry`."""
        parent, dot, _ = (entry or "").rpartition(".")
        if name != entry and name in self.entries:
            return self, name
        path = parent + dot + name
        found = find(self.root, path) if entry is not None and path != entry else None
        return (self.with_map_at(path), path) if found and isinstance(found.value, Mapping) else None

    def problems_of(self, entry: str | None, origins: Iterable[Origin]) -> Collection[Diagnostic]:
        """Return the file's problems, less those inside entries that this one takes no value from."""
        if not self.starts or not self.problems:
            return self.problems
        lines = [self.entries[entry].line, *(origin.line for origin in origins if origin.file == self.path)]
        used = {bisect(self.starts, line or 0) for line in lines}
        return [
            found
            for found in self.problems
            if found.key in self.entries or bisect(self.starts, found.line or 0) in used
        ]

    def pick(self, entry: str | None, asked_at: Origin) -> str | None:
        """Return the entry that a reference means. A preset's first entry is its default."""
        if entry in self.entries:
            return entry
        if entry is None and (self.preset or len(self.entries) == 1):
            first: str | None = next(iter(self.entries))
            return first
        names = [name for name in self.entries if name is not None]
        known = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
        file = self.name_of(None)
        if entry is None:
            message = f"{file} holds several entries: {known}"
            raise ConfigError.at(asked_at, "source-not-found", message, fix=f"name one, as in {self.name_of(names[0])}")
        if not names and isinstance(self.root, Mapping):
            names = [name for name, value in self.root.items() if isinstance(value, Mapping)]
            known = "one config, with the sections " + ", ".join(names[:20])
        hint = f"{suggestion(entry, names[:2000]) or '.'} It holds {known}" if names else "; it holds a single config"
        raise ConfigError.at(asked_at, "source-not-found", f"{file} has no entry {shown(entry)}{hint}")


def open_document(path: str, key_map: KeyMap, dialect: str | None, read_bytes: ReadBytes | None) -> Document:
    """Read and parse a file. `key_map` and `dialect` are those that the overrides give."""
    origin = Origin("file", path)
    tree = parse_file(origin, read_bytes, dialect)
    root: Any = tree.root
    if isinstance(root, str):
        return Document(origin, {None: root})
    if _has_defaults_list(root, origin, key_map):
        tree = _composed(tree, origin.at(root["defaults"]), read_bytes)
        root, entries = tree.root, None
    else:
        entries = _entries_in(root, tree.reused, key_map)
    whole = Document(origin, {None: root}, problems=tree.problems, root=root, reused=tree.reused)
    if entries is None:
        return replace(whole, problems=[*tree.problems, *_empty_entry(root, origin)])
    bases = _bases_in({name: root[name] for name in entries}, tree.reused)
    return replace(whole, entries=entries, bases=bases, starts=sorted(name.line for name in root))


@lru_cache(maxsize=None)
def shipped(name: str) -> Document:
    """Return a preset's file."""
    entries = preset_entries(name)
    return Document(Origin("preset", preset_path(name)), entries, name, _bases_in(entries, ()))


def _has_defaults_list(root: Mapping[Any, Any], origin: Origin, key_map: KeyMap) -> bool:
    if not isinstance(root.get("defaults"), list) or str(origin.file).endswith((".json", ".jsonc", ".toml")):
        return False
    return "defaults" not in (*KeyMap.written_in(root).application_keys, *key_map.application_keys)


def _composed(tree: Tree, origin: Origin, read_bytes: ReadBytes | None) -> Tree:
    if importlib.util.find_spec("hydra") is None:
        message = "this file has a defaults list, and could not be checked, since composing it takes Hydra"
        found = Diagnostic.at(origin, NO_HYDRA, ERROR, message, "defaults")
        fixes = "pip install hydra-core", "if the list is not Hydra's, add application_keys: [defaults]"
        raise ConfigError([found.replace(fixes=fixes)])
    from ipuopts.sources.composing import compose  # it imports Hydra

    return compose(tree, origin, read_bytes)


def _entries_in(root: Mapping[Any, Any], reused: Collection[int], key_map: KeyMap) -> dict[str, Any] | None:
    """Return a file's named entries, or None if it is one config. A `key_map` beside entries serves them all."""
    maps = {str(name): entry for name, entry in root.items() if name != "key_map"}
    if not maps or not all(isinstance(entry, Mapping) for entry in maps.values()):
        return None
    if any(map(named_by, maps)) or dialect_of(root, Origin("file")) != NATIVE:
        return None
    own = KeyMap.written_in(root)
    if own.reaches(root) or key_map.reaches(root):
        return None
    is_mapped = any(own.reaches(entry) or key_map.reaches(entry) for entry in maps.values())
    if not is_mapped and (own != KeyMap() or _are_sections(maps, reused)):
        return None
    if own == KeyMap():
        return maps
    return {name: table_like({"key_map": root["key_map"], **entry}, entry) for name, entry in maps.items()}


def _empty_entry(root: Mapping[Any, Any], origin: Origin) -> list[Diagnostic]:
    """Name the cause, if a file would be one of entries but for a name with nothing under it."""
    empty = [key for key, raw in root.items() if not isinstance(raw, Mapping)]
    if not empty or any(named_by(key) or root[key] != "" for key in empty):
        return []
    filled = {key: raw for key, raw in root.items() if key not in empty}
    if not _entries_in(filled, (), KeyMap()) or all(is_common(key) for entry in filled.values() for key in entry):
        return []
    message = f"{shown(empty[0])} is not a map, so the file has no named entries"
    return [Diagnostic.at(origin.at(empty[0]), "nested-options", NOTE, message, fix="fill it, or remove it")]


def _are_sections(maps: Mapping[str, Any], reused: Collection[int]) -> bool:
    """Entries repeat each other's options, or build on each other. Sections each have a subject of their own.

    small: {replicas: 2}           model: {depth: 50}
    large: {replicas: 8}           ipu: {replicas: 8}
    """
    if len(maps) == 1 or _bases_in(maps, reused):
        return False
    subjects = {name for name in maps if name in _SECTION_NAMES or says_only_ipu(name)}
    options = {
        name: {canonical_key(key) for key in maps[name] if not is_common(key) or key == "extends"} for name in maps
    }
    holders = {name for name in maps if options[name]}
    if not holders:
        return bool(subjects) or MODE_WORDS.issuperset(maps) or not _repeat_a_key(maps.values())
    is_beside_the_ipus = any(map(says_only_ipu, holders)) and len(subjects | MODE_WORDS.intersection(maps)) > 1
    return is_beside_the_ipus or (bool(holders & subjects) and not _repeat_a_key(options.values()))


def _repeat_a_key(key_lists: Iterable[Iterable[Any]]) -> bool:
    return any(count > 1 for count in Counter(key for keys in key_lists for key in keys).values())


def _bases_in(root: Mapping[Any, Any], reused: Collection[int]) -> set[str]:
    """Return the entries that others merge, alias or extend."""
    bases = {str(name) for name, entry in root.items() if id(entry) in reused}
    for name, entry in root.items():
        parents = entry.get("extends")
        for parent in parents if isinstance(parents, list) else [parents]:
            if isinstance(parent, str) and parent != name and parent in root:
                bases.add(str(parent))
    return bases


def locate(reference: str, asked_at: Origin, folder: str = "") -> tuple[str, bool, str | None]:
    """Return a file's path or a preset's name, whether it is a preset, and the entry."""
    if len(reference) > _LONGEST_NAME:
        raise ConfigError.at(asked_at, "input-too-large", f"a source's name may have {_LONGEST_NAME} characters")
    colons = [at for at, letter in enumerate(reference) if letter == ":"][:8]  # a path or an entry can hold some too
    splits = [(reference, None), *((reference[:at], reference[at + 1 :]) for at in reversed(colons))]
    for name, entry in splits:
        path = os.path.join(folder, os.path.expanduser(name) if name.startswith("~") and "\0" not in name else name)
        if name and os.path.exists(path) and not os.path.isdir(path):
            return (_shortened(path) if folder else path), False, entry
    for name, entry in splits:
        if preset_path(name):
            return name, True, entry
    name = reference.partition(":")[0]
    if name and os.path.isdir(os.path.join(folder, name)):
        message = f"{shown(name)} is a folder; name a file in it"
    else:
        hint = "" if "." in name or os.sep in name else suggestion(name, preset_files()) or "; see `ipuopts presets`"
        message = f"there is no file or preset {shown(os.path.join(folder, name) if '.' in name else name)}{hint}"
    raise ConfigError.at(asked_at, "source-not-found", message)


def _shortened(path: str) -> str:
    """Take `..` out of a path. After a symlinked folder it leads to the parent of the link's target."""
    short = os.path.normpath(path)
    return short if os.path.realpath(short) == os.path.realpath(path) else os.path.realpath(path)


def no_options(document: Document, name: str | None, severity: Severity, tool: str | None = None) -> Diagnostic:
    """Return the finding for a file, or an entry of one, that is no IPU config. `tool` is what it is for, if known."""
    if tool:
        message = f"the file is for {tool}, and holds no IPU option"
    elif name is not None and list(document.root or ()) != [name]:
        message = f"{document.name_of(name)} holds no IPU option"
    else:
        keys = [shown(key) for key in list(document.root or ())[:6]]
        message = "the file holds no IPU option" + (f": its keys include {listed(keys)}" if keys else "")
    fix = "" if tool else "see `ipuopts explain` for the options, or say where the file keeps them with key_map"
    place = document.origin.at(document.entries.get(name, document.root))
    return Diagnostic.at(place, "no-ipu-options", severity, message, fix=fix)
