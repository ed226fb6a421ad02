"""The keys and values of a Namespace, another object with attributes, or a Mapping."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from ipuopts.diagnostics import ConfigError, Origin
from ipuopts.options import SPELLINGS
from ipuopts.wording import shown


def items_of(source: Any, origin: Origin) -> Mapping[Any, Any]:
    if isinstance(source, Mapping):
        return _resolved(source, origin)
    if hasattr(source, "_asdict"):
        return dict(source._asdict())
    is_plain_value = source is None or isinstance(source, (int, float, bytes, list, tuple, set))
    if is_plain_value:
        message = f"a source is a Namespace, a Mapping, a Config, a path or a preset name, not {shown(source)}"
        raise ConfigError.at(origin, "source-not-found", message)
    items = {name: value for name, value in getattr(source, "__dict__", {}).items() if not name.startswith("_")}
    if type(source).__module__ in ("argparse", "types"):
        return items
    # Class attributes, slots and properties. Only options are asked for: other properties may be costly.
    slots = [name for kind in type(source).__mro__ for name in vars(kind).get("__slots__", ()) if name[0] != "_"]
    for name in (*slots, *SPELLINGS):
        value = None if name in items else getattr(source, name, None)
        if value is not None and not callable(value):
            items[name] = value
    return items


def _resolved(mapping: Mapping[Any, Any], origin: Origin) -> Mapping[Any, Any]:
    """Return an OmegaConf node's values. An application's own key may stay missing; an option may not."""
    omegaconf = sys.modules.get("omegaconf")
    if omegaconf is None or not isinstance(mapping, omegaconf.DictConfig):
        return mapping
    items = {}
    for key in mapping:
        try:
            value = mapping[key]
            is_node = omegaconf.OmegaConf.is_config(value)
            items[key] = omegaconf.OmegaConf.to_container(value, resolve=True) if is_node else value
        except omegaconf.errors.OmegaConfBaseException as error:
            if key in SPELLINGS:
                message = f"{key} cannot be resolved: {str(error).splitlines()[0]}"
                raise ConfigError.at(origin, "invalid-value", message, key) from None
    return items
