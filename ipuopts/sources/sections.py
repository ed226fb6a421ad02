"""Read an application's config: its top level, the sections whose names say IPU, and what its `key_map` names.

name: demo                             # the application's
ipu: {replicas: 4}                     # read
validation: {device_iterations: 64}    # never guessed at, so it is reported as unread
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any, Collection, Iterator, NamedTuple

from ipuopts import formats as dialects
from ipuopts.diagnostics import NOTE, WARNING, Diagnostic, Origin, errors_in
from ipuopts.fixes import advice
from ipuopts.options.evidence import (
    INFERENCE_WORDS,
    TRAINING_WORDS,
    Evidence,
    evidence_of,
    evidence_of_name,
    is_setter,
    says_ipu,
    says_only_ipu,
    words_of,
)
from ipuopts.options.names import canonical_key, named_by
from ipuopts.options.pipeline import LAYOUT_KEYS
from ipuopts.options.schema.nodes import NODES, Scalar, placed_like, table_like, to_python
from ipuopts.sdk.settings import is_options
from ipuopts.sources.dotted import find, without
from ipuopts.sources.key_maps import KeyMap, Mapped
from ipuopts.sources.layer import SECTION, Layer
from ipuopts.sources.native import read_native
from ipuopts.sources.objects import as_map, attributes_of_section
from ipuopts.sources.unknown_keys import MOST_KEYS_JUDGED, option_meant_by
from ipuopts.sources.unread import as_unread
from ipuopts.wording import listed, shown

_MOST_NAMED = 8
_MOST_FINDINGS = 50
_MOST_SECTIONS = 16  # the options of any further ones are reported as unread
_DEEPEST = 64
_LARGEST_OBJECT = 4096  # a caller's larger dict or list is data, such as a vocabulary
_SCALARS = (str, int, float, type(None))
# In an IPU section, a key with one of these in it shapes the batch or the layout, whatever its spelling.
_TELLING_PARTS = ("replica", "accumulat", "device_iter", "per_ipu")


class Search(NamedTuple):
    """How a source is searched for options."""

    key_map: KeyMap = KeyMap()
    address: str = ""
    """What goes before a dotted path to name it as a source, as in `app.yaml:` or `app.yaml:small.`"""
    reused: Collection[int] = ()
    """The ids of the maps that others merge or alias. They are judged where they are used."""
    may_be_unrelated: bool = False
    """Whether it may be any tool's file, so that a nested `replicas` alone says nothing."""


def read_config(content: Mapping[Any, Any], origin: Origin, search: Search) -> Layer:
    """Return all the options in a map that is in no other tool's dialect."""
    key_map = search.key_map
    mapped = key_map.read(content, origin) if key_map else None
    layer = _read(content, origin, search, mapped)
    if mapped and key_map.derive:
        derived = key_map.derived(content, origin, layer)
        if derived.read:
            layer = _read(content, origin, search, mapped._replace(read=mapped.read + derived.read))
        add_mapped(layer, derived, content, origin)
    return layer


def _read(content: Mapping[Any, Any], origin: Origin, search: Search, mapped: Mapped | None) -> Layer:
    layer = read_native(without(content, mapped.read + mapped.disowned) if mapped else content, origin)
    stated = [key for key, place in layer.origins.items() if place.spelling is None] if mapped else []
    walk = _Walk(origin, search)
    walk.through(layer, "")
    if walk.sections:
        layer = walk.with_sections(layer)
    if mapped:
        unstated = mapped.layer.copy()
        unstated.remove(stated)  # an option under its own name wins
        add_mapped(layer, mapped._replace(layer=unstated), content, origin)
    layer.report(*walk.findings(layer))
    return layer


def add_mapped(layer: Layer, mapped: Mapped, content: Mapping[Any, Any], origin: Origin) -> None:
    """Put what a key map took over `layer`, and hand the keys that it took them from to the application as well."""
    shadowed = set(layer.shadowed)
    mapped.layer.mapped.update(mapped.layer.values)
    layer.add(mapped.layer).shadowed = shadowed
    for place in mapped.disowned + mapped.read:
        name = ".".join(map(str, place[: 2 if place[0] == "inference" else 1]))
        found = find(content, name)
        if found:
            value = found.value if isinstance(found.value, NODES) else to_python(found.value)
            layer.extra[name] = (value, origin.at(found.value))
            if place in mapped.read:
                layer.also_read.add(name)
            layer.problems = {one: None for one in layer.problems if one.key != name or one.severity != NOTE}


class _Nested(NamedTuple):
    """A map below the top level."""

    path: str
    items: Mapping[Any, Any]
    top_key: str
    """The key of `Layer.extra` under which it stands."""

    @property
    def prefix(self) -> str:
        """`inference.` if its path says that it is not for training."""
        words = words_of(self.path)
        return SECTION if words & INFERENCE_WORDS and not words & TRAINING_WORDS else ""


