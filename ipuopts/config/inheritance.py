"""Find the files that a config is made of, and put its sources in order: all that it extends, and then itself."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ipuopts.config.documents import Document, locate, open_document, shipped
from ipuopts.config.translating import Source, sections_in
from ipuopts.diagnostics import ConfigError, Diagnostic, Origin
from ipuopts.formats.dialects import dialect_of
from ipuopts.options.meta import NATIVE
from ipuopts.options.names import option_name
from ipuopts.sources.files import CALLS
from ipuopts.sources.key_maps import KeyMap
from ipuopts.sources.layer import Layer
from ipuopts.sources.native import read_native
from ipuopts.sources.text import ReadBytes

MOST_LEVELS = 64
_HEAD = ("extends", "key_map", "application_keys", "dialect")


@dataclass
class Lineage:
    """The sources of one config, the earliest first."""

    sources: list[Source] = field(default_factory=list)
    problems: list[Diagnostic] = field(default_factory=list)
    """The parents that could not be had."""


class Library:
    """Opens each file once, however many configs build on it."""

    def __init__(self, read_bytes: ReadBytes | None = None) -> None:
        self.key_map = KeyMap()
        """That of the overrides, which can tell a file's entries from its sections."""
        self._read_bytes = read_bytes
        self._documents: dict[tuple[str, str | None], Document] = {}
        self._entries: dict[tuple[str, str | None, str | None], Source] = {}

    def find(
        self, reference: str, asked_at: Origin, folder: str = "", dialect: str | None = None
    ) -> tuple[Document, str | None]:
        """Return the file or preset that a reference names, and what follows its colon."""
        path, is_preset, entry = locate(reference, asked_at, folder)
        if is_preset:
            return shipped(path), entry
        if (path, dialect) not in self._documents:
            self._documents[path, dialect] = open_document(path, self.key_map, dialect, self._read_bytes)
        return self._documents[path, dialect].with_map_at(entry), entry

    def entry(self, document: Document, name: str | None, dialect: str | None = None) -> Source:
        """Return an entry of a file as a source."""
        key, content = (document.path, name, dialect), document.entries[name]
        if key not in self._entries:
            origin = document.origin.at(content)
            self._entries[key] = self.source(content, origin, NATIVE if document.preset else dialect, document, name)
        return self._entries[key]

    def source(
        self,
        content: Any,
        origin: Origin,
        dialect: str | None,
        document: Document | None = None,
        name: str | None = None,
    ) -> Source:
        """Settle how a map is to be read: its head, and its dialect unless one is asked for."""
        if not isinstance(content, Mapping):
            return Source(content, origin, Layer(), CALLS, document, name)
        theirs = {*KeyMap.written_in(content).application_keys, *self.key_map.application_keys}
        ours = {key: raw for key, raw in content.items() if key not in theirs} if theirs else content
        head = read_native({key: raw for key, raw in ours.items() if option_name(key) in _HEAD}, origin)
        dialect = dialect or head.values.get("dialect") or dialect_of(ours, origin)
        if dialect == NATIVE and "extends" not in head.values:
            for items in [items for path, items in sections_in(ours).items() if path not in theirs]:
                head.put_all(read_native({"extends": items.get("extends")}, origin))
        return Source(content, origin, head, dialect, document, name)

    def lineage(self, source: Source) -> Lineage:
        """Follow `extends`. A source that is reached twice counts where it comes last."""
        lineage = Lineage()
        self._trace(source, (), lineage, {})
        return Lineage(lineage.sources[::-1], lineage.problems[::-1])

    def _trace(self, source: Source, heirs: tuple[Source, ...], lineage: Lineage, levels: dict[Source, int]) -> None:
        """Add a source and then its parents, the last first. `levels` says how deep each known source goes."""
        lineage.sources.append(source)
        levels[source], heirs = 1, (*heirs, source)
        for reference in reversed(source.head.values.get("extends", ())):
            asked_at = source.head.origins["extends"]
            try:
                document, name = self._parent(reference, asked_at, source)
                parent = self.entry(document, name)
                if any(heir.content is parent.content for heir in heirs):
                    message = f"extends leads back to {document.name_of(name)}"
                    raise ConfigError.at(asked_at, "circular-reference", message)
                if len(heirs) + levels.get(parent, 1) > MOST_LEVELS + 1:
                    raise ConfigError.at(asked_at, "input-too-large", f"extends goes deeper than {MOST_LEVELS} levels")
            except ConfigError as error:
                lineage.problems += [problem.replace(key=problem.key or "extends") for problem in error.diagnostics]
                continue
            if parent not in levels:
                self._trace(parent, heirs, lineage, levels)
            levels[source] = max(levels[source], levels[parent] + 1)

    def _parent(self, reference: str, asked_at: Origin, child: Source) -> tuple[Document, str | None]:
        """A sibling entry beats a file, which beats a preset."""
        sibling = child.document.beside(child.entry, reference) if child.document else None
        if sibling:
            return sibling
        folder = os.path.dirname(child.document.path) if child.document else ""
        try:
            document, name = self.find(reference, asked_at, folder)
        except ConfigError:
            if child.document is None or reference != child.entry:
                raise
            return child.document, child.entry
        return document, document.pick(name, asked_at)
