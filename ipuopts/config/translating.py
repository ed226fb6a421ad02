"""Translate one source into a layer of ipuopts' own keys, without what it extends.

name: demo                             # the application's
ipu: {replicas: 4}                     # read, as is the top level, and what `key_map` names
validation: {device_iterations: 64}    # never guessed at, so it is reported as unread
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Collection, Iterable, NamedTuple, Sequence

from ipuopts.config.documents import Document
from ipuopts.diagnostics import Origin, errors_in
from ipuopts.formats import optimum
from ipuopts.formats.applications import derive
from ipuopts.formats.dialects import DIALECTS, dialect_of
from ipuopts.options.meta import NATIVE
from ipuopts.options.names import canonical_key, named_by
from ipuopts.options.schema.nodes import NODES, Scalar, placed_like, table_like, to_python
from ipuopts.sources.dotted import find, maps_in, without
from ipuopts.sources.evidence import MODE_WORDS, says_inference, says_ipu, words_of
from ipuopts.sources.key_maps import KeyMap
from ipuopts.sources.layer import SECTION, Layer, covers
from ipuopts.sources.migrations import migrate_file
from ipuopts.sources.native import read_native
from ipuopts.sources.unread import UnreadKeys

_MOST_SECTIONS = 16  # the options of any further ones are reported as unread


@dataclass(frozen=True, eq=False)
class Source:
    """One map of keys that a config is made of: an entry of a file, a Namespace, or the overrides."""

    content: Any
    origin: Origin
    head: Layer
    """The few keys that are needed before any source is translated, such as `extends` and `key_map`."""
    dialect: str
    document: Document | None = None
    entry: str | None = None

    @property
    def preset(self) -> str | None:
        return self.document.preset if self.document else None


class Terms(NamedTuple):
    """What any source of a config may say about how all of them are to be read."""

    key_map: KeyMap
    hints: optimum.Hints

    @classmethod
    def of(cls, sources: Sequence[Source]) -> Terms:
        """The last source is the overrides."""
        maps = [source.content for source in sources if isinstance(source.content, Mapping)]
        return cls(KeyMap.of(source.head for source in sources), optimum.Hints.of(maps))


def translate(source: Source, terms: Terms) -> Layer:
    """Return the options that a source gives, with the application's keys and with all that went unread."""
    if source.preset:
        layer = read_native(source.content, source.origin)
    elif isinstance(source.content, Mapping):
        layer = _translate_map(source, *terms)
    else:
        layer = DIALECTS[source.dialect].read(source.content, source.origin, terms.hints)
    if source.document:
        layer.report(*source.document.problems_of(source.entry, layer.origins.values()))
    return spent(layer)


def translate_overrides(overrides: Source, terms: Terms, below: Layer) -> Layer:
    """The same for the overrides, which may use optimum's keys where the source `below` them does."""
    if not optimum.is_optimums(below):
        return translate(overrides, terms)
    layer, rest = optimum.read_overrides(overrides.content, overrides.origin, terms.hints, below)
    return layer.add(translate(replace(overrides, content=rest), terms))


def spent(layer: Layer) -> Layer:
    """Take out of one source's layer the keys that only said how to read it."""
    migrate_file(layer)
    layer.remove(("extends", "dialect", "version"))
    return layer


def _translate_map(source: Source, key_map: KeyMap, hints: optimum.Hints) -> Layer:
    content, origin, document = source.content, source.origin, source.document
    templates = document.reused if document else ()
    if source.dialect == NATIVE:
        plain = _without_paths(content, [*key_map.option_paths, *key_map.application_keys])
        top, sections = read_native(plain, origin), sections_in(plain, templates)
    else:
        plain = _without_paths(content, key_map.application_keys)
        top, sections = DIALECTS[source.dialect].read(plain, origin, hints), {}
    read = _agreeing({path: _read_section(path, sections, origin) for path in sections})
    layer = _under(top, read)
    accounted = add_mapped(layer, key_map, content, origin)

    address = document.address_of(source.entry) if document else ""
    reported = [str(problem.key) for problem in top.problems if problem.key in top.extra]
    maps = [("", plain, top.extra), *((path, sections[path], _own_extra(path, read[path])) for path in read)]
    for path, items, extra in maps:
        inner_sections = [other for other in read if other != path and (not path or covers(path, other))]
        unread = UnreadKeys(layer, origin, {*accounted, *reported, *inner_sections}, templates, address)
        layer.report(*unread.among(extra, items, path))
    return layer


def _without_paths(content: Mapping[Any, Any], paths: Iterable[str]) -> Mapping[Any, Any]:
    places = [found.keys for found in (find(content, path) for path in paths) if found]
    return without(content, places) if places else content


# Sections


