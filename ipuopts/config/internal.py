"""What the rest of the package may know about a `Config`, beyond its public attributes.

A config is never changed. To get a changed one, edit a copy of its layer:

    layer = copy_layer(config)
    layer.put("replicas", 4, LAUNCHER)
    launched = with_layer(config, layer)
"""

from __future__ import annotations

from typing import Any, Collection, Mapping

from ipuopts.config import Config
from ipuopts.diagnostics import ERROR, ConfigError, Origin
from ipuopts.options.schema.nodes import to_python
from ipuopts.sources.guesses import KEY_RULES, options_lost
from ipuopts.sources.layer import Layer, covers
from ipuopts.sources.yaml_limits import repeats_too_much


def copy_layer(config: Config) -> Layer:
    """Return the config's values, origins and problems, as a layer that the caller may change."""
    return config._layer.copy()


def with_layer(config: Config, layer: Layer) -> Config:
    """Return a config from the same source that holds `layer`, which must not be changed afterwards."""
    return Config(layer, config.name, config._place, config._is_base)


def start_of(config: Config) -> Origin:
    """Return where the config starts: its entry's first line, or "arguments"."""
    return config._place


def is_base_entry(config: Config) -> bool:
    """Say whether other entries of its file build on it, so that it may be incomplete."""
    return config._is_base


def is_stated_elsewhere(config: Config, key: str) -> bool:
    """Say whether the config's format keeps this option in another file, so that its absence says nothing."""
    return key in config._layer.stated_elsewhere


def is_in_own_dialect(config: Config) -> bool:
    """Say whether the source itself is written in ipuopts' keys, whatever it extends."""
    return config._layer.dialects[-1:] in ((), ("native",))


def is_mapped(config: Config, key: str) -> bool:
    """Say whether a key's value was found through `key_map`."""
    return key in config._layer.mapped


def is_shadowing(config: Config, key: str) -> bool:
    """Say whether a key's value hides an inherited one, which removing the key would uncover."""
    return any(covers(key, name) for name in config._layer.shadowed)


def extends_of(config: Config) -> Origin | None:
    """Return the `extends` in a user's file through which the config inherits, if there is one."""
    return config._layer.extended_at


def application_entries(config: Config) -> Mapping[str, tuple[Any, Origin]]:
    """Return the keys that only the application reads, each with its value as it was written and its origin."""
    return {key: entry for key, entry in config._layer.extra.items() if key not in config._layer.also_read}


def is_too_repetitive(config: Config) -> bool:
    """Say whether the application's values are mostly aliases, which would take minutes to write out."""
    return repeats_too_much(raw for raw, _ in config._layer.extra.values())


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
