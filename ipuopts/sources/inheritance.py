"""Follow `extends`, and flatten a config with all that it builds on into one layer."""

from __future__ import annotations

import os
from typing import Any, Mapping

from ipuopts.diagnostics import ConfigError, Origin
from ipuopts.sources import dialects
from ipuopts.sources.documents import Document, locate, open_document, shipped
from ipuopts.sources.layer import Layer
from ipuopts.sources.native import read_native
from ipuopts.sources.text import ReadBytes

MOST_LEVELS = 64
_HINTS = ("system", "replicas")


class Resolver:
    """Reads each file and flattens each entry once, however many configs build on it."""

    def __init__(self, read_bytes: ReadBytes | None = None) -> None:
        self._read_bytes = read_bytes
        self._documents: dict[tuple[str, str | None], Document] = {}
        self._flattened: dict[tuple[Any, ...], tuple[Layer, int]] = {}
        self._open: list[tuple[str, str | None]] = []
        self._heights: list[int] = []

    def find(
        self, reference: str, asked_at: Origin, folder: str = "", dialect: str | None = None
    ) -> tuple[Document, str | None]:
        path, is_preset, entry = locate(reference, asked_at, folder)
        if is_preset:
            return shipped(path), entry
        if (path, dialect) not in self._documents:
            self._documents[path, dialect] = open_document(path, None, dialect, self._read_bytes)
        return self._documents[path, dialect], entry

    def entry(self, document: Document, entry: str | None, hints: Mapping[str, Any]) -> Layer:
        """Return an entry with all that it builds on."""
        content = document.entries[entry]
        self._open.append((document.path, entry))
        try:
            layer = self.flatten(content, document.origin.at(content), hints, document, entry)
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
        dialect = (document.dialect if document else dialect) or self._dialect_of(content, origin)
        if dialect == "native":
            own = read_native(content, origin)
        else:
            own = dialects.read_dialect(dialect, content, origin, hints)
        own.dialects = (*(name for name in own.dialects if name != dialect), dialect)
        return self.inherit(own, hints, document, entry)

    def _dialect_of(self, content: Mapping[Any, Any], origin: Origin) -> str:
        stated = read_native({"dialect": content["dialect"]}, origin).values if "dialect" in content else {}
        return stated.get("dialect") or dialects.infer(content, origin.file)

    def inherit(
        self, own: Layer, hints: Mapping[str, Any], document: Document | None = None, entry: str | None = None
    ) -> Layer:
        """Return `own` over the parents that it names."""
        parents, asked_at = own.values.get("extends", ()), own.origins.get("extends")
        own.remove(("extends", "dialect", "version"))
        if not parents or asked_at is None:
            return own
        if asked_at.label == "file":
            own.extended_at = asked_at
        hints = {key: hints.get(key, own.values.get(key)) for key in _HINTS if key in hints or key in own.values}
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
        if document and reference != child and reference in document.entries:
            entry: str | None = reference
        else:
            try:
                folder = os.path.dirname(document.path) if document else ""
                document, entry = self.find(reference, asked_at, folder)
            except ConfigError:
                if not document or reference != child:
                    raise
                entry = child
            document.require_options()
            entry = document.pick(entry, asked_at)
        if (document.path, entry) in self._open:
            raise ConfigError.at(asked_at, "circular-reference", f"extends leads back to {document.name_of(entry)}")
        key = (document.path, entry, *hints.items())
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