def sections_in(content: Mapping[Any, Any], templates: Collection[int] = ()) -> dict[str, Mapping[Any, Any]]:
    """Return the maps whose names say IPU or PopTorch, and those inside them that are named for a mode, by path."""
    sections: dict[str, Mapping[Any, Any]] = {}
    for key, raw in content.items():
        if isinstance(raw, (str, int, float)) and "." not in str(key):
            continue
        head, dot, rest = str(key).partition(".")
        is_flat = dot and says_ipu(head) and not named_by(key)  # `ipu.replicas: 4` is `ipu: {replicas: 4}`
        if is_flat:
            inner = placed_like(Scalar(rest), key) if isinstance(key, Scalar) else rest
            sections[head] = table_like({**sections.get(head, {}), inner: raw}, sections.get(head, key))
        elif key != "application_keys":
            for path, items in maps_in(raw, str(key), (), () if says_ipu(str(key)) else templates):
                parent, _, name = path.rpartition(".")
                if says_ipu(name) or (parent in sections and words_of(name) and words_of(name) <= MODE_WORDS):
                    sections[path] = table_like({**items, **sections[path]}, items) if path in sections else items
    return dict(islice(sections.items(), _MOST_SECTIONS))


def _read_section(path: str, sections: Mapping[str, Mapping[Any, Any]], origin: Origin) -> Layer:
    section, prefix = sections[path], SECTION if says_inference(path) else ""
    dialect = NATIVE if prefix else dialect_of(section, Origin("file"))
    if dialect != NATIVE:
        layer = DIALECTS[dialect].read(section, origin, optimum.Hints())
        if not errors_in(layer.problems) or dialect != "poptorch_json":  # a few setters' names make no such file
            return layer
    others = {f"{path}.version", *sections}  # an IPU section's `version` is the chip's or the SDK's
    items = {_lowered(key): raw for key, raw in section.items() if f"{path}.{key}" not in others}
    return read_native(table_like(items, section), origin, prefix, path)


def _lowered(key: Any) -> Any:
    """Sections in the style of yacs are all in capitals."""
    if not isinstance(key, str) or not key.isupper() or not named_by(key.lower()):
        return key
    return placed_like(Scalar(key.lower()), key) if isinstance(key, Scalar) else key.lower()


def _own_extra(path: str, layer: Layer) -> dict[str, tuple[Any, Origin]]:
    """Return the keys that a section left over, as they are written in it."""
    start = len(SECTION) if says_inference(path) else 0
    return {name[start:]: entry for name, entry in layer.extra.items()}


def _agreeing(layers: Mapping[str, Layer]) -> dict[str, Layer]:
    """Leave out the sections that disagree. They are alternatives, and their options are then reported as unread."""
    first: dict[str, tuple[str, object]] = {}
    disputed = set()
    for path, layer in layers.items():
        for key, value in layer.values.items():
            outer, earlier = first.setdefault(key, (path, value))
            if earlier != value and not covers(outer, path):
                disputed.add(key)
    return {path: layer for path, layer in layers.items() if disputed.isdisjoint(layer.values)}


def _under(top: Layer, sections: Mapping[str, Layer]) -> Layer:
    """Return the top level over the sections, which stay whole among the application's keys too."""
    layer = Layer()
    holders: set[str] = set()
    for path, section in sections.items():
        part = section.copy()
        part.extra, part.mapped = {}, set(part.values)
        # A value that the top level replaces, such as `replicas: auto`, is the application's to make sense of.
        part.problems = {problem: None for problem in part.problems if problem.key not in top.values}
        layer.add(part)
        holders.update(key for key in top.extra if part.values and (covers(key, path) or covers(path, key)))
    layer.add(top).also_read.update(holders)
    return layer


# The key map


def add_mapped(layer: Layer, key_map: KeyMap, content: Mapping[Any, Any], origin: Origin) -> list[str]:
    """Add what a key map finds, and what its application derives. Return the paths that this accounts for."""
    mapped = key_map.read(content, origin)
    own_names = [key for key, place in layer.origins.items() if place.label == origin.label and not place.spelling]
    mapped.remove(key for key in own_names if key not in layer.mapped)  # an option under its own name wins
    _add_found(layer, mapped)
    read, theirs = key_map.option_paths, list(key_map.application_keys)
    if key_map.derive:
        derived = derive(key_map, content, origin, layer)
        read, theirs = [*read, *derived.used], [*theirs, *derived.application_keys]
        taken = {canonical_key(path) for path in (*derived.used, *derived.application_keys)}
        layer.problems = {problem: None for problem in layer.problems if problem.key not in taken}
        _add_found(layer, derived.layer)
    for path in (*theirs, *read):
        _hand_to_application(layer, content, path, origin, is_read=path not in key_map.application_keys)
    return [*read, *theirs]


def _add_found(layer: Layer, found: Layer) -> None:
    shadowed = set(layer.shadowed)
    found.mapped.update(found.values)
    layer.add(found).shadowed = shadowed


def _hand_to_application(layer: Layer, content: Mapping[Any, Any], path: str, origin: Origin, is_read: bool) -> None:
    """Put back whole the top-level key from which a path was taken."""
    place = find(content, path)
    name = ".".join(map(str, place.keys[: 2 if place.keys[0] == "inference" else 1])) if place else None
    found = find(content, name) if name else None
    if name and found:
        value = found.value if isinstance(found.value, NODES) else to_python(found.value)
        layer.extra[name] = (value, origin.at(found.value))
        if is_read:
            layer.also_read.add(name)
        elif name == path:
            layer.application_keys.add(name)
