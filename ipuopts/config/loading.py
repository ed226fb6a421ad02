"""From any source to a `Config`, in a straight line:

1. List the sources: all that the source extends, the source, all that the overrides extend, and the overrides.
2. Settle what their meaning depends on: each one's dialect, and the terms that hold for all.
3. Translate each into a layer.
4. Merge the layers. Later ones win.

What cannot be read is kept in the config's diagnostics, so that one run reports it all.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ipuopts.config import Config, Provenance
from ipuopts.config.documents import Document, no_options
from ipuopts.config.inheritance import Library, Lineage
from ipuopts.config.internal import copy_layer, layer_of, with_layer
from ipuopts.config.modes import keep_for_inference
from ipuopts.config.translating import Source, Terms, add_mapped, spent, translate, translate_overrides
from ipuopts.diagnostics import INFERENCE, WARNING, ConfigError, Mode, Origin
from ipuopts.formats import optimum
from ipuopts.formats.recovered import recover
from ipuopts.options.meta import NATIVE
from ipuopts.sdk.settings import Settings, is_options
from ipuopts.sources import key_maps
from ipuopts.sources.key_maps import KeyMap
from ipuopts.sources.layer import Layer
from ipuopts.sources.native import ARGUMENTS, read_native
from ipuopts.sources.objects import items_of
from ipuopts.sources.presets import APPLICATION_BASES, drop_outdated_layout
from ipuopts.sources.text import ReadBytes

OVERRIDE = Origin("override")
_ASKED = Origin("source")


class Entry(NamedTuple):
    """One config of a file."""

    config: Config
    own: Layer
    """What the file and all that it extends give, without the overrides."""


class Loader:
    """Loads sources under one set of overrides, and reads each file once.

    `mode` is the one that the caller is after, and `read_bytes` stands in for the disk.
    """

    def __init__(
        self,
        overrides: Mapping[str, Any] | Layer | None = None,
        mode: Mode | None = None,
        read_bytes: ReadBytes | None = None,
    ) -> None:
        self._mode, self._library = mode, Library(read_bytes)
        self._typed = overrides if isinstance(overrides, Layer) else None  # a script's flags, already read
        written = overrides.as_map() if isinstance(overrides, Layer) else overrides or {}
        self._overrides = self._library.lineage(self._library.source(written, OVERRIDE, NATIVE))
        self._library.key_map = KeyMap.of(source.head for source in self._overrides.sources)
        self._dialect: str | None = self._overrides.sources[-1].head.values.get("dialect")
        self._layers: dict[tuple[Source, Terms], Layer] = {}

    def load(self, source: Any) -> Config:
        """Return the one config that a source names. Raises `ConfigError` only if there is none to return."""
        if isinstance(source, (str, os.PathLike)):
            document, name = self.open(source)
            return self.entry(document, document.pick(name, _ASKED)).config
        if hasattr(type(source), "_ipuopts_config"):
            source = source._ipuopts_config()
        if isinstance(source, Config):
            return self._reloaded(source)
        origin = Origin(ARGUMENTS)
        if is_options(source):
            fix = "pass them as opts=, or convert them with from_options"
            raise ConfigError.at(origin, "source-not-found", "options that are already built are not a source", fix=fix)
        return self._read(self._library.source(items_of(source, origin), origin, self._dialect), origin).config

    def open(self, reference: str | os.PathLike[str]) -> tuple[Document, str | None]:
        """Return a file or preset, and the entry that the reference names, if any."""
        document, name = self._library.find(os.fsdecode(reference), _ASKED, dialect=self._dialect)
        return document, name if name is None else document.pick(name, _ASKED)

    def entry(self, document: Document, name: str | None) -> Entry:
        """Read one entry of a file that `open` gave."""
        start = document.origin.replace(line=1, column=1).at(document.entries[name])
        config, own = self._read(self._library.entry(document, name, self._dialect), start)
        if not (own.values or config.given or config.diagnostics or self._typed or len(document.entries) > 1):
            layer_of(config).report(no_options(document, name, WARNING))  # it may be the wrong file
        return Entry(config, own)

    def _read(self, source: Source, start: Origin) -> Entry:
        lineage = self._library.lineage(source)
        sources = [*lineage.sources, *self._overrides.sources]
        terms = Terms.of(sources)
        own = self._merged(lineage, terms)
        layer = self._overridden(own.copy(), terms)
        siblings = source.document.entries.values() if source.document else ()
        _finish(layer, terms.key_map, [*siblings, *(one.content for one in sources)])
        return Entry(Config(layer, _provenance(source, start, sources)), own)

    def _reloaded(self, config: Config) -> Config:
        """A config has been translated, so only a key map among the overrides can find more in it."""
        layer, terms = copy_layer(config), Terms.of(self._overrides.sources)
        paths_alone = replace(terms.key_map, derive=None)
        for key, (raw, origin) in list(layer.extra.items()):
            layer.account_for(add_mapped(layer, paths_alone, {key: raw}, origin))
        contents = [{key: raw for key, (raw, _) in layer.extra.items()}, self._overrides.sources[-1].content]
        _finish(self._overridden(layer, terms), terms.key_map, contents)
        return with_layer(config, layer)

    def _merged(self, lineage: Lineage, terms: Terms) -> Layer:
        merged = Layer()
        has_model_preset = any(source.preset not in (None, APPLICATION_BASES) for source in lineage.sources)
        for source in lineage.sources:
            if (source, terms) not in self._layers:
                self._layers[source, terms] = translate(source, terms)
            layer = self._layers[source, terms]
            if has_model_preset and source.preset == APPLICATION_BASES:
                layer = layer.copy()
                layer.remove(["ignore"])  # a base rounds the global batch, and a preset that extends it does not
            merged.add(layer)
        merged.report(*lineage.problems)
        return merged

    def _overridden(self, layer: Layer, terms: Terms) -> Layer:
        """Put over a source's layer, in place, what the overrides extend and then the overrides."""
        *parents, overrides = self._overrides.sources
        if not overrides.content and self._typed is None:
            return layer
        stated = spent(self._typed.copy()) if self._typed else translate_overrides(overrides, terms, layer)
        if self._mode == INFERENCE:
            keep_for_inference(stated)
        inherited = self._merged(Lineage(parents, self._overrides.problems), terms)
        if KeyMap.of([inherited]) == KeyMap():
            return layer.add_overrides(inherited.add(stated))
        mapped = layer.copy()  # what an application's base maps wins over that base's own values
        mapped.remove([key for key in layer.values if key not in layer.mapped])
        return layer.add_overrides(inherited).add(mapped).add_overrides(stated)


