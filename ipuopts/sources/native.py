"""Read a mapping of ipuopts' own keys into a layer, each value by its option's kind."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final

from ipuopts.diagnostics import ERROR, NOTE, WARNING, ConfigError, Diagnostic, Origin, Severity
from ipuopts.options import OPTIONS, SPELLINGS
from ipuopts.options.maps import OWN_OPTION
from ipuopts.options.meta import FORMAT_VERSION, IN_SECTION
from ipuopts.options.schema.kinds import MOST_ITEMS, Choice, Unreadable
from ipuopts.options.schema.maps import Map
from ipuopts.options.schema.nodes import is_null, to_python
from ipuopts.options.schema.option import FACT, META, Alias, Option
from ipuopts.options.schema.structures import Structure
from ipuopts.options.session import is_synthetic
from ipuopts.sdk.popart_keys import KEYS
from ipuopts.sources.layer import SECTION, Layer
from ipuopts.sources.unknown_keys import AMBIGUOUS, cleared, near_miss
from ipuopts.wording import listed, shown, suggestion

ARGUMENTS: Final = "arguments"
# Names that applications use for things of their own.
_SHARED_IN_FILES = ("data", "version")
_SHARED_IN_ARGUMENTS = (*_SHARED_IN_FILES, "mode", "execution", "inference", "system", "tuning", "dialect", "ignore")
_MOST_KEYS_JUDGED = 2000
_SIMPLE = frozenset((int, float, bool, str, type(None)))


def read_native(mapping: Mapping[Any, Any], origin: Origin) -> Layer:
    layer = Layer()
    _Reader(layer, origin, "").read(mapping)
    return layer


def spelled(key: object) -> str:
    """Return a key as the options spell it: `--device-iterations` and `device_iterations` are one name."""
    head, dot, rest = (key if isinstance(key, str) else shown(key)).partition(".")
    return head.strip().lstrip("-").replace("-", "_") + dot + rest


def canonical_key(name: str) -> str:
    """Return the flat key that a name in `unset` stands for."""
    head, dot, rest = spelled(name).partition(".")
    if head == "inference" and rest and not rest.startswith(SECTION):
        return SECTION + canonical_key(rest)
    inner, inner_dot, entry = rest.partition(".")
    if head == "popart" and inner in OWN_OPTION:
        return OWN_OPTION[inner] + inner_dot + entry
    return (SPELLINGS[head][0].name if head in SPELLINGS else head) + dot + rest


class _Reader:
    def __init__(self, layer: Layer, origin: Origin, prefix: str) -> None:
        self.layer, self.origin, self.prefix = layer, origin, prefix
        self.is_arguments = origin.label == ARGUMENTS
        self.spelling_of: dict[str, str] = {}  # option: the key that gave it
        self.merged: frozenset[str] = frozenset()

    def read(self, mapping: Mapping[Any, Any]) -> None:
        self.merged = getattr(mapping, "merged", self.merged)
        weak, unknown = [], []
        section: dict[Any, Any] = {}
        for key, raw in mapping.items():
            if key in cleared:
                unknown.append((key, raw))
                continue
            head, _, rest = (key, "", "") if key in SPELLINGS else spelled(key).partition(".")
            option, alias = SPELLINGS.get(head, (None, None))
            if option is None or (rest and not isinstance(option.kind, Map)):
                unknown.append((key, raw))
            elif is_null(raw) and not (raw == "None" and (rest or option.kind.reads_none)):
                continue
            elif alias and alias.weak:
                weak.append((option, alias, key, raw))
            elif self.prefix and option.role == META and option.name not in IN_SECTION:
                self._report(key, "invalid-value", ERROR, f"{head} cannot stand under inference", fix="move it up")
            elif head == "inference" and (rest or isinstance(raw, Mapping)):
                section.update({rest: raw} if rest else raw)
            else:
                self._read_option(option, alias, key, rest, raw)
        for option, alias, key, raw in weak:
            if option.name in self.spelling_of:
                self._pass_through(key, raw)
            else:
                self._read_option(option, alias, key, "", raw)
        if is_synthetic({"data": self.layer.values.get(self.prefix + "data", "")}):
            self.layer.remove([self.prefix + "synthetic_data"])
        for count, (key, raw) in enumerate(unknown):
            if type(raw) in _SIMPLE and key in cleared and not self.prefix:  # most of a Namespace, and the quick way
                self.layer.extra[key] = (raw, self.origin)
                continue
            self._pass_through(key, raw)
            if count < _MOST_KEYS_JUDGED and raw is not None:
                self._judge_unknown(key, raw)
        if section:
            _Reader(self.layer, self.origin, SECTION).read(section)

    def _report(
        self, node: Any, rule: str, severity: Severity, message: str, key: str | None = None, fix: str = ""
    ) -> None:
        self.layer.report(Diagnostic.at(self.origin.at(node), rule, severity, message, key, fix))

    def _pass_through(self, key: Any, raw: Any, under: str | None = None) -> None:
        # A file's nodes are never changed, so they need no copy, and keep their text for a script's own `type`.
        value = raw if hasattr(raw, "line") or isinstance(raw, str) else to_python(raw)
        name = str(key) if isinstance(key, str) else shown(key)
        self.layer.extra[self.prefix + name] = (value, self.origin.at(key, under))

    def _read_option(self, option: Option, alias: Alias | None, key: Any, entry: str, raw: Any) -> None:
        name = option.name
        first_spelling = self.spelling_of.setdefault(name, key)
        try:
            if isinstance(option.kind, Map):
                return self._read_map(option, entry, key, raw)
            converted = alias.convert(raw) if alias and alias.convert else raw
            if converted is None:
                return None
            value = option.kind.parse(converted)
        except Unreadable as problem:
            return self._refuse(option, alias, key, raw, problem)
        if name == "unset":
            value = self._read_unset(value, raw)
        elif name == "version" and value != FORMAT_VERSION:
            return self._read_other_version(key, raw, value)
        elif name == "data" and self.is_arguments and not is_synthetic({name: value}):
            self._pass_through(key, raw)
        origin = self.origin.at(raw, str(key) if key != name else None)
        if (
            isinstance(option.kind, Choice)
            and (isinstance(converted, str) or type(converted) is int)
            and converted != value
        ):
            origin = origin.replace(text=str(converted))
        self._store(name, value, origin, first_spelling, key)

    def _store(self, name: str, value: Any, origin: Origin, first_spelling: str, spelling: str) -> None:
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

    def _read_map(self, option: Option, entry: str, key: Any, raw: Any, depth: int = 0) -> None:
        inner, _, rest = entry.partition(".")
        if option.name == "popart" and inner in OWN_OPTION:
            return self._read_map(OPTIONS[OWN_OPTION[inner]], rest, key, raw, depth)
        if option.name == "application_keys" and (entry or depth):
            return self._pass_through(key if key == entry else entry, raw, option.name)
        kind: Any = option.kind
        if not entry and isinstance(raw, str) and raw.lstrip().startswith("{"):
            raw = self._parse_flow(raw)
        if isinstance(raw, Mapping) and not (entry and isinstance(kind.values, Structure)):
            if len(raw) > MOST_ITEMS or depth > 8 or len(self.layer.values) > 4 * MOST_ITEMS:
                raise Unreadable(f"holds more than {MOST_ITEMS} keys, or is nested too deeply", raw, "input-too-large")
            for inner_key, item in raw.items():
                text = inner_key if isinstance(inner_key, str) else shown(inner_key)
                self._read_map(option, f"{entry}.{text}" if entry else str(text), inner_key, item, depth + 1)
            return None
        if not entry:
            raise kind.refuse(raw)
        name, place = f"{option.name}.{entry}", key
        try:
            if (
                option.name == "popart"
                and isinstance(raw, (list, tuple))
                and not raw
                and KEYS.get(entry, ("",))[0] != "list"
            ):
                return None  # as in PopTorch, where no item means no look-up
            entry_kind = kind.kind_of(entry)
            place = raw
            if is_null(raw) and not (raw == "None" and entry_kind.reads_none):
                return None
            if isinstance(entry_kind, Map):
                raise entry_kind.refuse(raw)
            self._store(name, entry_kind.parse(raw), self.origin.at(raw), name, name)
        except Unreadable as problem:
            is_mistyped = option.name == "popart" and problem.rule == "invalid-value"
            rule = "raw-value-type" if is_mistyped else problem.rule
            self._report(place, rule, ERROR, f"{self.prefix}{name[:200]} {problem.problem}", self.prefix + name)

    def _parse_flow(self, text: str) -> Any:
        from ipuopts.sources.yaml_tree import parse_value

        try:
            return parse_value(str(text), self.origin.replace(file=None))
        except ConfigError:
            return text

    def _refuse(self, option: Option, alias: Alias | None, key: Any, raw: Any, problem: Unreadable) -> None:
        message = f"{self.prefix}{key} {problem.problem}"
        node = problem.node if hasattr(problem.node, "line") else raw
        shared = _SHARED_IN_ARGUMENTS if self.is_arguments else _SHARED_IN_FILES
        if option.name in shared or (alias and alias.weak and self.is_arguments):
            message = f"{key}: {shown(raw)} is taken to be the application's own, and passes through unread"
            self._report(node, "foreign-value", NOTE, message, self.prefix + option.name)
        elif option.role == FACT:
            rule = "unreadable-fact" if problem.rule == "invalid-value" else problem.rule
            severity: Severity = NOTE if self.is_arguments else WARNING
            found = Diagnostic.at(self.origin.at(node), rule, severity, message, self.prefix + option.name)
            self.layer.report(found.replace(details=("the checks that need it are skipped",)))
            self.layer.put(
                self.prefix + "unset", (*self.layer.values.get(self.prefix + "unset", ()), option.name), self.origin
            )
        else:
            return self._report(node, problem.rule, ERROR, message, self.prefix + option.name)
        self._pass_through(key, raw)

    def _read_unset(self, names: tuple[str, ...], raw: Any) -> tuple[str, ...]:
        keys = tuple(map(canonical_key, names))
        for key in keys:
            head, _, entry = key[len(SECTION) if key.startswith(SECTION) else 0 :].partition(".")
            hint = suggestion(head, OPTIONS) if head not in OPTIONS and near_miss(head) else ""
            if head == "popart" and entry:
                known: Any = OPTIONS[head].kind
                is_known = any(name.startswith(entry) or entry.startswith(name + ".") for name in known.known)
                hint = "" if is_known else suggestion(entry, known.known) or "; see `ipuopts explain popart`"
            if hint:
                self._report(
                    raw, "unknown-key-typo", ERROR, f"unset names {shown(key)}, which is no key{hint}", "unset"
                )
        return (*self.layer.values.pop(self.prefix + "unset", ()), *keys)

    def _read_other_version(self, key: Any, raw: Any, version: int) -> None:
        if self.is_arguments or version < FORMAT_VERSION:
            return self._refuse(OPTIONS["version"], None, key, raw, Unreadable(""))
        message = f"the config has format version {version}, and this ipuopts reads version {FORMAT_VERSION}"
        fix = "upgrade ipuopts, or move the application's own version under application_keys"
        self._report(raw, "invalid-value", ERROR, message, "version", fix)

    def _judge_unknown(self, key: Any, raw: Any) -> None:
        name = spelled(key)
        if name in AMBIGUOUS and to_python(raw) is not False:
            message = f"{key}: {shown(raw)} went unread, since applications mean different things by it"
            return self._report(key, "ambiguous-key", WARNING, message, self.prefix + name, f"use {AMBIGUOUS[name]}")
        near = near_miss(name)
        if near is not None:
            # Beside the real name it is some other key. One that a YAML merge supplies may be the very key meant.
            given_as = self.spelling_of.get(near[1])
            if given_as is None or (given_as in self.merged and key not in self.merged):
                severity: Severity = WARNING if self.is_arguments or given_as or name.isupper() else ERROR
                message = f"{shown(key)} is not an option; did you mean {near[0]}?"
                fix = f"rename it to {near[0]}, or move it under application_keys"
                self._report(key, "unknown-key-typo", severity, message, self.prefix + name, fix)
        elif not self.prefix:
            self._judge_lost_options(key, name, raw)

    def _judge_lost_options(self, key: Any, name: str, raw: Any) -> None:
        """Report options that a slip of the syntax has hidden inside an unknown key."""
        head = name.replace("=", ":").replace(" ", ":").partition(":")[0]
        if head != name and head in SPELLINGS and self.origin.file:
            message = f"{shown(key)} is read as one key"
            self._report(
                key, "invalid-syntax", ERROR, message, head, f"write {head}: VALUE, with a space after the colon"
            )
        elif isinstance(raw, Mapping) or type(raw).__name__.endswith("Namespace"):
            inner_keys = [inner for inner in (raw if isinstance(raw, Mapping) else vars(raw)) if isinstance(inner, str)]
            nested = [
                inner for inner in inner_keys[:_MOST_KEYS_JUDGED] if _is_setting(inner) or _is_setting(inner.lower())
            ]
            if nested:
                message = f"{listed(nested)} under {shown(key)} went unread"
                fix = "move them to the top level, or make every top-level key a named entry"
                self._report(key, "nested-options", WARNING, message, name, fix)


def _is_setting(key: str) -> bool:
    return key in SPELLINGS and is_ipu_option(key) and SPELLINGS[key][0].role != META


def is_ipu_option(key: object) -> bool:
    """Say whether a key marks its file as an IPU config, which `lr` or `batch_size` alone does not."""
    option, alias = SPELLINGS.get(spelled(key).partition(".")[0], (None, None))
    if option is None or (alias and alias.weak):
        return False
    return option.name not in ("version", "data", "mode", "ignore", "run_dir", "seed") and option.role != FACT
