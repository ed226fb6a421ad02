"""Follow `extends`, and flatten a config with all that it builds on into one layer."""

from __future__ import annotations

import os
from functools import lru_cache
from typing import Any, Mapping

from ipuopts.diagnostics import ConfigError, Origin
from ipuopts.sources.documents import Document, locate, open_document, shipped
from ipuopts.sources.key_maps import KeyMap
from ipuopts.sources.layer import Layer
from ipuopts.sources.migrations import migrate_file
from ipuopts.sources.reading import read_source
from ipuopts.sources.relevance import Relevance
from ipuopts.sources.sections import Search
from ipuopts.sources.text import ReadBytes
from ipuopts.sources.tree import Sheet

MOST_LEVELS = 64
# The keys of later layers on which the meaning of another tool's file can depend.
HINTS = ("system", "replicas", "inference.replicas")
_NO_KEY_MAP = KeyMap()


def key_map_in(hints: Mapping[str, Any]) -> KeyMap:
    """Return the key map of the later layers, which travels with their hints."""
    key_map: KeyMap = hints.get("key_map", _NO_KEY_MAP)
    return key_map


class Resolver:
    """Reads each file and flattens each entry once, however many configs build on it."""

    def __init__(self, read_bytes: ReadBytes | None = None) -> None:
        self._read_bytes = read_bytes
        self._documents: dict[tuple[str, str | None, KeyMap], Document] = {}
        self._flattened: dict[tuple[Any, ...], tuple[Layer, int]] = {}
        self._open: list[tuple[str, str | None]] = []
        self._heights: list[int] = []

    def find(
        self, reference: str, asked_at: Origin, hints: Mapping[str, Any], folder: str = "", dialect: str | None = None
    ) -> tuple[Document, str | None]:
        """Return the file or preset that a reference names, and what follows its colon."""
        path, is_preset, entry = locate(reference, asked_at, folder)
        if is_preset:
            return shipped(path), entry
        key = (path, dialect, key_map_in(hints))
        if key not in self._documents:
            self._documents[key] = open_document(path, None, dialect, self._read_bytes, key_map_in(hints))
        return self._documents[key].with_map_at(entry), entry

    def relevance(self, document: Document, hints: Mapping[str, Any], may_be_unrelated: bool = False) -> Relevance:
        """Return the judge of whether a file holds IPU configs."""
        return Relevance(document, key_map_in(hints), self._read_bytes, may_be_unrelated)

    def entry(self, document: Document, entry: str | None, hints: Mapping[str, Any]) -> Layer:
        """Return an entry with all that it builds on."""
        if document.preset:
            return _flattened_preset(document.preset, entry).copy()
        return self.flatten_entry(document, entry, hints)

    def flatten_entry(self, document: Document, entry: str | None, hints: Mapping[str, Any]) -> Layer:
        """Do the work of `entry`, for a preset too."""
        content = document.entries[entry]
        self._open.append((document.path, entry))
        try:
            layer = self.flatten(content, document.origin.at(content), hints, document, entry, document.dialect)
        finally:
            self._open.pop()
        layer.report(*document.problems_of(entry, layer.origins.values()))
        return layer

    def flatten(
        self,
        content: Any,
        origin: Origin,
        hints: Mapping[str, Any],
        document: Document | None = None,
        entry: str | None = None,
        dialect: str | None = None,
    ) -> Layer:
        """Return a config over its parents. If any of them brings a key map, all are read again with it."""

        def read(hints: Mapping[str, Any]) -> Layer:
            search = Search(key_map_in(hints))
            if document:
                search = search._replace(address=document.address_of(entry), reused=document.reused)
            own = read_source(Sheet(content, origin), search, hints, dialect, self._read_bytes)
            return self.inherit(own, hints, document, entry)

        layer = read(hints)
        key_map = KeyMap.of(layer)
        if not key_map or origin.label == "preset":
            return layer
        key_map = key_map.under(key_map_in(hints))
        return layer if key_map == key_map_in(hints) else read({**hints, "key_map": key_map})

    def inherit(
        self, own: Layer, hints: Mapping[str, Any], document: Document | None = None, entry: str | None = None
    ) -> Layer:
        """Return `own` over the parents that it names."""
        parents, asked_at = own.values.get("extends", ()), own.origins.get("extends")
        migrate_file(own)
        own.remove(("extends", "dialect", "version"))
        if not parents or asked_at is None:
            return own
        if asked_at.label == "file":
            own.extended_at = asked_at
        hints = {**{key: own.values[key] for key in HINTS if key in own.values}, **hints}
        merged = Layer()
        for reference in parents:
            try:
                merged.add(self._parent(reference, asked_at, hints, document, entry))
            except ConfigError as error:
                merged.report(*(problem.replace(key=problem.key or "extends") for problem in error.diagnostics))
        return merged.add(own)

    def _parent(
        self, reference: str, asked_at: Origin, hints: Mapping[str, Any], document: Document | None, child: str | None
    ) -> Layer:
        entry: str | None
        sibling = document.beside(child, reference) if document else None
        if sibling:
            document, entry = sibling
        else:
            try:
                folder = os.path.dirname(document.path) if document else ""
                document, entry = self.find(reference, asked_at, hints, folder)
            except ConfigError:
                if not document or reference != child:
                    raise
                entry = child
            self.relevance(document, hints).require_options()
            entry = document.pick(entry, asked_at)
        if (document.path, entry) in self._open:
            raise ConfigError.at(asked_at, "circular-reference", f"extends leads back to {document.name_of(entry)}")
        key = (document.path, entry, frozenset(hints.items()))
        if key not in self._flattened and len(self._heights) < MOST_LEVELS:
            self._heights.append(0)
            try:
                self._flattened[key] = (self.entry(document, entry, hints), self._heights[-1] + 1)
            finally:
                self._heights.pop()
        layer, height = self._flattened.get(key, (Layer(), 1))
        if len(self._heights) + height > MOST_LEVELS:
            raise ConfigError.at(asked_at, "input-too-large", f"extends goes deeper than {MOST_LEVELS} levels")
        if self._heights:
            self._heights[-1] = max(self._heights[-1], height)
        return layer


@lru_cache(maxsize=None)
def _flattened_preset(name: str, entry: str | None) -> Layer:
    """A preset is in ipuopts' own keys, so no hint changes its meaning, and it is flattened once in a process."""
    return Resolver().flatten_entry(shipped(name), entry, {})
