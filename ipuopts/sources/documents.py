"""Config files: what they hold, and how a name such as `FILE:ENTRY` or `resnet50:pod64` finds one."""

from __future__ import annotations

import os
from bisect import bisect
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Collection, Iterable, NamedTuple, Sequence

from ipuopts.diagnostics import ConfigError, Diagnostic, Origin
from ipuopts.sources.dotted import find
from ipuopts.sources.entries import bases_in, entries_in
from ipuopts.sources.key_maps import KeyMap
from ipuopts.sources.presets import preset_files, preset_path
from ipuopts.sources.syntaxes import syntax_of
from ipuopts.sources.text import ReadBytes, read_text
from ipuopts.wording import shown, suggestion

_LONGEST_NAME = 4096


class Document(NamedTuple):
    """One parsed file."""

    path: str
    preset: str | None
    """Its name, if it is a shipped preset."""
    dialect: str | None
    """None if each config's keys decide."""
    entries: Mapping[str | None, Any]
    """Each config's content by name. A file with one config has the single name None."""
    bases: Collection[str] = ()
    """The entries that others build on."""
    problems: Sequence[Diagnostic] = ()
    starts: Sequence[int] = ()
    """The first line of each entry, in order."""
    root: Mapping[Any, Any] | None = None
    """The whole file, in which a dotted path may pick any map."""
    reused: Collection[int] = ()
    """The ids of the maps that others merge or alias."""

    @property
    def origin(self) -> Origin:
        return Origin("preset" if self.preset else "file", self.path)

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
        return self._replace(entries={path: found.value}, bases=[str(path)] if id(found.value) in self.reused else ())

    def beside(self, entry: str | None, name: str) -> tuple[Document, str] | None:
        """Return the entry, or the map beside a picked one, that `extends: name` means in `entry`."""
        parent, dot, _ = (entry or "").rpartition(".")
        if name != entry and name in self.entries:
            return self, name
        path = parent + dot + name
        found = find(self.root, path) if entry is not None and path != entry else None
        return (self.with_map_at(path), path) if found and isinstance(found.value, Mapping) else None

    def problems_of(self, entry: str | None, origins: Iterable[Origin]) -> Sequence[Diagnostic]:
        """Return the file's problems, less those inside entries that this one takes no value from."""
        if entry is None or not self.problems:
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
            return next(iter(self.entries))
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


def open_document(
    path: str,
    preset: str | None = None,
    dialect: str | None = None,
    read_bytes: ReadBytes | None = None,
    key_map: KeyMap | None = None,
) -> Document:
    """Read and parse a file. `dialect` and `key_map` are those that later layers give, if any."""
    text, origin = read_text(path, read_bytes), Origin("preset" if preset else "file", path)
    syntax = syntax_of(text, path, dialect)
    root, problems, reused = syntax.parse(text, origin)
    if syntax.dialect:
        return Document(path, preset, syntax.dialect, {None: root})
    if not isinstance(root, Mapping):
        raise _not_a_map(root, origin.replace(line=1, column=1).at(root))
    entries: dict[str | None, Any] | None
    if preset:  # always named entries
        entries = {str(name): entry for name, entry in root.items()}
    else:
        entries = entries_in(root, reused, key_map or KeyMap())
    if entries is None:
        return Document(path, preset, dialect, {None: root}, problems=problems, root=root, reused=reused)
    bases = bases_in({name: root[name] for name in entries}, reused)
    return Document(path, preset, dialect, entries, bases, problems, sorted(name.line for name in root), root, reused)


@lru_cache(maxsize=None)
def shipped(name: str) -> Document:
    """Return a preset's file, which does not change while a process runs."""
    return open_document(str(preset_path(name)), name)


def _not_a_map(root: object, origin: Origin) -> ConfigError:
    if root is None:
        return ConfigError.at(origin, "no-ipu-options", "the file is empty, so it holds no IPU option")
    message = f"the file holds no IPU option: expected a map of keys to values, not {shown(root)}"
    return ConfigError.at(origin, "no-ipu-options", message, fix="write one `key: value` a line")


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