class _Walk:
    """Goes through the application's own values, reads the IPU sections among them, and notes all other maps."""

    def __init__(self, origin: Origin, search: Search) -> None:
        self._origin, self._search = origin, search
        self._seen: dict[int, object] = {}  # it holds each value, so that no id is used again
        self._unread: list[tuple[_Nested, list[str]]] = []
        self._resembling: list[tuple[_Nested, str, str]] = []  # a key, and the option that it seems to mean
        self._keys_judged = 0
        self.sections: list[tuple[_Nested, Layer]] = []

    def through(self, layer: Layer, path: str, top_key: str = "", depth: int = 0) -> None:
        """Visit the values that reading a map at `path` left to the application."""
        nested = [name for name, (raw, _) in layer.extra.items() if "." in name or not isinstance(raw, _SCALARS)]
        for name in nested:
            raw, place = layer.extra[name]
            if name in layer.also_read or place.spelling == "application_keys":
                continue
            head, dot, rest = name.partition(".")
            value = table_like({rest: raw}, raw) if dot else raw  # `ipu.replicas: 4` is `ipu: {replicas: 4}`
            self._visit(path + head, value, top_key or name, depth, bool(path))

    def _visit(self, path: str, value: object, top_key: str, depth: int, is_in_section: bool = False) -> None:
        is_sweep = path.startswith("parameters.") and path.endswith(".values")  # what a search will try
        if id(value) in self._seen or depth > _DEEPEST or is_sweep:
            return
        self._seen[id(value)] = value
        is_list = isinstance(value, (list, tuple)) and not hasattr(type(value), "_fields")
        name = path.rpartition(".")[2]
        items: Any = value if is_list else as_map(value)
        if items is None and says_only_ipu(name) and not is_options(value):
            items = attributes_of_section(value)
        if not items or (len(items) > _LARGEST_OBJECT and not isinstance(value, NODES)):
            return
        if is_list:
            calls = [item for item in items[:_MOST_NAMED] if isinstance(item, str) and _is_call(item)]
            if calls:
                self._unread.append((_Nested(path, {}, top_key), calls))
        else:
            nested = _Nested(path, items, top_key)
            is_for_a_mode = is_in_section and words_of(name) <= TRAINING_WORDS | INFERENCE_WORDS
            is_section = says_ipu(name) or (is_for_a_mode and words_of(name))
            if is_section and len(self.sections) < _MOST_SECTIONS and not is_options(items):
                return self._read_section(nested, depth)
            if id(value) in self._search.reused:
                return
            self._note(nested)
        for key, item in enumerate(items) if is_list else items.items():
            if not isinstance(item, _SCALARS):
                self._visit(f"{path}.{key}", item, top_key, depth + 1)

    def _note(self, nested: _Nested) -> None:
        suspects = [key for key in nested.items if isinstance(key, str) and evidence_of_name(key)]
        evidence = {key: evidence_of(key, nested.items[key]) for key in suspects}
        names = [key for key, found in evidence.items() if found]
        surest = max(evidence.values(), default=Evidence.NONE)
        is_enough = surest == Evidence.LIKELY and (len(names) > 1 or not self._search.may_be_unrelated)
        if surest == Evidence.CERTAIN or is_enough:
            self._unread.append((nested, names))
        elif self._origin.file and not self._search.may_be_unrelated and self._keys_judged < MOST_KEYS_JUDGED:
            keys = [key for key in itertools.islice(nested.items, MOST_KEYS_JUDGED) if isinstance(key, str)]
            self._keys_judged += len(keys)
            meanings = {key: option_meant_by(key, nested.items[key]) for key in keys}
            self._resembling += [(nested, key, meant) for key, meant in meanings.items() if meant]

    def _read_section(self, nested: _Nested, depth: int) -> None:
        layer = self._in_dialect(nested)
        if layer is None:
            # An IPU section's `version` is the chip's or the SDK's.
            items = {_lowered(key): raw for key, raw in nested.items.items() if key != "version"}
            if isinstance(items.get("inference"), Mapping):
                inner = items["inference"]
                items["inference"] = table_like({_lowered(key): raw for key, raw in inner.items()}, inner)
            layer = read_native(table_like(items, nested.items), self._origin, nested.prefix)
            layer.problems = {_as_in_section(problem): None for problem in layer.problems}
        self.sections.append((nested, layer))
        left = Layer()
        left.extra = {name[len(nested.prefix) :]: entry for name, entry in layer.extra.items()}
        left.also_read = {name[len(nested.prefix) :] for name in layer.also_read}
        reported = {problem.key for problem in layer.problems}
        telling = [
            key
            for key, raw in nested.items.items()
            if key in left.extra and nested.prefix + key not in reported | layer.also_read and _is_telling(key, raw)
        ]
        if telling:
            self._unread.append((nested, telling))
        self.through(left, nested.path + ".", nested.top_key, depth + 1)
        layer.extra.clear()

    def _in_dialect(self, nested: _Nested) -> Layer | None:
        """Read a section of setter names, or in another tool's keys, if that can be done without a fault."""
        dialect = "native" if nested.prefix else dialects.infer(nested.items, None)
        if dialect == "native":
            return None
        layer = dialects.read_dialect(dialect, nested.items, self._origin, {})
        return None if errors_in(layer.problems) else layer

    def with_sections(self, top: Layer) -> Layer:
        """Return the top level over the sections. Those that disagree are alternatives, so none of them is read."""
        joined, read_keys = Layer(), set()
        rivals = self._rivals()
        for nested, layer in self.sections:
            if nested.path in rivals:
                self._unread.append((nested, [key for key in nested.items if evidence_of(key, nested.items[key])]))
                continue
            layer.mapped.update(layer.values)
            # A value that the top level replaces, such as `replicas: auto`, is the application's to make sense of.
            layer.problems = {one: None for one in layer.problems if one.key not in top.values}
            joined.add(layer)
            if layer.values:
                read_keys.add(nested.top_key)
        joined.add(top).also_read.update(read_keys)
        return joined

    def _rivals(self) -> set[str]:
        first: dict[str, tuple[str, object]] = {}
        disputed = set()
        for nested, layer in self.sections:
            for key, value in layer.values.items():
                path, earlier = first.setdefault(key, (nested.path, value))
                if earlier != value and not nested.path.startswith(path + "."):
                    disputed.add(key)
        return {nested.path for nested, layer in self.sections if not disputed.isdisjoint(layer.values)}

    def findings(self, layer: Layer) -> Iterator[Diagnostic]:
        """Report what went unread, unless the config has the same value from elsewhere."""
        for nested, names in self._unread[:_MOST_FINDINGS]:
            lost = [name for name in names if not self._is_repeated(nested, name, layer)]
            if any(name not in nested.items or _is_telling(name, nested.items[name]) for name in lost):
                yield self._finding(nested, lost[:_MOST_NAMED])
        for nested, name, meant in self._resembling[:_MOST_FINDINGS]:
            if not _is_stated(meant, layer):
                yield self._finding(nested, [name], meant)

    def _is_repeated(self, nested: _Nested, name: str, layer: Layer) -> bool:
        given = read_native({_lowered(name): nested.items.get(name)}, self._origin).values
        held = layer.values
        return bool(given) and all(held.get(nested.prefix + key, held.get(key)) == given[key] for key in given)

    def _finding(self, nested: _Nested, names: list[str], meant: str | None = None) -> Diagnostic:
        verb = "is" if len(names) == 1 else "are"
        message = f"{listed(map(shown, names))} {verb} under {shown(nested.path)}, and went unread"
        known = [name for name in names if named_by(_lowered(name))]
        entries = [f"{nested.prefix}{canonical_key(_lowered(name))}: {nested.path}.{name}" for name in known]
        if meant:
            message += "" if meant == names[0] else f", though it seems to mean {meant}"
            entries = [f"{'' if '.' in meant else nested.prefix}{meant}: {nested.path}.{names[0]}"]
        fixes = (
            [f"add key_map: {{{', '.join(entries) or f'OPTION: {nested.path}.{names[0]}'}}}"] if nested.items else []
        )
        if self._search.address and nested.items:
            fixes.append(f"read that map alone, as {self._search.address}{nested.path}")
        fixes.append(f"leave it to the application with key_map: {{application_keys: [{nested.path}]}}")
        place = self._origin.at(nested.items).at(names[0])
        found = Diagnostic.at(place, "nested-options", WARNING, message, nested.top_key)
        return as_unread(found.replace(fixes=[advice(fix) for fix in fixes]))


