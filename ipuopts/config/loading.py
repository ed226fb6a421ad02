"""From any source to a `Config`, in a straight line:

1. List the sources: all that the source extends, the source, all that the overrides extend, and the overrides.
2. Settle what their meaning depends on: each one's dialect, one key map for all, and the system.
3. Translate each into a layer.
4. Merge the layers. Later ones win.

What cannot be read is kept in the config's diagnostics, so that one run reports it all.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Iterable, NamedTuple

from ipuopts.config import Config
from ipuopts.config.documents import Document
from ipuopts.config.inheritance import Library, Lineage
from ipuopts.config.internal import copy_layer, is_base_entry, start_of
from ipuopts.config.translating import Source, add_mapped, translate
from ipuopts.diagnostics import INFERENCE, WARNING, ConfigError, Diagnostic, Mode, Origin, Severity
from ipuopts.formats import optimum
from ipuopts.formats.dialects import NATIVE
from ipuopts.formats.optimum import Hints
from ipuopts.formats.optimum_trainer import LINK
from ipuopts.formats.setter_calls import recover
from ipuopts.options import option_of
from ipuopts.options.schema.option import TRAINING_FIRST
from ipuopts.sdk.settings import Settings, is_options
from ipuopts.sources import key_maps
from ipuopts.sources.key_maps import KeyMap
from ipuopts.sources.layer import SECTION, Layer
from ipuopts.sources.migrations import migrate_file
from ipuopts.sources.native import ARGUMENTS, read_native
from ipuopts.sources.objects import items_of
from ipuopts.sources.presets import APPLICATION_BASES, drop_outdated_layout
from ipuopts.sources.text import ReadBytes
from ipuopts.sources.unread import UnreadKeys
from ipuopts.wording import listed, shown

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
        written = overrides.values if isinstance(overrides, Layer) else overrides or {}
        self._overrides = self._library.lineage(self._library.source(written, OVERRIDE, NATIVE))
        self._library.key_map = KeyMap.of(source.head for source in self._overrides.sources)
        self._dialect: str | None = self._overrides.sources[-1].head.values.get("dialect")
        self._layers: dict[tuple[Source, KeyMap, Hints], Layer] = {}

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
        items = items_of(source, origin)
        _, layer = self._read(self._library.source(items, origin, self._dialect))
        return Config(layer, None, origin)

    def open(self, reference: str | os.PathLike[str]) -> tuple[Document, str | None]:
        """Return a file or preset, and the entry that the reference names, if any."""
        document, name = self._library.find(os.fsdecode(reference), _ASKED, dialect=self._dialect)
        return document, name if name is None else document.pick(name, _ASKED)

    def entry(self, document: Document, name: str | None) -> Entry:
        """Read one entry of a file that `open` gave."""
        own, layer = self._read(self._library.entry(document, name, self._dialect))
        place = document.origin.replace(line=1, column=1).at(document.entries[name])
        if not (own.values or layer.values or layer.problems or self._typed or len(document.entries) > 1):
            layer.report(no_options(document, name, WARNING))  # it may be the wrong file
        return Entry(Config(layer, document.name_of(name), place, name in document.bases), own)

    def _read(self, source: Source) -> tuple[Layer, Layer]:
        """Return a source's layer, without the overrides and with them."""
        lineage = self._library.lineage(source)
        sources = [*lineage.sources, *self._overrides.sources]
        key_map, hints = KeyMap.of(one.head for one in sources), self._hints(sources)
        own = self._merged(lineage, key_map, hints)
        layer = self._overridden(own.copy(), key_map, hints)
        siblings = source.document.entries.values() if source.document else ()
        return own, _finished(layer, key_map, [*siblings, *(one.content for one in sources)])

    def _reloaded(self, config: Config) -> Config:
        """A config has been translated, so only a key map among the overrides can find more in it."""
        layer, key_map = copy_layer(config), self._library.key_map
        for key, (raw, origin) in list(layer.extra.items()):
            layer.account_for(add_mapped(layer, KeyMap(key_map.paths, key_map.application_keys), {key: raw}, origin))
        contents = [{key: raw for key, (raw, _) in layer.extra.items()}, self._overrides.sources[-1].content]
        layer = _finished(self._overridden(layer, key_map, self._hints(self._overrides.sources)), key_map, contents)
        return Config(layer, config.name, start_of(config), is_base_entry(config))

    def _hints(self, sources: Iterable[Source]) -> Hints:
        maps = [one.content for one in sources if isinstance(one.content, Mapping)]
        link = self._typed.extra.get(LINK, [None])[0] if self._typed else maps[-1].get(LINK)
        return Hints(next(filter(None, map(optimum.system_in, reversed(maps))), None), link and str(link))

    def _merged(self, lineage: Lineage, key_map: KeyMap, hints: Hints) -> Layer:
        merged, presets = Layer(), {source: source.document.preset for source in lineage.sources if source.document}
        has_model_preset = not set(presets.values()) <= {None, APPLICATION_BASES}
        for source in lineage.sources:
            if (source, key_map, hints) not in self._layers:
                self._layers[source, key_map, hints] = _spent(translate(source, key_map, hints))
            layer = self._layers[source, key_map, hints]
            if has_model_preset and presets.get(source) == APPLICATION_BASES:
                layer = layer.copy()
                layer.remove(["ignore"])  # a base rounds the global batch, and a preset that extends it does not
            merged.add(layer)
        merged.report(*lineage.problems)
        return merged

    def _overridden(self, layer: Layer, key_map: KeyMap, hints: Hints) -> Layer:
        """Put over a source's layer what the overrides extend, and then the overrides."""
        *parents, overrides = self._overrides.sources
        if not overrides.content and self._typed is None:
            return layer
        stated = self._stated(overrides, layer, key_map, hints)
        inherited = self._merged(Lineage(parents, problems=self._overrides.problems), key_map, hints)
        if KeyMap.of([inherited]) != KeyMap():  # what an application's base maps wins over that base's own values
            mapped = layer.copy()
            mapped.remove([key for key in layer.values if key not in layer.mapped])
            return layer.add_overrides(inherited).add(mapped).add_overrides(stated)
        return layer.add_overrides(inherited.add(stated))

    def _stated(self, overrides: Source, below: Layer, key_map: KeyMap, hints: Hints) -> Layer:
        """Translate the overrides, which may use the keys of the source below them."""
        if self._typed is not None:
            stated = self._typed.copy()
        elif _is_optimums(below):
            stated = optimum.read_overrides(overrides.content, OVERRIDE, hints, below)
            reported = {*key_map.application_keys, *(str(problem.key) for problem in stated.problems)}
            stated.report(*UnreadKeys(stated, OVERRIDE, reported).among(stated.extra, overrides.content, ""))
        else:
            stated = translate(overrides, key_map, hints)
        stated.dialects = ()
        # Inference drops these keys from a file, but an override that was given for inference is meant.
        for key in list(stated.values) if self._mode == INFERENCE else ():
            is_dropped = option_of(key).scope == TRAINING_FIRST and not key.startswith(SECTION)
            if is_dropped and SECTION + key not in stated.values:
                stated.put(SECTION + key, stated.values[key], stated.origins[key])
        return _spent(stated)


