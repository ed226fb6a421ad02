"""What the rest of the package may know about a `Config`, beyond its public attributes.

A config is never changed. To get a changed one, edit a copy of its layer:

    layer = copy_layer(config)
    layer.put("replicas", 4, LAUNCHER)
    launched = with_layer(config, layer)
"""

from __future__ import annotations

from typing import Any, Collection, Mapping

from ipuopts.config import Config, Provenance
from ipuopts.diagnostics import ERROR, ConfigError, Origin
from ipuopts.options.schema.nodes import to_python
from ipuopts.sources.guesses import KEY_RULES, options_lost
from ipuopts.sources.layer import Layer


def layer_of(config: Config) -> Layer:
    """Return the config's values, origins and problems, to be read only."""
    return config._layer


def copy_layer(config: Config) -> Layer:
    """Return them as a layer that the caller may change."""
    return config._layer.copy()


def with_layer(config: Config, layer: Layer) -> Config:
    """Return a config from the same source that holds `layer`, which must not be changed afterwards."""
    return Config(layer, config._provenance)


def provenance_of(config: Config) -> Provenance:
    return config._provenance


def start_of(config: Config) -> Origin:
    """Return the place for a finding that is about no one key."""
    return config._provenance.start


def application_entries(config: Config) -> Mapping[str, tuple[Any, Origin]]:
    """Return the keys that only the application reads, each with its value as it was written and its origin."""
    return {key: entry for key, entry in config._layer.extra.items() if key not in config._layer.also_read}


def application_value(config: Config, key: str) -> Any:
    """Return one of the application's values, or None. `Config.extra` would copy them all."""
    entries = config._layer.extra
    return to_python(entries[key][0]) if key in entries else None


def require_read(config: Config, options: Collection[str]) -> None:
    """Raise if a key or a value that is meant for one of these options went unread.

    The optimizer's keys and other facts stop no build, so the function that uses them calls this.
    """
    ignored = set(KEY_RULES) if "all" in config.ignore else set(KEY_RULES).intersection(config.ignore)
    unread = [
        found.replace(severity=ERROR, details=())
        for found in config.diagnostics
        if found.rule not in ignored and any(key in options for key in options_lost(found)[:1])
    ]
    if unread:
        raise ConfigError(unread)
