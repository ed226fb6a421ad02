"""Read a mapping of ipuopts' own keys into a layer, each value by its option's kind.

>>> read_native({"replication-factor": "4", "popart": {"outlineThreshold": 1}, "epochs": 3}, OVERRIDE).values
{'replicas': 4, 'popart.outlineThreshold': 1.0}
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final

from ipuopts.diagnostics import ERROR, NOTE, WARNING, ConfigError, Diagnostic, Origin, Severity
from ipuopts.fixes import Fix, advice, set_key
from ipuopts.options import OPTIONS, SPELLINGS
from ipuopts.options.maps import POPART
from ipuopts.options.names import Named, canonical_key, named_by, near_miss
from ipuopts.options.schema.kinds import MOST_ITEMS, Choice, Unreadable
from ipuopts.options.schema.maps import Map, PassedThrough, Section
from ipuopts.options.schema.nodes import BOOLEANS, NODES, Sequence, Table, is_null, is_unresolved, to_python
from ipuopts.options.schema.option import FACT, Option
from ipuopts.options.schema.structures import Structure
from ipuopts.sources.evidence import is_common
from ipuopts.sources.guesses import TYPO
from ipuopts.sources.layer import SECTION, Layer
from ipuopts.sources.objects import as_data, as_map, attributes_of_section
from ipuopts.sources.yaml_limits import repeats_too_much
from ipuopts.sources.yaml_tree import parse_value
from ipuopts.wording import nearest, shown, suggestion

ARGUMENTS: Final = "arguments"
_AS_WRITTEN = (int, float, str, *NODES)
_MOST_MAP_DEPTH = 8
_MOST_BAD_ENTRIES = 30  # the config is refused by then, and each further suggestion takes milliseconds
_MOST_REPEATED = 256  # within one option's value


def read_native(mapping: Mapping[Any, object], origin: Origin, prefix: str = "", path: str = "") -> Layer:
    """Return the options among a mapping's keys, with all other keys as the layer's `extra`.

    With the prefix `inference.`, the mapping is read as that section. `path` is where it stands in its source.
    """
    layer = Layer()
    _Reader(layer, origin, prefix, path).read(mapping)
    return layer


def leave_to_application(path: str) -> Fix:
    """Return the way out for a key that only looks like an option."""
    return advice(f"if it is the application's own, add application_keys: [{path}]")


class _Reader:
    """Reads one map into `layer`. `prefix` is `inference.` for that section."""

    def __init__(self, layer: Layer, origin: Origin, prefix: str, path: str) -> None:
        self.layer, self.origin, self.prefix = layer, origin, prefix
        self.place = path + "." if path else prefix
        self.in_arguments = origin.label == ARGUMENTS
        self.spelling_of: dict[str, str] = {}  # option: the key that gave it
        self._bad_entries = 0

    def read(self, mapping: Mapping[Any, object]) -> None:
        weak = []
        section: dict[object, object] = {}
        for key, raw in mapping.items():
            named = named_by(key)
            if named is None:
                self._pass_through(key, raw)
                continue
            option, _, entry = named
            if is_null(raw) and not (raw == "None" and (entry or option.kind.reads_none)):
                continue
            inner = attributes_of_section(raw) if isinstance(option.kind, Section) and not entry else None
            if named.is_weak:
                weak.append((named, key, raw))
            elif self.prefix and option.top_level_only and key not in read_native({key: raw}, self.origin).extra:
                self._report(
                    key, "invalid-value", ERROR, f"{option.name} cannot stand under inference", "", "move it up"
                )
            elif isinstance(option.kind, Section) and entry:
                section[entry] = raw
            elif inner is not None:
                section.update(inner)
            else:
                self._read_option(named, key, raw)
        for named, key, raw in weak:
            if named.option.name in self.spelling_of:
                self._pass_through(key, raw)
            else:
                self._read_option(named, key, raw)
        for name in self.spelling_of:
            if self.prefix + name in self.layer.values:
                overruled = OPTIONS[name].overrules(self.layer.values[self.prefix + name])
                self.layer.remove(self.prefix + rival for rival in overruled)
        if section:
            _Reader(self.layer, self.origin, SECTION, self.place + "inference").read(section)

    def _report(self, node: object, rule: str, severity: Severity, message: str, key: str, *fixes: Fix | str) -> None:
        found = Diagnostic.at(self.origin.at(node), rule, severity, message, key or None)
        self.layer.report(found.replace(fixes=[fix for fix in fixes if fix]))

    def _pass_through(self, key: object, raw: object, is_listed: bool = False) -> None:
        # A file's nodes are never changed, so they need no copy, and keep their text for a script's own `type`.
        value = raw if isinstance(raw, (*NODES, str)) else to_python(raw)
        name = str(key) if isinstance(key, str) else shown(key)
        self.layer.extra[self.prefix + name] = (value, self.origin.at(key))
        if is_listed:
            self.layer.application_keys.add(self.prefix + name)

    def _read_option(self, named: Named, key: str, raw: object) -> None:
        option, alias, entry = named
        first_spelling = self.spelling_of.setdefault(option.name, key)
        is_passed = isinstance(option.kind, PassedThrough)
        data = raw if isinstance(raw, _AS_WRITTEN) or is_passed else as_data(raw)
        try:
            if isinstance(raw, (Sequence, Table)) and not is_passed:
                _require_modest(raw)
            if isinstance(option.kind, Map):
                return self._read_map(option, entry, key, data)
            converted = alias.convert(data) if alias and alias.convert else data
            if converted is None:
                return None
            value = option.kind.parse(converted)
        except Unreadable as problem:
            return self._refuse(named, key, raw, problem)
        if option.name == "unset":
            value = tuple(map(canonical_key, value))
            for name in filter(_hint_for_misspelt, value):
                message = f"unset names {shown(name)}, which is no key{_hint_for_misspelt(name)}"
                self._report(raw, TYPO, ERROR, message, option.name)
        origin = self.origin.at(raw, str(key) if key != option.name else None)
        is_typed = isinstance(converted, str) or type(converted) is int
        if isinstance(option.kind, Choice) and is_typed and converted != value:
            origin = origin.replace(text=str(converted))
        if option.accumulates:
            return self.layer.extend(self.prefix + option.name, value, origin)
        return self._store(option.name, value, origin, first_spelling, key)

    def _store(self, name: str, value: object, origin: Origin, first_spelling: str, spelling: str) -> None:
        key = self.prefix + name
        if key in self.layer.values and self.layer.values[key] != value:
            before, place = self.layer.values[key], self.layer.origins[key]
            where = f" (line {place.line})" if place.line else ""
            message = (
                f"{spelling} and {first_spelling}{where} are two spellings of {name}, "
                f"and disagree: {shown(value)} and {shown(before)}"
            )
            found = Diagnostic.at(origin, "conflicting-spellings", ERROR, message, key)
            alias = first_spelling if spelling == name else spelling
            self.layer.report(found.replace(fixes=["remove one of them", leave_to_application(self.place + alias)]))
        else:
            self.layer.put(key, value, origin)

    def _read_map(self, option: Option, entry: str, key: object, raw: object, depth: int = 0) -> None:
        """Read a map option, or the part of it that the dotted `entry` names, one flat key for each value."""
        kind = option.kind
        assert isinstance(kind, Map)
        inner, _, rest = entry.partition(".")
        if inner in kind.moved:
            return self._read_map(OPTIONS[kind.moved[inner]], rest, key, raw, depth)
        if isinstance(kind, PassedThrough) and (entry or depth):
            return self._pass_through(key if key == entry else entry, raw, is_listed=True)
        if not entry and isinstance(raw, str) and raw.lstrip().startswith("{"):
            raw = self._parse_flow(raw)
        elif not entry:
            raw = as_map(raw) or raw
        if isinstance(kind, PassedThrough) and not isinstance(raw, Mapping):
            paths = tuple(dict.fromkeys(kind.paths.parse(raw)))
            return self.layer.extend("key_map.application_keys", paths, self.origin.at(raw))
        if isinstance(raw, Mapping) and not (entry and isinstance(kind.values, Structure)):
            if len(raw) > MOST_ITEMS or depth > _MOST_MAP_DEPTH or len(self.layer.values) > 4 * MOST_ITEMS:
                raise Unreadable(f"holds more than {MOST_ITEMS} keys, or is nested too deeply", raw, "input-too-large")
            for inner_key, item in raw.items():
                text = inner_key if isinstance(inner_key, str) else shown(inner_key)
                self._read_map(option, f"{entry}.{text}" if entry else str(text), inner_key, item, depth + 1)
            return None
        if not entry:
            raise kind.refuse(raw)
        return self._read_entry(kind, f"{option.name}.{entry}", key, raw)

    def _read_entry(self, kind: Map, name: str, key: object, raw: object) -> None:
        entry, place = name.partition(".")[2], key
        if kind.skips(entry, raw) or self._bad_entries >= _MOST_BAD_ENTRIES:
            return
        try:
            if name.startswith("key_map.") and entry not in kind.special:
                _require_option(entry)
            entry_kind = kind.kind_of(entry)
            place = raw
            if is_null(raw) and not (raw == "None" and entry_kind.reads_none):
                return
            if isinstance(entry_kind, Map):
                raise entry_kind.refuse(raw)
            if name == "key_map.application_keys":
                self.layer.extend(name, entry_kind.parse(raw), self.origin.at(raw))
            else:
                self._store(name, entry_kind.parse(raw), self.origin.at(raw), name, name)
        except Unreadable as problem:
            self._bad_entries += 1
            rule = kind.mistyped_rule if problem.rule == "invalid-value" else problem.rule
            fix = problem.fix if problem.meant is None else set_key(self.prefix + name, problem.meant)
            self._report(place, rule, ERROR, problem.message(self.prefix + name[:200]), self.prefix + name, fix)

    def _parse_flow(self, text: str) -> object:
        try:
            return parse_value(str(text), self.origin.replace(file=None))
        except ConfigError:
            return text

    def _refuse(self, named: Named, key: str, raw: object, problem: Unreadable) -> None:
        """Report a value that an option cannot take, unless it is plainly the application's."""
        option = named.option
        name, message = self.prefix + option.name, problem.message(self.prefix + key)
        node = problem.node if isinstance(problem.node, NODES) else raw
        meant = problem.meant if problem.meant is None or node is raw else option.kind.mended(raw)
        fix, way_out = problem.fix if meant is None else set_key(name, meant), leave_to_application(self.place + key)
        section = as_map(raw) if is_common(key) and not isinstance(option.kind, Map) else None
        if section is not None or option.is_foreign(problem, self.in_arguments):
            if section and option.role == FACT:  # such as optimizer: {name: adamw}
                self._report(node, "unreadable-fact", NOTE, f"{key} is a section, and went unread", name, way_out)
            self._pass_through(key, raw)
        elif option.role == FACT:
            rule = "unreadable-fact" if problem.rule == "invalid-value" else problem.rule
            found = Diagnostic.at(
                self.origin.at(node), rule, NOTE if self.in_arguments else WARNING, message, name, fix
            )
            self.layer.report(found.replace(details=("the checks that need it are skipped",)))
            self.layer.extend(self.prefix + "unset", (option.name,), self.origin)
            self._pass_through(key, raw)
        elif problem.rule == "invalid-value" and is_common(key) and _is_another_thing(named, raw):
            self._report(node, "unread-value", ERROR, message, name, fix, way_out)
        else:
            self._report(node, problem.rule, ERROR, message, name, fix, way_out if self.in_arguments else "")


