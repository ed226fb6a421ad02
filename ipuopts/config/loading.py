"""From any source to a `Config`. What cannot be read is kept in the config's diagnostics, so that all is reported."""

from __future__ import annotations

import os

from ipuopts.config import Config
from ipuopts.diagnostics import INFERENCE, ConfigError, Origin
from ipuopts.options import option_of
from ipuopts.options.schema.option import TRAINING_FIRST
from ipuopts.sdk.settings import is_options
from ipuopts.sources.inheritance import Resolver
from ipuopts.sources.layer import SECTION, Layer
from ipuopts.sources.native import ARGUMENTS, read_native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Mapping

    from ipuopts.sources.documents import Document

OVERRIDE = Origin("override")
_ASKED = Origin("source")


class Loader:
    """Loads sources under one set of overrides. `mode` is the one that the caller is after, if any."""

    def __init__(self, overrides: Mapping[str, Any] | Layer | None = None, mode: str | None = None) -> None:
        self._resolver = Resolver()
        own = overrides if isinstance(overrides, Layer) else read_native(overrides or {}, OVERRIDE)
        self._dialect = own.values.get("dialect")
        self._hints: dict[str, Any] = {key: own.values[key] for key in ("system", "replicas") if key in own.values}
        if mode == INFERENCE:
            for key in [key for key in own.values if option_of(key).scope == TRAINING_FIRST]:
                if not key.startswith(SECTION) and SECTION + key not in own.values:
                    own.put(SECTION + key, own.values[key], own.origins[key])
        self._overrides = self._resolver.inherit(own, {})

    def load(self, source: Any) -> Config:
        """Return the one config that a source names. Raises `ConfigError` only if there is none to return."""
        if isinstance(source, (str, os.PathLike)):
            document, entry = self.open(source)
            return self.entry(document, document.pick(entry, _ASKED))
        if hasattr(type(source), "_ipuopts_config"):
            source = source._ipuopts_config()
        if isinstance(source, Config):
            return self._finish(source._edit(), source.name, source._place, source._is_base)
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


def from_settings(settings: Any, mode: str, facts: Mapping[str, Any]) -> Config:
    """Return the config that builds these settings."""
    from ipuopts.sources.recovered import recover

    origin = Origin("options")
    try:
        values = recover(settings)
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise ConfigError.at(origin, "invalid-value", f"these are not options that PopTorch holds: {error}") from None
    layer = read_native({**values, "tuning": "none", "mode": mode}, origin)
    return Loader(facts).load(Config(layer, place=origin))
