"""Name each key that was left to the application, though it looks like an option.

One that would change the options is an error. One that only the optimizer or the data loader would use is not: the
function that builds those calls `require_read`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Collection, Iterator

from ipuopts.diagnostics import DEFAULT, ERROR, NOTE, WARNING, Diagnostic, Origin, Severity
from ipuopts.fixes import Fix, advice, rename_key
from ipuopts.options import OPTIONS, SPELLINGS, optimizer
from ipuopts.options.names import canonical_key, named_by, spelled
from ipuopts.options.schema.maps import Map, Section
from ipuopts.options.schema.nodes import Table, is_null, is_unresolved, to_python
from ipuopts.sources.dotted import maps_in
from ipuopts.sources.evidence import is_common, is_like_a_setter, is_setter, keys_in_file, map_that_takes, says_ipu
from ipuopts.sources.files import SUFFIXES
from ipuopts.sources.guesses import NESTED, OTHER_SPELLING, TYPO, Guess, guess_of, options_meant
from ipuopts.sources.layer import SECTION, Layer, covers
from ipuopts.sources.native import ARGUMENTS, leave_to_application, read_native
from ipuopts.sources.objects import as_map
from ipuopts.wording import listed, shown

MOST_KEYS_GUESSED = 2000  # past that many names a source is data, such as a vocabulary, and only exact names count
_MOST_FINDINGS = 1000
_MOST_ITEMS = 16
_SHAPES_THE_BATCH = re.compile("(?i)replica|accumulat|device_iter|per_ipu")  # in an IPU section, however it is spelled
_NAMES_A_PARENT = re.compile(r"(?i)_*(base|parent|include|import|inherit|extend)s?(_.*)?")


@dataclass(frozen=True)
class _Key:
    """A key that gave no option."""

    path: str
    raw: object
    origin: Origin
    holder: Mapping[Any, Any]
    """The map that it stands in."""
    options_at: str | None
    """The path of that map, if options are read there: empty for the top level."""

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def parent(self) -> str:
        return self.path.rpartition(".")[0]

    @property
    def is_among_options(self) -> bool:
        return self.options_at is not None and self.parent in (
            self.options_at,
            f"{self.options_at}.inference".lstrip("."),
        )


@dataclass
class UnreadKeys:
    """Judges what one source left to the application."""

    layer: Layer
    """All that the source gave."""
    origin: Origin
    skipped: Collection[str] = ()
    """The dotted paths that are read elsewhere, or are the application's alone."""
    templates: Collection[int] = ()
    """The ids of the maps that others merge or alias. They are judged where they are used."""
    address: str = ""
    """What goes before a dotted path to name it as a source, as in `app.yaml:` or `app.yaml:small.`"""
    _guessed: set[str] = field(default_factory=set)

    def among(self, extra: Mapping[str, tuple[Any, Origin]], holder: Mapping[Any, Any], path: str) -> list[Diagnostic]:
        """Judge the keys that reading the map at `path` left over, and all that they hold."""
        found = list(_slips_of_layout(holder, self.origin)) if isinstance(holder, Table) else []
        slipped = {(problem.line, problem.column) for problem in found}
        for key in self._keys_in(extra, holder, path):
            if not is_null(key.raw) and (key.origin.line, key.origin.column) not in slipped:
                found += filter(None, [self._judge(key)])
        empty = [key for key, raw in holder.items() if not isinstance(raw, Mapping)] if found and not path else []
        if empty and len(empty) < len(holder) and all(is_null(holder[key]) and not named_by(key) for key in empty):
            cause = f"{shown(empty[0])} is not a map, so the file has no named entries: fill it or remove it"
            found = [problem.replace(details=(cause,)) if self.address else problem for problem in found]
        return found[:_MOST_FINDINGS]

    def _keys_in(self, extra: Mapping[str, tuple[Any, Origin]], holder: Mapping[Any, Any], at: str) -> Iterator[_Key]:
        for name, (raw, origin) in extra.items():
            path = f"{at}.{name}" if at else name
            if origin.spelling == "application_keys" or any(covers(one, path) for one in self.skipped):
                continue
            yield _Key(path, raw, origin, holder, at)
            for inner, items in maps_in(raw, path, self.skipped, self.templates):
                for key, value in items.items():
                    if isinstance(key, str) and f"{inner}.{key}" not in self.skipped:
                        yield _Key(f"{inner}.{key}", value, origin.at(key), items, None)

    def _judge(self, key: _Key) -> Diagnostic | None:
        if len(self._guessed) < MOST_KEYS_GUESSED:
            self._guessed.add(key.name)
        guess = guess_of(key.name) if key.name in self._guessed or not is_common(key.name) else None
        if guess and _is_meant(key, guess):
            return None if self._is_given(key, guess) else self._finding(key, guess)
        return self._misplaced(key) or self._linked_file(key)

    def _is_given(self, key: _Key, guess: Guess) -> bool:
        """Say whether the source also gives what a key is about, so that the key is some other thing."""
        values, meant = self.layer.values, options_meant(key.path)
        stated = _values_as(guess.names[0], key.raw)
        if guess.basis == "its name" and stated and not is_common(key.name):
            prefix = SECTION if meant[0].startswith(SECTION) else ""
            return all(values.get(prefix + name, values.get(name)) == value for name, value in stated.items())
        if guess.basis == "a typo" and isinstance(key.holder, Table) and key.name not in key.holder.merged:
            if meant[0] in map(canonical_key, key.holder.merged):
                return False  # it was meant to replace what a YAML merge supplies
        is_slip = guess.basis == "a typo" and key.is_among_options
        return any(covers(option, name) for option in (meant[:1] if is_slip else meant) for name in values)

    def _finding(self, key: _Key, guess: Guess) -> Diagnostic:
        name, meant, severity = key.name, options_meant(key.path)[0], _severity(key, guess)
        mapping = advice(f"add key_map: {{{meant}: {key.path}}}")
        if name[-1] in "12" and meant == "betas":
            mapping = advice(f"give both as betas: {shown([key.holder.get(name[:-1] + n, 'BETA' + n) for n in '12'])}")
        if not key.is_among_options:
            message = f"{shown(name)} is under {shown(key.parent)}, and went unread"
            if guess.basis != "its name":
                message += f", though it seems to mean {meant}"
            return _problem(key, NESTED, severity, message, mapping, *self._reading_alone(key))
        if guess.basis in ("its name", "a typo"):
            message = f"{shown(name)} is not an option; did you mean {guess.names[0]}?"
            return _problem(key, TYPO, severity, message, rename_key(name, guess.names[0]))
        message = f"{name}: {shown(key.raw)} went unread"
        if guess.basis == "an ambiguous word":
            message += ", since applications mean different things by it"
            fixes = advice(f"use {listed(guess.names, 'or')}"), mapping, advice("extend the application's app: base")
            return _problem(key, OTHER_SPELLING, severity, message, *fixes)
        new_name = meant[len(SECTION) :] if key.parent and meant.startswith(SECTION) else meant
        renaming = [] if meant == "betas" and name[-1] in "12" else [rename_key(name, new_name)]
        return _problem(key, OTHER_SPELLING, severity, f"{message}, and seems to mean {meant}", *renaming, mapping)

    def _reading_alone(self, key: _Key) -> list[Fix]:
        return [advice(f"read that map alone, as {self.address}{key.parent}")] if self.address and key.parent else []

    def _misplaced(self, key: _Key) -> Diagnostic | None:
        """Report what the SDK would know: a raw key outside its map, a setter's name, or a list of calls."""
        written = key.path[len(key.options_at or "") :].lstrip(".") if key.options_at is not None else key.name
        name = written if map_that_takes(written) or is_setter(written) else key.name
        mapping = advice(f"add key_map: {{OPTION: {key.path}}}")
        home = map_that_takes(name)
        if home and not is_common(name) and not named_by(name):
            message = f"{shown(name)} is a key of {home}, and went unread outside it"
            fixes = [advice(f"put it under {home}"), *([rename_key(name, f"{home}.{name}")] * (name == key.path))]
            return _problem(key, NESTED, ERROR, message, *fixes)
        is_setters = is_like_a_setter(name) and not is_common(name) and not named_by(name)
        calls = [item for item in _items(key.raw) if "(" in item and is_setter(item.partition("(")[0].strip())]
        is_in_section = bool(key.options_at) and key.is_among_options and not named_by(name)
        if is_setters or calls or (is_in_section and _SHAPES_THE_BATCH.search(name) and as_map(key.raw) is None):
            where = f" is under {shown(key.parent)}, and" if key.parent and name == key.name else ""
            message = f"{shown(calls[0] if calls else name)}{where} went unread"
            option = advice("use the option that sets it, which `ipuopts explain` lists")
            return _problem(key, NESTED, ERROR, message, option, mapping, *self._reading_alone(key))
        return None

    def _linked_file(self, key: _Key) -> Diagnostic | None:
        """Report a file of IPU options that the application includes in its own way, as in `_base_: pod16.yaml`."""
        if key.parent or not key.origin.file or not (says_ipu(key.name) or _NAMES_A_PARENT.fullmatch(key.name)):
            return None
        extended = {os.path.basename(name) for name in self.layer.values.get("extends", ())}
        for name in _items(key.raw):
            path = os.path.join(os.path.dirname(key.origin.file), name)
            is_unread = name.endswith(SUFFIXES) and os.path.basename(name) not in extended and os.path.isfile(path)
            if is_unread and os.access(path, os.R_OK) and not all(map(is_common, keys_in_file(path))):
                message = f"{key.name} names {shown(name)}, whose IPU options went unread"
                return _problem(key, NESTED, ERROR, message, advice(f"add extends: {name}"))
        return None


