"""Dotted paths into nested maps and lists, such as `cluster.small` or `stages.0.ipu`."""

from __future__ import annotations

from typing import Any, Collection, Iterable, Iterator, Mapping, NamedTuple

from ipuopts.options.schema.nodes import NODES, table_like
from ipuopts.sdk.settings import is_options
from ipuopts.sources.evidence import says_only_ipu
from ipuopts.sources.objects import as_map, attributes_of_section

_MOST_PARTS = 64
_LARGEST_OBJECT = 4096  # a caller's larger dict or list is data, such as a vocabulary
_SCALARS = (str, int, float, type(None))


class Found(NamedTuple):
    """What a path leads to."""

    keys: tuple[Any, ...]
    """The key or index taken at each level."""
    value: Any


def find(content: object, path: str) -> Found | None:
    """Follow a path, or return None if it leads nowhere. A key may hold dots itself, and the longest is taken."""
    parts = path.split(".", _MOST_PARTS)
    keys = []
    while parts:
        items = dict(enumerate(content)) if isinstance(content, list) else as_map(content) or {}
        for length in range(len(parts), 0, -1):
            name = ".".join(parts[:length])
            key = int(name) if name.isdecimal() and len(name) < 10 and name not in items else name
            if key in items:
                break
        else:
            return None
        keys.append(key)
        content, parts = items[key], parts[length:]
    return Found(tuple(keys), content)


def without(content: Mapping[Any, Any], places: Iterable[tuple[Any, ...]]) -> Mapping[Any, Any]:
    """Return a copy of a map that lacks the values at these `Found.keys`."""
    inner: dict[Any, list[tuple[Any, ...]]] = {}
    for first, *rest in places:
        inner.setdefault(first, []).append(tuple(rest))
    kept = table_like(content, content)
    for key, rests in inner.items():
        items = as_map(kept[key])
        if items is not None and all(rests):
            kept[key] = without(items, rests)
        else:
            del kept[key]  # a list goes whole, since its other items would move
    return kept


def maps_in(
    value: object, path: str, skipped: Collection[str] = (), templates: Collection[int] = ()
) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    """Yield each map in the value at `path`, with its own path, the outer ones first.

    It passes over the `skipped` paths, and over the maps whose ids are in `templates`.
    """
    seen: dict[int, object] = {}  # it holds each value, so that no id is used again
    stack = [] if isinstance(value, _SCALARS) else [(path, value)]
    while stack:
        path, value = stack.pop()
        is_sweep = path.startswith("parameters.") and path.endswith(".values")  # what a search will try
        if id(value) in seen or id(value) in templates or path in skipped or is_sweep or path.count(".") > _MOST_PARTS:
            continue
        seen[id(value)] = value
        is_list = isinstance(value, (list, tuple)) and not hasattr(type(value), "_fields")
        items: Any = value if is_list else _items_at(path, value)
        if not items or (len(items) > _LARGEST_OBJECT and not isinstance(value, NODES)):
            continue
        if not is_list:
            yield path, items
        inner = [pair for pair in (enumerate(items) if is_list else items.items()) if not isinstance(pair[1], _SCALARS)]
        stack += [(f"{path}.{key}" if path else str(key), item) for key, item in reversed(inner)]


def _items_at(path: str, value: object) -> Mapping[Any, Any] | None:
    """Under a name such as `ipu`, an instance of any class is a map. Options that are already built never are."""
    if is_options(value):
        return None
    return attributes_of_section(value) if says_only_ipu(path.rpartition(".")[2]) else as_map(value)
