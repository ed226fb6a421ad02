"""From any source to a `Config`. What cannot be read is kept in the config's diagnostics, so that all is reported."""

from __future__ import annotations

import os
from typing import Any, Mapping

from ipuopts.config import Config
from ipuopts.config.internal import copy_layer, is_base_entry, start_of
from ipuopts.diagnostics import INFERENCE, ConfigError, Mode, Origin
from ipuopts.options import option_of
from ipuopts.options.schema.option import TRAINING_FIRST
from ipuopts.sdk.settings import Settings, is_options
from ipuopts.sources.documents import Document
from ipuopts.sources.inheritance import Resolver
from ipuopts.sources.layer import SECTION, Layer
from ipuopts.sources.native import ARGUMENTS, read_native
from ipuopts.sources.text import ReadBytes

OVERRIDE = Origin("override")
_ASKED = Origin("source")


class Loader:
    """Loads sources under one set of overrides, and reads each file once. `Loader()` has no overrides."""

    def __init__(
        self,
        overrides: Layer | None = None,
        dialect: str | None = None,
        hints: Mapping[str, Any] | None = None,
        read_bytes: ReadBytes | None = None,
    ) -> None:
        self._resolver = Resolver(read_bytes)
        self._overrides = overrides or Layer()  # with all that they extend
        self._dialect = dialect
        self._hints = hints or {}  # the overrides that the meaning of another tool's file can depend on

    @classmethod
    def with_overrides(
        cls, overrides: Mapping[str, Any] | Layer | None, mode: Mode | None = None, read_bytes: ReadBytes | None = None
    ) -> Loader:
        """Read the overrides. `mode` is the one that the caller is after, if any."""
        layer = overrides if isinstance(overrides, Layer) else read_native(overrides or {}, OVERRIDE)
        dialect = layer.values.get("dialect")
        hints: dict[str, Any] = {key: layer.values[key] for key in ("system", "replicas") if key in layer.values}
        if mode == INFERENCE:
            # Inference drops these keys from a file, but an override that was given for inference is meant.
            for key in [key for key in layer.values if option_of(key).scope == TRAINING_FIRST]:
                if not key.startswith(SECTION) and SECTION + key not in layer.values:
                    layer.put(SECTION + key, layer.values[key], layer.origins[key])
        return cls(Resolver(read_bytes).inherit(layer, {}), dialect, hints, read_bytes)

    def load(self, source: Any) -> Config:
        """Return the one config that a source names. Raises `ConfigError` only if there is none to return."""
        if isinstance(source, (str, os.PathLike)):
            document, entry = self.open(source)
            return self.entry(document, document.pick(entry, _ASKED))
        if hasattr(type(source), "_ipuopts_config"):
            source = source._ipuopts_config()
        if isinstance(source, Config):
            return self._finish(copy_layer(source), source.name, start_of(source), is_base_entry(source))
        from ipuopts.sources.objects import items_of

        origin = Origin(ARGUMENTS)
        if is_options(source):
            fix = "pass them as opts=, or convert them with from_options"
            raise ConfigError.at(origin, "source-not-found", "options that are already built are not a source", fix=fix)
        layer = self._resolver.flatten(items_of(source, origin), origin, self._hints, dialect=self._dialect)
        return self._finish(layer, None, origin, False)

    def open(self, reference: str | os.PathLike[str]) -> tuple[Document, str | None]:
        """Return a file or preset, and the entry that the reference names, if it names one."""
        document, entry = self._resolver.find(os.fsdecode(reference), _ASKED, dialect=self._dialect)
        document.require_options()
        return document, entry if entry is None else document.pick(entry, _ASKED)

    def entry(self, document: Document, entry: str | None) -> Config:
        layer = self._resolver.entry(document, entry, self._hints)
        place = document.origin.replace(line=1, column=1).at(document.entries[entry])
        return self._finish(layer, document.name_of(entry), place, entry in document.bases)

    def _finish(self, layer: Layer, name: str | None, place: Origin, is_base: bool) -> Config:
        return Config(layer.add_overrides(self._overrides), name, place, is_base)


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
