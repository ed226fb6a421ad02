"""Config files: what they hold, and how a name such as `FILE:ENTRY` or `resnet50:pod64` finds one."""

from __future__ import annotations

import os
from bisect import bisect
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Collection, Iterable, NamedTuple, Sequence

from ipuopts.diagnostics import ConfigError, Diagnostic, Origin
from ipuopts.options import SPELLINGS
from ipuopts.options.names import is_ipu_option, near_miss, spelled
from ipuopts.sources import dialects
from ipuopts.sources.presets import preset_files, preset_path
from ipuopts.sources.syntaxes import syntax_of
from ipuopts.sources.text import ReadBytes, read_text
from ipuopts.wording import listed, shown, suggestion

_LONGEST_NAME = 4096
_GENERIC = ("version", "data", "lr", "learning_rate", "batch_size")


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

    @property
    def origin(self) -> Origin:
        return Origin("preset" if self.preset else "file", self.path)

    def name_of(self, entry: str | None) -> str:
        return (self.preset or self.path) + ("" if entry is None else f":{entry}")

    def holds_options(self, certainly: bool = False) -> bool:
        """Say whether any key is an option or a typo of one; `certainly`, one that only an IPU config would have."""

        def counts(key: str) -> bool:
            name = spelled(key).partition(".")[0]
            near = near_miss(name) if name not in SPELLINGS else None
            if certainly:
                return is_ipu_option(near or key)
            return bool(near) or (name in SPELLINGS and name not in _GENERIC)

        return self.dialect not in (None, "native") or any(
            dialects.infer(content, self.path) != "native"
            or content.get("data") == "synthetic"
            or any(counts(key) for _, key in zip(range(2000), content))
            for content in self.entries.values()
        )

    def require_options(self) -> None:
        if not self.holds_options():
            keys = [shown(key) for _, key in zip(range(6), next(iter(self.entries.values())))]
            message = "the file holds no IPU option" + (f": its keys include {listed(keys)}" if keys else "")
            root = self.entries.get(None, {})
            stray = next((key for key, value in root.items() if not isinstance(value, Mapping)), None)
            if stray and any(isinstance(value, Mapping) and any(map(is_ipu_option, value)) for value in root.values()):
                message = (
                    f"{shown(stray)} is not a map, so the file has no named entries, and no IPU option at its top level"
                )
                raise ConfigError.at(
                    self.origin.at(stray), "no-ipu-options", message, fix=f"make {shown(stray)} a map, or move it"
                )
            origin = self.origin.replace(line=1, column=1)
            raise ConfigError.at(origin, "no-ipu-options", message, fix="see `ipuopts explain` for the options")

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
        hint = f"{suggestion(entry, names[:2000]) or '.'} It holds {known}" if names else "; it holds a single config"
        raise ConfigError.at(asked_at, "source-not-found", f"{file} has no entry {shown(entry)}{hint}")


def open_document(
    path: str, preset: str | None = None, dialect: str | None = None, read_bytes: ReadBytes | None = None
) -> Document:
    """Read and parse a file. `dialect` is the one that the user asked for, if any."""
    text, origin = read_text(path, read_bytes), Origin("preset" if preset else "file", path)
    syntax = syntax_of(text, path, dialect)
    root, problems, reused = syntax.parse(text, origin)
    if syntax.dialect:
        return Document(path, preset, syntax.dialect, {None: root})
    if not isinstance(root, Mapping):
        raise _not_a_map(root, origin.replace(line=1, column=1).at(root))
    if not _holds_entries(root):
        return Document(path, preset, dialect, {None: root}, problems=problems)
    entries: dict[str | None, Any] = {str(name): entry for name, entry in root.items()}
    return Document(path, preset, dialect, entries, _bases(root, reused), problems, sorted(name.line for name in root))


@lru_cache(maxsize=None)
def shipped(name: str) -> Document:
    """Return a preset's file, which does not change while a process runs."""
    return open_document(str(preset_path(name)), name)


def _not_a_map(root: object, origin: Origin) -> ConfigError:
    if root is None:
        return ConfigError.at(origin, "no-ipu-options", "the file is empty, so it holds no IPU option")
    message = f"the file holds no IPU option: expected a map of keys to values, not {shown(root)}"
    return ConfigError.at(origin, "no-ipu-options", message, fix="write one `key: value` a line")


def _holds_entries(root: Mapping[str, object]) -> bool:
    return (
        len(root) > 0
        and all(isinstance(entry, Mapping) for entry in root.values())
        and not any(spelled(name).partition(".")[0] in SPELLINGS for name in root)
        and dialects.infer(root, None) == "native"
    )


def _bases(root: Mapping[str, Any], reused: Collection[int]) -> set[str]:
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
            return (os.path.normpath(path) if folder else path), False, entry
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
