"""Whether a Python value reaches C++. Its type picks the table that the key is looked up in; nothing is coerced."""

from __future__ import annotations

from typing import Any

from ipuopts.sdk.popart_keys import ENUMS, KEYS, LARGEST
from ipuopts.sdk.settings import DEFAULTS, TYPES, Settings

_CONTAINERS = (list, tuple, set, dict)
_WITH_OWN_RULE = ("device_iterations", "gradient_accumulation", "replication_factor", "random_seed")
_PYTHON_TYPES: dict[str, Any] = {"bool": bool, "double": float, "string": str, "list": _CONTAINERS, "map": dict}


def wanted_type(key: str, is_poptorchs: bool) -> Any:
    """Return the Python type, or types, that C++ takes for a setting of PopTorch's or of PopART's."""
    if is_poptorchs:
        return _CONTAINERS if TYPES[key] in (list, tuple) else TYPES[key]
    name = KEYS[key].type if key in KEYS else "uint64"
    return int if name in LARGEST or name in ENUMS else _PYTHON_TYPES[name]


def fits(value: object, wanted: Any) -> bool:
    """Say whether a value has the wanted type. A bool is no int."""
    return isinstance(value, wanted) and not (wanted is int and isinstance(value, bool))


def is_in_range(key: str, value: object) -> bool:
    """Ints are unsigned in C++. A negative count or seed is left to its own rule, which says more."""
    return not isinstance(value, int) or (-(2**64) if key in _WITH_OWN_RULE else 0) <= value < 2**64


def is_known(key: str) -> bool:
    """Say whether `_Popart.set` may be given this key."""
    return key in KEYS or key == "patterns_level"


def well_typed(settings: Settings) -> Settings:
    """Return the settings that C++ would take. Only options built by hand can hold others."""
    return Settings({**DEFAULTS, **_taken(settings.poptorch, True)}, _taken(settings.popart, False))


def _taken(held: dict[str, Any], is_poptorchs: bool) -> dict[str, Any]:
    known = {key: value for key, value in held.items() if (key in TYPES if is_poptorchs else is_known(key))}
    return {
        key: value
        for key, value in known.items()
        if fits(value, wanted_type(key, is_poptorchs)) and is_in_range(key, value)
    }