def _require_modest(node: Sequence | Table) -> None:
    items = node.values() if isinstance(node, Table) else node
    if any(isinstance(item, (list, dict)) for item in items) and repeats_too_much([node], _MOST_REPEATED):
        raise Unreadable(f"repeats more than {_MOST_REPEATED} values through aliases", node, "input-too-large")


def _require_option(key: str) -> None:
    name = key[len(SECTION) :] if key.startswith(SECTION) else key
    if not named_by(name):
        hint = suggestion(name, SPELLINGS if near_miss(name) else OPTIONS)
        raise Unreadable(f"names no option{hint}", rule="unread-value", fix=leave_to_application("key_map"))


def _hint_for_misspelt(key: str) -> str:
    """`unset` may name one of the application's keys, so only a typo or an unknown PopART key is a fault."""
    head, _, entry = (key[len(SECTION) :] if key.startswith(SECTION) else key).partition(".")
    if head == "popart" and entry:
        if any(name.startswith(entry) or entry.startswith(name + ".") for name in POPART.known):
            return ""
        return suggestion(entry, POPART.known) or "; see `ipuopts explain popart`"
    return suggestion(head, OPTIONS) if head not in OPTIONS and near_miss(head) else ""


def _is_another_thing(named: Named, raw: object) -> bool:
    """Say whether a key that any program may have holds a value that is no attempt at the option's."""
    kind = named.option.kind
    if named.alias or isinstance(kind, Map) or kind.is_list:
        return True
    words = kind.names if isinstance(kind, Choice) else tuple(BOOLEANS)
    if not isinstance(raw, str) or is_unresolved(raw) or not raw[:1].isalpha():
        return False
    return nearest(raw, words) is None and not any(raw.lower() in word for word in words)