def _is_meant(key: _Key, guess: Guess) -> bool:
    """Say whether a key's place and value bear out what its name suggests."""
    name, raw = guess.names[0], key.raw
    option = canonical_key(name)
    if guess.basis == "its name" and key.is_among_options and named_by(key.name):
        return False  # it gave way to another spelling, or its value has been judged
    if guess.basis == "an ambiguous word" and not key.is_among_options:
        return _is_layout(key)
    if option in optimizer.KEYS:
        if guess.basis == "a spelling" and not key.is_among_options and "optim" not in key.parent.lower():
            return False  # a layer has an eps too
    elif (is_common(option) and guess.basis in ("its name", "a qualifier")) or (
        is_common(option) and guess.basis == "a typo" and not key.is_among_options
    ):
        return False

    if isinstance(SPELLINGS[name.partition(".")[0]][0].kind, Map):
        return as_map(raw) is not None
    if guess.basis in ("a spelling", "an ambiguous word"):
        return _says_something(key, guess)
    if not is_common(name) and (as_map(raw) is None or option == "available_memory_proportion"):
        return True  # whatever its value
    return is_unresolved(raw) or bool(_values_as(name, raw))


def _says_something(key: _Key, guess: Guess) -> bool:
    """Say whether a value asks for what one of the options gives. A `wd` that is a folder does not."""
    value = to_python(key.raw)
    if isinstance(value, bool):
        return value
    if _is_layout(key) or is_unresolved(value) or (guess.names == ("optimizer",) and isinstance(value, str)):
        return True
    for name in guess.names:
        stated = _values_as(name, [key.raw] * 2 if name == "betas" and key.name[-1] in "12" else key.raw)
        is_parsers_default = key.origin.label == ARGUMENTS and stated.get(name) == OPTIONS[name].default
        if stated and not is_parsers_default:
            return True
    return False


