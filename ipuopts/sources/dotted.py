"""Dotted paths into nested maps and lists, such as `cluster.small` or `stages.0.ipu`."""

from __future__ import annotations

from typing import Any, Iterable, Mapping, NamedTuple

from ipuopts.options.schema.nodes import table_like
from ipuopts.sources.objects import as_map

_MOST_PARTS = 64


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
