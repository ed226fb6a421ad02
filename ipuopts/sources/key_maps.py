"""`key_map` says where an application keeps its options.

>>> key_map = KeyMap((("gradient_accumulation", "schedule.accum"),))
>>> key_map.read({"schedule": {"accum": 8}}, OVERRIDE).layer.values
{'gradient_accumulation': 8}
"""

from __future__ import annotations

from typing import Any, Collection, Iterable, Iterator, Mapping, NamedTuple

from ipuopts.diagnostics import WARNING, Diagnostic, Origin
from ipuopts.options.names import canonical_key
from ipuopts.sources.dotted import find
from ipuopts.sources.layer import Layer, covers
from ipuopts.sources.native import read_native
from ipuopts.wording import shown

PREFIX = "key_map."
_DERIVE, _APPLICATION_KEYS = "derive", "application_keys"


class Mapped(NamedTuple):
    """What a key map took from a source."""

    layer: Layer
    read: list[tuple[Any, ...]]
    """The places that gave values, each as the keys that lead to it."""
    disowned: list[tuple[Any, ...]]
    """The places that are the application's alone, whatever they look like."""


class KeyMap(NamedTuple):
    """The entries of `key_map` over all layers. Each is an option's flat key, and its dotted path."""

    paths: tuple[tuple[str, str], ...] = ()
    application_keys: tuple[str, ...] = ()
    derive: str | None = None
    """The application whose computed values are wanted too."""

    def __bool__(self) -> bool:
        return any(map(bool, self))

    @classmethod
    def of(cls, layer: Layer) -> KeyMap:
        """Return the map that a layer states."""
        entries = {key[len(PREFIX) :]: value for key, value in layer.values.items() if key.startswith(PREFIX)}
        application_keys, derive = entries.pop(_APPLICATION_KEYS, ()), entries.pop(_DERIVE, None)
        return cls(tuple(sorted(entries.items())), application_keys, derive)

    def under(self, later: KeyMap) -> KeyMap:
        """Return this map with a later layer's entries over it."""
        paths = {canonical_key(key): path for key, path in (*self.paths, *later.paths)}
        application_keys = tuple(sorted({*self.application_keys, *later.application_keys}))
        return KeyMap(tuple(sorted(paths.items())), application_keys, later.derive or self.derive)

    def reaches(self, content: object) -> bool:
        """Say whether any option's path leads somewhere in this map."""
        return any(find(content, path) for _, path in self.paths)

    def read(self, content: Mapping[Any, Any], origin: Origin) -> Mapped:
        """Read the values at the paths. One that leads nowhere gives nothing, as entries often leave keys out."""
        layer, places = Layer(), []
        for key, path in self.paths:
            found = find(content, path)
            if found:
                one = read_native({key: found.value}, origin)
                one.origins = {
                    name: place.replace(spelling=_spelling(name, key, path)) for name, place in one.origins.items()
                }
                one.extra.clear()
                layer.put_all(one)
                places.append(found.keys)
        return Mapped(layer, places, _places(content, self.application_keys))

    def derived(self, content: Mapping[Any, Any], origin: Origin, stated: Layer) -> Mapped:
        """Return what the application's code computes from a source, given what the source states."""
        from ipuopts.formats.applications import derive

        layer, paths = derive(str(self.derive), content, origin, stated)
        return Mapped(layer, _places(content, paths), [])


def _spelling(name: str, key: str, path: str) -> str | None:
    """Return the path of a stored key, which is longer than the mapped one where that is a map."""
    return path + name[len(key) :] if covers(key, name) and path != key else None


def _places(content: object, paths: Iterable[str]) -> list[tuple[Any, ...]]:
    return [found.keys for found in (find(content, path) for path in paths) if found]


def dead_ends(layer: Layer, contents: Collection[object]) -> Iterator[Diagnostic]:
    """Report each of the user's own paths that gave nothing, and that none of the source's entries has."""
    if layer.extra.keys() <= {"key_map"}:
        return  # a base that only carries the map has nothing to look in
    for key, path in KeyMap.of(layer).paths:
        origin = layer.origins[PREFIX + key]
        is_used = any(covers(canonical_key(key), name) for name in layer.mapped)
        if origin.label != "preset" and not is_used and not any(find(content, path) for content in contents):
            message = f"key_map looks for {key} at {shown(path)}, and the source has no such key"
            yield Diagnostic.at(origin, "key-map-dead-end", WARNING, message, PREFIX + key, "correct the path")
