"""The keys and values of a Namespace, another object with attributes, or a Mapping.

An object is judged by its type and never asked for an attribute that it may lack, since an attribute dict answers
such a question with a KeyError, or with a new empty dict.
"""

from __future__ import annotations

import argparse
import sys
import types
from collections.abc import Mapping
from typing import Any, Iterable

from ipuopts.diagnostics import ConfigError, Origin
from ipuopts.options import SPELLINGS
from ipuopts.sources.evidence import says_only_ipu
from ipuopts.wording import shown

_PLAIN = (str, bytes, int, float, type(None), list, set, frozenset, type)
_NAMESPACES = (argparse.Namespace, types.SimpleNamespace)
# What marks the class of a dataclass, of attrs and of pydantic.
_FIELD_LISTS = ("__dataclass_fields__", "__attrs_attrs__", "__pydantic_fields__", "__fields_set__")
_DEEPEST = 16
_DEEPEST_OPTION = 3  # execution_phases: phases, stages, and a stage's fields


def items_of(source: Any, origin: Origin) -> Mapping[Any, Any]:
    """Return the keys and values of what a caller passed as a source."""
    if _is_omegaconf(source, "DictConfig"):
        return _resolved_root(source, origin)
    items = as_map(source)
    if items is not None:
        return items
    if isinstance(source, (*_PLAIN, tuple)) and not isinstance(source, type):
        message = f"a source is a Namespace, a Mapping, a Config, a path or a preset name, not {shown(source)}"
        raise ConfigError.at(origin, "source-not-found", message)
    return _attributes(source)


def as_map(value: Any) -> Mapping[Any, Any] | None:
    """Return the items of a value that stands for a dict, such as a nested Namespace. Any other value gives None."""
    kind = type(value)
    if isinstance(value, Mapping):
        return _resolved(value) if _is_omegaconf(value, "DictConfig") else value
    if isinstance(value, _PLAIN):
        return None
    if isinstance(value, tuple):
        return dict(zip(kind._fields, value)) if hasattr(kind, "_fields") else None
    if isinstance(value, _NAMESPACES):
        return _attributes(value)
    if any(base.__module__.startswith("ml_collections") and base.__name__ == "ConfigDict" for base in kind.__mro__):
        return dict(value.items())
    if any(hasattr(kind, marker) for marker in _FIELD_LISTS):
        return _attributes(value)
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__") and "dict" in kind.__name__.lower():
        return {key: value[key] for key in kind.keys(value)}
    return None


def as_list(value: Iterable[Any]) -> list[Any]:
    """Return the items of a sequence, such as OmegaConf's, in which one that cannot be resolved stays as written."""
    return list(_resolved(value) if _is_omegaconf(value, "ListConfig") else value)


def as_data(value: Any, depth: int = 0) -> Any:
    """Return an option's value with a dict for each object in it that stands for one."""
    if depth > _DEEPEST_OPTION or isinstance(value, (str, int, float)):
        return value
    if type(value) is list or _is_omegaconf(value, "ListConfig"):
        return [as_data(item, depth + 1) for item in as_list(value)]
    items = None if isinstance(value, tuple) else as_map(value)
    return value if items is None else {key: as_data(item, depth + 1) for key, item in items.items()}


def attributes_of_section(value: Any) -> Mapping[Any, Any] | None:
    """Like `as_map`, where a map is expected, so that an instance of any class of the user's is one."""
    items = as_map(value)
    if items is None and not isinstance(value, (*_PLAIN[:-1], tuple)) and not hasattr(type(value), "__array__"):
        return _attributes(value) or None
    return items


def _attributes(source: Any) -> dict[str, Any]:
    kind = source if isinstance(source, type) else type(source)
    held = vars(source) if type(source).__dictoffset__ else {}
    items = {name: value for name, value in held.items() if name[:1] != "_"}
    if kind in _NAMESPACES:
        return items
    # Class attributes, slots and properties. Only options are asked for: other properties may be costly.
    slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ()) if name[0] != "_"]
    for name in (*slots, *SPELLINGS):
        try:
            value = None if name in items else getattr(source, name)
        except (AttributeError, KeyError):
            continue
        if value is not None and (not callable(value) or (name == "inference" and isinstance(value, type))):
            items[name] = value
    # An IPU section in a class's body. A property of such a name may itself build options, so it is not asked.
    for base in kind.__mro__:
        for name, value in vars(base).items():
            if name[:1] != "_" and says_only_ipu(name) and not hasattr(type(value), "__get__"):
                items.setdefault(name, value)
    return items


def _is_omegaconf(value: object, kind: str) -> bool:
    omegaconf = sys.modules.get("omegaconf")
    return omegaconf is not None and issubclass(type(value), getattr(omegaconf, kind))


def _resolved_root(node: Any, origin: Origin) -> Mapping[Any, Any]:
    """An application's own key may stay missing; an option may not."""
    items = {}
    for key in node:
        try:
            items[key] = _resolved(node[key])
        except sys.modules["omegaconf"].errors.OmegaConfBaseException as error:
            if key in SPELLINGS:
                message = f"{key} cannot be resolved: {str(error).splitlines()[0]}"
                raise ConfigError.at(origin, "invalid-value", message, key) from None
    return items


def _resolved(node: Any, depth: int = 0) -> Any:
    """Return an OmegaConf node as plain data. A value that cannot be resolved stays as it was written."""
    omegaconf = sys.modules["omegaconf"]
    if not omegaconf.OmegaConf.is_config(node):
        return node
    written = omegaconf.OmegaConf.to_container(node, resolve=False)
    if isinstance(written, (dict, list)) and depth < _DEEPEST:
        for key in list(written) if isinstance(written, dict) else range(len(written)):
            try:
                written[key] = _resolved(node[key], depth + 1)
            except omegaconf.errors.OmegaConfBaseException:
                continue
    return written