def _finish(layer: Layer, key_map: KeyMap, contents: list[object]) -> None:
    """Do what depends on all the layers together."""
    drop_outdated_layout(layer)
    optimum.shard_only_over_replicas(layer)
    layer.report(*key_maps.dead_ends(layer, contents))
    layer.application_keys.update(key_map.application_keys)
    layer.remove([key for key in layer.values if key.startswith(key_maps.PREFIX)])


def _provenance(source: Source, start: Origin, sources: list[Source]) -> Provenance:
    document = source.document
    name, is_base = (document.name_of(source.entry), source.entry in document.bases) if document else (None, False)
    extends = [one.head.origins["extends"] for one in sources if "extends" in one.head.values]
    in_a_file = next((origin for origin in reversed(extends) if origin.label == "file"), None)
    return Provenance(name, start, is_base, source.dialect, in_a_file)


def from_settings(settings: Settings, mode: Mode, facts: Mapping[str, Any]) -> Config:
    """Return the config that builds these settings."""
    origin = Origin("options")
    try:
        values = recover(settings)
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise ConfigError.at(origin, "invalid-value", f"these are not options that PopTorch holds: {error}") from None
    layer = read_native({**values, "tuning": "none", "mode": mode}, origin)
    return Loader(facts).load(Config(layer, Provenance(start=origin)))
