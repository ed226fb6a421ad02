"""`key_map` says where an application keeps its options, and `application_keys` which keys are its own.

>>> key_map = KeyMap((("gradient_accumulation", "schedule.accum"),))
>>> key_map.read({"schedule": {"accum": 8}}, OVERRIDE).values
{'gradient_accumulation': 8}
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice
from typing import Any, Collection, Iterable, Iterator, Mapping

from ipuopts.diagnostics import DEFAULT, ERROR, WARNING, Diagnostic, Origin, Severity
from ipuopts.fixes import rename_key
from ipuopts.options.names import canonical_key, option_name
from ipuopts.sources.dotted import find
from ipuopts.sources.guesses import TYPO
from ipuopts.sources.layer import Layer, covers
from ipuopts.sources.native import leave_to_application, read_native
from ipuopts.sources.objects import as_map
from ipuopts.wording import edits, shown

PREFIX = "key_map."
_MOST_SIBLINGS = 2000
_SHORTEST_WITH_TYPOS = 8  # a shorter key is one letter away from many other words


@dataclass(frozen=True)
class KeyMap:
    """The entries of `key_map` over all layers."""

    paths: tuple[tuple[str, str], ...] = ()
    """Each is an option's flat key, and its dotted path."""
    application_keys: tuple[str, ...] = ()
    """The dotted paths that hold no option, whatever they look like."""
    derive: str | None = None
    """The application whose computed values are wanted too."""

    @classmethod
    def of(cls, layers: Iterable[Layer]) -> KeyMap:
        """Return the map that these layers state together. Later ones win."""
        paths, application_keys, derive = {}, set(), None
        for layer in layers:
            entries = {key[len(PREFIX) :]: value for key, value in layer.values.items() if key.startswith(PREFIX)}
            application_keys.update(entries.pop("application_keys", ()))
            derive = entries.pop("derive", derive)
            paths.update({canonical_key(key): path for key, path in entries.items()})
        return cls(tuple(sorted(paths.items())), tuple(sorted(application_keys)), derive)

    @classmethod
    def written_in(cls, content: Mapping[Any, Any]) -> KeyMap:
        """Return the map that a source states itself, before anything else of it is read."""
        stated = {key: raw for key, raw in content.items() if option_name(key) in ("key_map", "application_keys")}
        return cls.of([read_native(stated, DEFAULT)]) if stated else cls()

    @property
    def option_paths(self) -> list[str]:
        return [path for _, path in self.paths]

    def reaches(self, content: object) -> bool:
        """Say whether any option's path leads somewhere in this map."""
        return any(find(content, path) for path in self.option_paths)

    def read(self, content: Mapping[Any, Any], origin: Origin) -> Layer:
        """Read the values at the paths. One that leads nowhere gives nothing, as entries often leave keys out."""
        layer = Layer()
        for key, path in self.paths:
            found = find(content, path)
            if found:
                one = read_native({key: found.value}, origin)
                for name, place in one.origins.items():  # a stored key is longer than a mapped one that is a map
                    is_respelled = covers(key, name) and path != key
                    one.origins[name] = place.replace(spelling=path + name[len(key) :] if is_respelled else None)
                one.extra.clear()
                layer.put_all(one)
        return layer


def typos_of(paths: Iterable[str], content: Mapping[Any, Any], origin: Origin) -> Iterator[Diagnostic]:
    """Report each key that stands, slightly misspelt, where one of an application's paths would be."""
    for path in paths:
        parent, dot, meant = path.rpartition(".")
        key = _typo_beside(content, path) if len(meant) >= _SHORTEST_WITH_TYPOS else None
        if key:
            message = f"the application does not read {shown(key)}; did you mean {meant}?"
            fixes = rename_key(str(key), meant), leave_to_application(parent + dot + key)
            yield Diagnostic.at(origin.at(key), TYPO, ERROR, message, parent + dot + key).replace(fixes=fixes)


def dead_ends(layer: Layer, contents: Collection[object]) -> Iterator[Diagnostic]:
    """Report each of the user's own paths that none of these sources has."""
    for name, path in layer.values.items() if layer.extra else ():  # a file with only the map has nothing to look in
        key = name[len(PREFIX) :]
        is_users = name.startswith(PREFIX) and layer.origins[name].label != "preset"
        if is_users and key not in ("application_keys", "derive") and not any(find(one, path) for one in contents):
            typo = next(filter(None, (_typo_beside(content, path) for content in contents)), None)
            message = f"key_map looks for {key} at {shown(path)}, and the source has no such key"
            message += f", only {shown(typo)}" if typo else ""
            severity: Severity = ERROR if typo else WARNING
            yield Diagnostic.at(layer.origins[name], "key-map-dead-end", severity, message, name, "correct the path")


def _typo_beside(content: object, path: str) -> str | None:
    parent, _, meant = path.rpartition(".")
    found = find(content, parent) if parent else None
    siblings = as_map(found.value if found else None if parent else content) or {}
    keys = [] if meant in siblings else [key for key in islice(siblings, _MOST_SIBLINGS) if isinstance(key, str)]
    return next((key for key in keys if key[:1] == meant[:1] and edits(key, meant, 1) == 1), None)