def _is_stated(key: str, layer: Layer) -> bool:
    """Say whether a config gives an option, or another that says the same."""
    rivals = {"layers_per_ipu": LAYOUT_KEYS, "gradient_accumulation": ("global_batch_size",)}.get(key, ())
    return any(name in layer.values for name in (key, *rivals))


def _is_call(text: str) -> bool:
    name, bracket, _ = text[:200].partition("(")
    return bool(bracket) and is_setter(name.strip())


def _is_telling(key: object, raw: object) -> bool:
    if evidence_of(key, raw) >= Evidence.LIKELY:
        return True
    return isinstance(key, str) and not isinstance(raw, Mapping) and any(part in key.lower() for part in _TELLING_PARTS)


def _lowered(key: Any) -> Any:
    """Sections in the style of yacs are all in capitals."""
    if not isinstance(key, str) or not key.isupper() or not named_by(key.lower()):
        return key
    return placed_like(Scalar(key.lower()), key) if isinstance(key, Scalar) else key.lower()


def _as_in_section(problem: Diagnostic) -> Diagnostic:
    """A section may hold the application's keys too, so a near miss or a word that any program has stops no build."""
    is_common_word = problem.rule == "invalid-value" and evidence_of_name(str(problem.key)) <= Evidence.COMMON
    return as_unread(problem) if problem.rule == "unknown-key-typo" or is_common_word else problem
