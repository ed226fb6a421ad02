"""Whether a file, or an entry of one, is an IPU config at all."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping

from ipuopts import formats as dialects
from ipuopts.diagnostics import DEFAULT, ConfigError, Diagnostic, errors_in
from ipuopts.options import SPELLINGS
from ipuopts.options.evidence import Evidence, evidence_of, is_common
from ipuopts.options.names import is_ipu_option, near_miss, spelled
from ipuopts.options.schema.maps import Map
from ipuopts.options.schema.nodes import is_null
from ipuopts.options.schema.option import META
from ipuopts.sources.documents import Document
from ipuopts.sources.key_maps import KeyMap
from ipuopts.sources.layer import Layer
from ipuopts.sources.native import read_native
from ipuopts.sources.presets import preset_path
from ipuopts.sources.reading import read_source
from ipuopts.sources.sections import Search
from ipuopts.sources.sniffing import looks_like_a_config, other_tool_of
from ipuopts.sources.text import ReadBytes
from ipuopts.sources.tree import Sheet
from ipuopts.sources.unknown_keys import MOST_KEYS_JUDGED
from ipuopts.sources.unread import failing_unread, is_unread
from ipuopts.wording import listed, shown

_GENERIC = ("version", "data", "lr", "learning_rate", "batch_size", "key_map")


class Unrelated(ConfigError):
    """A file that was parsed and searched, and holds no IPU option."""


class Relevance:
    """Judges one file. With `may_be_unrelated`, as in a folder, only what no other tool's file has counts."""

    def __init__(self, document: Document, key_map: KeyMap, read_bytes: ReadBytes | None, may_be_unrelated: bool):
        self._document, self._key_map, self._read_bytes = document, key_map, read_bytes
        self._may_be_unrelated = may_be_unrelated

    def require_options(self) -> None:
        """Raise `ConfigError` unless some option of the file is read. It names those that would go unread."""
        document = self._document
        if any(map(self._states_options, document.entries)):
            return
        layers = [self._read(entry) for entry in document.entries]
        if any(map(self._has_options, document.entries, layers)):
            return
        unread = [problem for layer in layers for problem in layer.problems if is_unread(problem)]
        tool = other_tool_of(document.path) if os.path.isfile(document.path) else None
        if tool and all(problem.file == document.path for problem in unread):
            message = f"the file is for {tool}, and holds no IPU option"
            raise Unrelated.at(document.origin.at(document.root), "no-ipu-options", message)
        if any(problem.rule != "unread-defaults" or not self._may_be_unrelated for problem in unread):
            raise ConfigError(failing_unread(map(self._with_empty_entry, unread)))
        keys = [shown(key) for key in itertools.islice(document.root or (), 6)]
        message = "the file holds no IPU option" + (f": its keys include {listed(keys)}" if keys else "")
        (entry, content), *others = document.entries.items()
        if entry is not None and not others and list(document.root or ()) != [entry]:
            message = f"{document.name_of(entry)} holds no IPU option"
        fix = "see `ipuopts explain` for the options, or say where the file keeps them with key_map"
        raise Unrelated.at(document.origin.at(content), "no-ipu-options", message, fix=fix)

    def _with_empty_entry(self, finding: Diagnostic) -> Diagnostic:
        """Name the cause, if the file would be one of named entries but for a name with nothing under it."""
        strays = {key: raw for key, raw in (self._document.root or {}).items() if not isinstance(raw, Mapping)}
        if not strays or not all(map(is_null, strays.values())):
            return finding
        cause = f"{shown(next(iter(strays)))} is not a map, so the file has no named entries: fill it or remove it"
        return finding.replace(details=(cause, *finding.details))

    def configs(self) -> list[str | None]:
        """Return the entries that are configs: those with options, and those that are like one that has some."""
        entries = self._document.entries
        if len(entries) == 1:
            return list(entries)
        holders = {name for name in entries if self._states_options(name, certainly=True) or self._hides_options(name)}
        if not holders:
            return list(entries)
        keys = {key for name in holders for key in entries[name]}
        return [name for name, entry in entries.items() if name in holders or not keys.isdisjoint(entry)]

    def _hides_options(self, entry: str | None) -> bool:
        layer = self._read(entry)
        if KeyMap.of(layer).reaches(self._document.entries[entry]):
            return True
        return any(map(is_ipu_option, layer.values)) or bool(layer.mapped) or any(map(is_unread, layer.problems))

    def _states_options(self, entry: str | None, certainly: bool = False) -> bool:
        """The quick test, which looks only at the top level."""
        content, certainly = self._document.entries[entry], certainly or self._may_be_unrelated
        if self._document.dialect not in (None, "native") or dialects.infer(content, self._document.path) != "native":
            return True
        if certainly and len(content) > MOST_KEYS_JUDGED:  # a vocabulary has every word in it
            return any(
                key in SPELLINGS and evidence_of(key, content[key]) == Evidence.CERTAIN for key in content if "_" in key
            )
        if certainly and self._extends_a_config(content):
            return True
        items = itertools.islice(content.items(), MOST_KEYS_JUDGED)
        return content.get("data") == "synthetic" or any(_counts(key, raw, certainly) for key, raw in items)

    def _extends_a_config(self, content: Mapping[str, object]) -> bool:
        """In JSON, `extends` is also how tsconfig.json and its like build on each other."""
        parents, path = content.get("extends"), self._document.path
        if is_null(parents) or not path.endswith((".json", ".jsonc")) or all(key in SPELLINGS for key in content):
            return not is_null(parents)
        names = [str(parent).partition(":")[0] for parent in (parents if isinstance(parents, list) else [parents])]
        files = [os.path.join(os.path.dirname(path), name) for name in names]
        return any(map(preset_path, names)) or any(os.path.isfile(file) and looks_like_a_config(file) for file in files)

    def _read(self, entry: str | None) -> Layer:
        document = self._document
        content = document.entries[entry]
        search = Search(self._key_map, document.address_of(entry), document.reused, self._may_be_unrelated)
        return read_source(Sheet(content, document.origin.at(content)), search, {}, None, self._read_bytes)

    def _has_options(self, entry: str | None, layer: Layer) -> bool:
        """Say whether a section, a key map or a defaults list gave an option, or a value that is at fault."""
        key_map = KeyMap.of(layer)
        if key_map and (not self._may_be_unrelated or key_map.derive or key_map.reaches(self._document.entries[entry])):
            return True
        faulted = [
            problem.key for problem in errors_in(layer.problems) if problem.key not in self._document.entries[entry]
        ]
        found = [key for key in layer.values if key in layer.mapped or layer.origins[key].file != self._document.path]
        return any(
            is_ipu_option(key) or (key in layer.mapped and not self._may_be_unrelated) for key in (*found, *faulted)
        )


def _counts(key: str, raw: object, certainly: bool) -> bool:
    """Say whether a key is an option or a typo of one; `certainly`, one that only an IPU config would have."""
    name = spelled(key).partition(".")[0]
    if name not in SPELLINGS:
        meant = near_miss(name)
        return meant is not None and (not certainly or _is_telling(meant, raw))
    option = SPELLINGS[name][0]
    is_section = isinstance(raw, Mapping) and is_common(option) and not isinstance(option.kind, Map)
    return not is_section and (_is_telling(key, raw) if certainly else name not in _GENERIC)


def _is_telling(key: str, raw: object) -> bool:
    name, dot, rest = spelled(key).partition(".")
    option = SPELLINGS[name][0]
    if not is_ipu_option(key) or name in ("extends", "key_map"):
        return False
    if name == "inference":
        inner = {rest: raw} if dot else raw
        return isinstance(inner, Mapping) and any(evidence_of(*item) for item in inner.items())
    if option.role == META:
        return name == "unset" or not read_native({key: raw}, DEFAULT).problems
    return not is_common(option) or evidence_of(key, raw) > Evidence.NONE