def _spent(layer: Layer) -> Layer:
    """Take out of one source's layer the keys that only said how to read it."""
    migrate_file(layer)
    if "extends" in layer.values and layer.origins["extends"].label == "file":
        layer.extended_at = layer.origins["extends"]
    layer.remove(("extends", "dialect", "version"))
    return layer


def _finished(layer: Layer, key_map: KeyMap, contents: list[object]) -> Layer:
    """Do what depends on all the layers together."""
    drop_outdated_layout(layer)
    if _is_optimums(layer):
        optimum.shard_only_over_replicas(layer)
    layer.report(*key_maps.dead_ends(layer, contents))
    layer.disowned.update(key_map.application_keys)
    layer.remove([key for key in layer.values if key.startswith(key_maps.PREFIX)])
    return layer


def _is_optimums(layer: Layer) -> bool:
    return any(dialect.startswith("optimum") for dialect in layer.dialects)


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


def from_settings(settings: Settings, mode: Mode, facts: Mapping[str, Any]) -> Config:
    """Return the config that builds these settings."""
    origin = Origin("options")
    try:
        values = recover(settings)
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise ConfigError.at(origin, "invalid-value", f"these are not options that PopTorch holds: {error}") from None
    layer = read_native({**values, "tuning": "none", "mode": mode}, origin)
    return Loader(facts).load(Config(layer, place=origin))
