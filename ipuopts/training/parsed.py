"""The Namespace that `parse_args` returns."""

from __future__ import annotations

import argparse
from typing import Any

from ipuopts.config import Config
from ipuopts.diagnostics import Origin
from ipuopts.options import OPTIONS, SPELLINGS
from ipuopts.schema.maps import Map
from ipuopts.schema.nodes import to_python
from ipuopts.sources.native import ARGUMENTS, canonical_key, read_native

# These steer one invocation, and are no part of the config.
STEERING = ("config", "dry_run", "log_level", "verbose")


class ParsedArguments(argparse.Namespace):
    """A Namespace that remembers its config, origins included. What the script changes afterwards overrides that.

    The memory is in slots, so `vars(args)` holds only plain values.
    """

    __slots__ = ("_config", "_as_parsed")
    _config: Config
    _as_parsed: dict[str, Any]

    def _remember(self, config: Config, option_names: set[str]) -> None:
        self._config = config
        self._as_parsed = {name: to_python(value) for name, value in vars(self).items() if name in option_names}

    def _ipuopts_config(self) -> Config | argparse.Namespace:
        if not hasattr(self, "_config"):  # made by the caller, from vars(args)
            return argparse.Namespace(**vars(self))
        origin = Origin(ARGUMENTS)
        current = {name: value for name, value in vars(self).items() if name not in STEERING and name[0] != "_"}
        was = self._as_parsed
        changed = {name: current.get(name) for name in was if to_python(current.get(name)) != was[name]}
        layer = self._config._edit()
        own = {name: value for name, value in current.items() if name not in was}
        changed.update({name: own.pop(name) for name in list(own) if name in SPELLINGS and name not in layer.extra})
        # Taking a value away leaves tuning to fill it in, as if it had never been given.
        is_map = [name for name in changed if name in OPTIONS and isinstance(OPTIONS[name].kind, Map)]
        layer.unset([canonical_key(name) for name, value in changed.items() if value is None] + is_map)
        layer.add_overrides(read_native(changed, origin))
        for name, value in own.items():
            raw, place = layer.extra.get(name, (None, origin))
            layer.extra[name] = (to_python(value), place if raw is not None else origin)
        return self._config._with(layer)
