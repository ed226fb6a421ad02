"""Read a mapping of ipuopts' own keys into a layer, each value by its option's kind.

>>> read_native({"replication-factor": "4", "popart": {"outlineThreshold": 1}, "epochs": 3}, OVERRIDE).values
{'replicas': 4, 'popart.outlineThreshold': 1.0}
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final

from ipuopts.diagnostics import ERROR, NOTE, WARNING, ConfigError, Diagnostic, Origin, Severity
from ipuopts.fixes import Fix, set_key
from ipuopts.options import OPTIONS
from ipuopts.options.evidence import is_common
from ipuopts.options.names import Named, canonical_key, named_by, spelled
from ipuopts.options.schema.kinds import MOST_ITEMS, Choice, Unreadable
from ipuopts.options.schema.maps import Map, PassedThrough, Section
from ipuopts.options.schema.nodes import BOOLEANS, NODES, Sequence, Table, is_null, to_python
from ipuopts.options.schema.option import FACT, META, Option
from ipuopts.options.schema.structures import Structure
from ipuopts.sources.layer import SECTION, Layer
from ipuopts.sources.objects import as_data, as_map, attributes_of_section
from ipuopts.sources.unknown_keys import MOST_KEYS_JUDGED, Surroundings, is_unremarkable, judge_unknown, unindented
from ipuopts.sources.unread import as_unread
from ipuopts.sources.yaml_limits import repeats_too_much
from ipuopts.sources.yaml_tree import parse_value
from ipuopts.wording import nearest, shown

__all__ = ["ARGUMENTS", "canonical_key", "read_native", "spelled"]

ARGUMENTS: Final = "arguments"
_AS_WRITTEN = (int, float, str, *NODES)
_SIMPLE = frozenset((int, float, bool, str, type(None)))
_MOST_MAP_DEPTH = 8
_MOST_BAD_ENTRIES = 30  # the config is refused by then, and each further suggestion takes milliseconds
_MOST_REPEATED = 256  # within one option's value
_COMMON_WORDS = ("execution", "tuning", "profile")  # applications have them, with values of their own


def read_native(mapping: Mapping[Any, object], origin: Origin, prefix: str = "") -> Layer:
    """Return the options among a mapping's keys, with all other keys as the layer's `extra`.

    With the prefix `inference.`, the mapping is read as that section.
    """
    layer = Layer()
    _Reader(layer, origin, prefix).read(mapping)
    return layer


def _require_modest(node: Sequence | Table) -> None:
    items = node.values() if isinstance(node, Table) else node
    if any(isinstance(item, (list, dict)) for item in items) and repeats_too_much([node], _MOST_REPEATED):
        raise Unreadable(f"repeats more than {_MOST_REPEATED} values through aliases", node, "input-too-large")


def _is_another_word(raw: object, option: Option) -> bool:
    """Say whether a value is a word that is like none that the option takes."""
    words = option.kind.names if isinstance(option.kind, Choice) else tuple(BOOLEANS)
    if not isinstance(raw, str) or not raw.isidentifier():
        return False
    return nearest(raw, words) is None and not any(raw.lower() in word for word in words)


class _Reader:
    """Reads one map into `layer`. `prefix` is `inference.` for that section."""

    def __init__(self, layer: Layer, origin: Origin, prefix: str) -> None:
        self.layer, self.origin, self.prefix = layer, origin, prefix
        self.in_arguments = origin.label == ARGUMENTS
        self.spelling_of: dict[str, str] = {}  # option: the key that gave it
        self._bad_entries = 0

    def read(self, mapping: Mapping[Any, object]) -> None:
        weak, unknown, also_extra, left_empty = [], [], [], []
        section: dict[object, object] = {}
        for key, raw in mapping.items():
            named = named_by(key)
            if named is None:
                unknown.append((key, raw))
                continue
            option, alias, entry = named
            if named.also_extra:
                also_extra.append((named, key, raw))
                continue
            if is_null(raw) and not (raw == "None" and (entry or option.kind.reads_none)):
                if self.origin.file:
                    left_empty.append(option)
                    if raw == "" and isinstance(option.kind, Section) and not entry:
                        self.layer.report(*filter(None, [unindented(key, mapping, self.origin)]))
                continue
            inner = attributes_of_section(raw) if isinstance(option.kind, Section) and not entry else None
            if alias and alias.weak:
                weak.append((named, key, raw))
            elif self.prefix and option.top_level_only:
                self._report(
                    key, "invalid-value", ERROR, f"{option.name} cannot stand under inference", fix="move it up"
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
        for named, key, raw in also_extra:
            self._read_also_extra(named, key, raw)
        self._drop_overruled()
        merged = mapping.merged if isinstance(mapping, Table) else frozenset()
        self._read_unknown(
            unknown, Surroundings(self.origin, self.prefix, self.spelling_of, merged, mapping, left_empty)
        )
        if section:
            _Reader(self.layer, self.origin, SECTION).read(section)
            self.layer.drop_settled(self.layer.values)

    def _read_also_extra(self, named: Named, key: Any, raw: object) -> None:
        """Read a key that an application may have for something else: whole or not at all, and never as an error."""
        option, is_preset = named.option, self.origin.label == "preset"
        if not is_preset:
            self._pass_through(key, raw)
        if (named.alias and option.name in self.spelling_of) or (self.prefix and option.top_level_only):
            return
        trial = _Reader(Layer(), self.origin, self.prefix)
        if not is_null(raw):
            trial._read_option(named, key, raw)
        if not trial.layer.problems:
            self.layer.put_all(trial.layer)
            self.layer.also_read.add(self.prefix + key)
            self.spelling_of.update(trial.spelling_of)
            return
        faults = [found.replace(rule="unread-value", severity=WARNING) for found in trial.layer.problems]
        is_meant = trial.layer.values or any(found.rule == "unknown-key-typo" for found in trial.layer.problems)
        if option.name == "key_map" and is_meant:
            self.layer.report(*map(as_unread, faults))
        elif self.in_arguments or isinstance(raw, Mapping) != (isinstance(option.kind, Map) and not named.entry):
            self._report_foreign(raw, key, raw, self.prefix + key)
        else:
            self.layer.report(*faults)

    def _report_foreign(self, node: object, key: str, raw: object, name: str) -> None:
        message = f"{key}: {shown(raw)} is taken to be the application's own, and passes through unread"
        self._report(node, "foreign-value", NOTE, message, name)

    def _drop_overruled(self) -> None:
        for name in self.spelling_of:
            if self.prefix + name in self.layer.values:
                for rival in OPTIONS[name].overrules(self.layer.values[self.prefix + name]):
                    self.layer.remove([self.prefix + rival])

    def _read_unknown(self, items: list[tuple[Any, object]], around: Surroundings) -> None:
        for count, (key, raw) in enumerate(items):
            is_judged = count < MOST_KEYS_JUDGED
            if is_judged and type(raw) in _SIMPLE and type(key) is str and is_unremarkable(key):
                self.layer.extra[self.prefix + key] = (raw, self.origin)  # most of a Namespace, and the quick way
                continue
            self._pass_through(key, raw)
            problem = judge_unknown(key, raw, around) if is_judged and raw is not None else None
            if problem:
                self.layer.report(problem)

    def _report(
        self, node: object, rule: str, severity: Severity, message: str, key: str | None = None, fix: Fix | str = ""
    ) -> None:
        self.layer.report(Diagnostic.at(self.origin.at(node), rule, severity, message, key, fix))

    def _pass_through(self, key: object, raw: object, under: str | None = None) -> None:
        # A file's nodes are never changed, so they need no copy, and keep their text for a script's own `type`.
        value = raw if isinstance(raw, (*NODES, str)) else to_python(raw)
        name = str(key) if isinstance(key, str) else shown(key)
        self.layer.extra[self.prefix + name] = (value, self.origin.at(key, under))

    def _read_option(self, named: Named, key: str, raw: object) -> None:
        option, alias, entry = named
        first_spelling = self.spelling_of.setdefault(option.name, key)
        data = raw if isinstance(raw, _AS_WRITTEN) or option.name == "application_keys" else as_data(raw)
        try:
            if isinstance(raw, (Sequence, Table)) and option.name != "application_keys":
                _require_modest(raw)
            if isinstance(option.kind, Map):
                return self._read_map(option, entry, key, data)
            converted = alias.convert(data) if alias and alias.convert else data
            if converted is None:
                return None
            value = option.kind.parse(converted)
        except Unreadable as problem:
            return self._refuse(named, key, raw, problem)
        for objection in option.objections(value):
            self._report(raw, objection.rule, ERROR, objection.message(option.name), option.name)
        if option.passes_through(value, self.in_arguments):
            self._pass_through(key, raw)
            if option.role == META:  # so that it is not listed, saved or compared as the application's key too
                self.layer.also_read.add(self.prefix + key)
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
            self.layer.report(Diagnostic.at(origin, "conflicting-spellings", ERROR, message, key, "remove one of them"))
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
            return self._pass_through(key if key == entry else entry, raw, option.name)
        if not entry and isinstance(raw, str) and raw.lstrip().startswith("{"):
            raw = self._parse_flow(raw)
        elif not entry:
            raw = as_map(raw) or raw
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
            entry_kind = kind.kind_of(entry)
            place = raw
            if is_null(raw) and not (raw == "None" and entry_kind.reads_none):
                return
            if isinstance(entry_kind, Map):
                raise entry_kind.refuse(raw)
            self._store(name, entry_kind.parse(raw), self.origin.at(raw), name, name)
        except Unreadable as problem:
            rule = kind.mistyped_rule if problem.rule == "invalid-value" else problem.rule
            if rule != "unresolved-reference":
                self._bad_entries += 1
            self._report_unreadable(place, rule, problem, self.prefix + name[:200], self.prefix + name)

    def _report_unreadable(self, node: object, rule: str, problem: Unreadable, spelling: str, key: str) -> None:
        fix = problem.fix
        if problem.meant is not None:
            fix = set_key(key, problem.meant)
        found = Diagnostic.at(self.origin.at(node), rule, ERROR, problem.message(spelling), key, fix)
        self.layer.report(as_unread(found) if rule == "unresolved-reference" else found)

    def _parse_flow(self, text: str) -> object:
        try:
            return parse_value(str(text), self.origin.replace(file=None))
        except ConfigError:
            return text

    def _refuse(self, named: Named, key: str, raw: object, problem: Unreadable) -> None:
        option, alias, _ = named
        name, message = self.prefix + option.name, problem.message(self.prefix + key)
        node = problem.node if isinstance(problem.node, NODES) else raw
        is_common_name = (alias is not None and alias.weak) or is_common(option)
        is_section = is_common_name and not isinstance(option.kind, Map) and as_map(raw) is not None
        if option.is_foreign(problem, self.in_arguments) or is_section or (alias and alias.weak and self.in_arguments):
            self._report_foreign(node, key, raw, name)
        elif option.name in _COMMON_WORDS and _is_another_word(raw, option):
            self._report(node, "unread-value", WARNING, message, name, "correct it, or move it under application_keys")
        elif option.role == FACT:
            rule = "unreadable-fact" if problem.rule == "invalid-value" else problem.rule
            found = Diagnostic.at(self.origin.at(node), rule, NOTE if self.in_arguments else WARNING, message, name)
            fixes = () if problem.meant is None or node is not raw else (set_key(name, problem.meant),)
            self.layer.report(found.replace(details=("the checks that need it are skipped",), fixes=fixes))
            self.layer.extend(self.prefix + "unset", (option.name,), self.origin)
        else:
            if problem.meant is not None and problem.node is not raw:
                problem.meant = option.kind.mended(raw)
            return self._report_unreadable(node, problem.rule, problem, self.prefix + key, name)
        return self._pass_through(key, raw)