def _severity(key: _Key, guess: Guess) -> Severity:
    is_written = key.is_among_options and key.origin.label != ARGUMENTS
    if guess.basis == "an ambiguous word":
        return ERROR if key.origin.file and _is_layout(key) else WARNING
    if canonical_key(guess.names[0]) not in optimizer.KEYS and guess.names[0] != "batch_size":
        return ERROR
    if guess.basis == "a typo" and key.is_among_options:
        return ERROR if is_written else WARNING
    return WARNING if is_written else NOTE


def _is_layout(key: _Key) -> bool:
    """Tell a layout, such as [4, 4] or [[layer3, 1]], from a pipeline of data transforms."""
    value = to_python(key.raw) if key.name.lower().startswith("pipeline") else None
    if not isinstance(value, (list, dict)) or not value:
        return False
    items = value.values() if isinstance(value, dict) else value
    return all(type(item[-1] if isinstance(item, list) and item else item) is int for item in items)


def _values_as(name: str, raw: object) -> dict[str, Any]:
    """Return what a value would give under an option's name. It is empty if that option cannot take it."""
    layer = read_native({name: raw}, DEFAULT)
    return {} if layer.problems else layer.values


def _items(raw: object) -> list[str]:
    return [item for item in (raw[:_MOST_ITEMS] if isinstance(raw, list) else [raw]) if isinstance(item, str)]


def _problem(key: _Key, rule: str, severity: Severity, message: str, *fixes: Fix) -> Diagnostic:
    found = Diagnostic.at(key.origin, rule, severity, message, key.path)
    return found.replace(fixes=(*fixes, leave_to_application(key.path)))


def _slips_of_layout(holder: Mapping[Any, Any], origin: Origin) -> Iterator[Diagnostic]:
    """Report what a missing indent or space has done to a file that still parses."""
    keys = sorted((key for key in holder if hasattr(key, "line")), key=lambda key: (key.line, key.column))
    for previous, key in zip([None, *keys], keys):
        head = re.split("[:= ]", spelled(key))[0]
        if head != spelled(key) and head in SPELLINGS:
            fix = f"write {head}: VALUE, with a space after the colon"
            yield Diagnostic.at(origin.at(key), "invalid-syntax", ERROR, f"{shown(key)} is read as one key", head, fix)
        empty = named_by(previous) if previous is not None and holder[previous] == "" else None
        if empty and not empty.entry and not is_null(holder[key]) and _takes(empty.option.kind, key):
            message = f"{previous} is empty, and {key} below it is not indented, so it is no part of {previous}"
            fixes = f"indent it under {previous}", f"write {previous}: {{}} if it is meant to be empty"
            yield Diagnostic.at(origin.at(key), NESTED, ERROR, message, f"{previous}.{key}").replace(fixes=fixes)


def failing_unread(findings: list[Diagnostic]) -> list[Diagnostic]:
    return findings


def _takes(kind: object, key: str) -> bool:
    if isinstance(kind, Section):
        named = named_by(key)
        return named is not None and not named.option.top_level_only
    return isinstance(kind, Map) and (key in kind.known or ("." in key and not named_by(key)))
