"""From any source to a `Config`. What cannot be read is kept in the config's diagnostics, so that all is reported."""

from __future__ import annotations

import os
from typing import Any, Callable, Collection, Mapping

from ipuopts.config import Config
from ipuopts.config.internal import copy_layer, is_base_entry, start_of
from ipuopts.config.overrides import OVERRIDE, Overrides
from ipuopts.config.preset_layouts import drop_outdated_layout
from ipuopts.diagnostics import ConfigError, Mode, Origin
from ipuopts.sdk.settings import Settings, is_options
from ipuopts.sources import key_maps
from ipuopts.sources.documents import Document
from ipuopts.sources.inheritance import Resolver, key_map_in
from ipuopts.sources.layer import Layer
from ipuopts.sources.native import ARGUMENTS, read_native
from ipuopts.sources.objects import items_of
from ipuopts.sources.sections import add_mapped
from ipuopts.sources.text import ReadBytes

__all__ = ["OVERRIDE", "Loader", "from_settings"]

_ASKED = Origin("source")


class Loader:
    """Loads sources under one set of overrides, and reads each file once. `Loader()` has no overrides."""

    def __init__(self, overrides: Overrides | None = None, resolver: Resolver | None = None) -> None:
        self._resolver = resolver or Resolver()
        self._overrides = overrides or Overrides.read({}, None, self._resolver)

    @classmethod
    def with_overrides(
        cls, overrides: Mapping[str, Any] | Layer | None, mode: Mode | None = None, read_bytes: ReadBytes | None = None
    ) -> Loader:
        """Read the overrides. `mode` is the one that the caller is after, and `read_bytes` stands in for the disk."""
        resolver = Resolver(read_bytes)
        return cls(Overrides.read(overrides or {}, mode, resolver), resolver)

    def load(self, source: Any) -> Config:
        """Return the one config that a source names. Raises `ConfigError` only if there is none to return."""
        if isinstance(source, (str, os.PathLike)):
            document, entry = self.open(source)
            return self.entry(document, document.pick(entry, _ASKED))
        if hasattr(type(source), "_ipuopts_config"):
            source = source._ipuopts_config()
        if isinstance(source, Config):
            layer = self._overridden(lambda hints: _layer_of(source, hints), ())
            return Config(layer, source.name, start_of(source), is_base_entry(source))
        origin, dialect = Origin(ARGUMENTS), self._overrides.dialect
        if is_options(source):
            fix = "pass them as opts=, or convert them with from_options"
            raise ConfigError.at(origin, "source-not-found", "options that are already built are not a source", fix=fix)
        items = items_of(source, origin)
        layer = self._overridden(lambda hints: self._resolver.flatten(items, origin, hints, dialect=dialect), [items])
        return Config(layer, None, origin)

    def open(self, reference: str | os.PathLike[str], may_be_unrelated: bool = False) -> tuple[Document, str | None]:
        """Return a file or preset, and the entry that the reference names. Raises if it holds no option."""
        hints = self._overrides.hints
        document, entry = self._resolver.find(os.fsdecode(reference), _ASKED, hints, dialect=self._overrides.dialect)
        if entry is not None:
            document.pick(entry, _ASKED)
        self._resolver.relevance(document, hints, may_be_unrelated).require_options()
        return document, entry

    def configs_of(self, document: Document) -> list[str | None]:
        """Return the names of a file's entries, less those that have nothing to do with the IPU."""
        return self._resolver.relevance(document, self._overrides.hints).configs()

    def entry(self, document: Document, entry: str | None) -> Config:
        """Return the config of one entry of a file that `open` gave."""
        layer = self._overridden(lambda hints: self._resolver.entry(document, entry, hints), document.entries.values())
        place = document.origin.replace(line=1, column=1).at(document.entries[entry])
        return Config(layer, document.name_of(entry), place, entry in document.bases)

    def _overridden(self, read: Callable[[Mapping[str, Any]], Layer], contents: Collection[object]) -> Layer:
        """Read a source, and put the overrides over it. The meaning of each can depend on the other."""
        layer = read(self._overrides.hints)
        overrides = self._overrides.in_terms_of(layer, self._resolver)
        if overrides.hints != self._overrides.hints:
            layer = read(overrides.hints)
        layer = overrides.put_over(layer)
        drop_outdated_layout(layer)
        spent = [key for key in layer.values if key.startswith(key_maps.PREFIX)]
        if spent:
            layer.report(*key_maps.dead_ends(layer, contents))
            layer.remove(spent)
        return layer


def _layer_of(config: Config, hints: Mapping[str, Any]) -> Layer:
    """Return a config's layer, with what a key map among the overrides finds in the application's keys."""
    layer, key_map = copy_layer(config), key_map_in(hints)
    for key, (raw, origin) in list(layer.extra.items()) if key_map else ():
        mapped = key_map.read({key: raw}, origin)
        if mapped.read or mapped.disowned:
            layer.problems = {problem: None for problem in layer.problems if problem.key != key}
            add_mapped(layer, mapped, {key: raw}, origin)
    return layer


def from_settings(settings: Settings, mode: Mode, facts: Mapping[str, Any]) -> Config:
    """Return the config that builds these settings."""
    from ipuopts.sources.recovered import recover

    origin = Origin("options")
    try:
        values = recover(settings)
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise ConfigError.at(origin, "invalid-value", f"these are not options that PopTorch holds: {error}") from None
    layer = read_native({**values, "tuning": "none", "mode": mode}, origin)
    return Loader.with_overrides(facts).load(Config(layer, place=origin))
