"""Name each key that was left to the application, though it looks like an option.

A key counts if its name suggests an option, its value bears that out, and the source does not give that option. One
that would change the options is an error. One that only the optimizer or the data loader would use is not: the
function that builds those calls `require_read`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Collection, Iterator, NamedTuple

from ipuopts.diagnostics import DEFAULT, ERROR, NOTE, WARNING, Diagnostic, Origin, Severity
from ipuopts.fixes import Fix, rename_key
from ipuopts.options import OPTIONS, SPELLINGS, option_of
from ipuopts.options.names import canonical_key, named_by, spelled
from ipuopts.options.schema.maps import Map, Section
from ipuopts.options.schema.nodes import Table, is_null, is_unresolved, to_python
from ipuopts.options.schema.option import SETTING
from ipuopts.sources.dotted import maps_in
from ipuopts.sources.evidence import is_common, is_like_a_setter, is_setter, says_inference, says_ipu
from ipuopts.sources.files import SUFFIXES
from ipuopts.sources.guesses import NESTED, TYPO, Guess, guess_of
from ipuopts.sources.layer import SECTION, Layer, covers
from ipuopts.sources.native import ARGUMENTS, leave_to_application, read_native
from ipuopts.sources.objects import as_map
from ipuopts.sources.text import keys_in_file
from ipuopts.wording import listed, shown

MOST_KEYS_GUESSED = 2000  # past that many names a source is data, such as a vocabulary, and only exact names count
_MOST_FINDINGS = 1000
_MOST_ITEMS = 16
_NAMES_A_PARENT = re.compile(r"(?i)_*(base|parent|include|import|inherit|extend)s?(_.*)?")


class _Key(NamedTuple):
    """A key that gave no option."""

    parent: str
    """The dotted path of the map that it stands in."""
    name: str
    raw: object
    origin: Origin
    holder: Mapping[Any, Any]
    is_beside_options: bool = False

    @property
    def path(self) -> str:
        return _joined(self.parent, self.name)

    def problem(self, rule: str, severity: Severity, message: str, *fixes: Fix | str) -> Diagnostic:
        found = Diagnostic.at(self.origin, rule, severity, message, self.path)
        return found.replace(fixes=(*fixes, leave_to_application(self.path)))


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
    _names: set[str] = field(default_factory=set)

    def among(self, extra: Mapping[str, tuple[Any, Origin]], holder: Mapping[Any, Any], path: str) -> list[Diagnostic]:
        """Judge the keys that reading the map at `path` left over, and all that they hold."""
        found = list(_slips_of_indent(holder, self.origin)) if isinstance(holder, Table) else []
        slipped = {(problem.line, problem.column) for problem in found}
        for key in self._keys_in(extra, holder, path):
            if len(found) < _MOST_FINDINGS and (key.origin.line, key.origin.column) not in slipped:
                found += filter(None, [self._as_option(key) or self._as_setter(key) or self._as_link(key)])
        return found

    def _keys_in(self, extra: Mapping[str, tuple[Any, Origin]], holder: Mapping[Any, Any], at: str) -> Iterator[_Key]:
        for name, (raw, origin) in extra.items():
            if not at and not self._may_matter(name, raw):
                continue
            path = _joined(at, name)
            if is_null(raw) or path in self.layer.application_keys or any(covers(one, path) for one in self.skipped):
                continue
            # `train.ga: 4` is `train: {ga: 4}`, while the SDK's own names have dots in them.
            inner, _, last = name.rpartition(".") if is_common(name) else ("", "", name)
            if not (named_by(last) and inner in ("", "inference")):  # the reader has dealt with that one
                yield _Key(_joined(at, inner), last, raw, origin, holder, inner in ("", "inference"))
            for parent, items in maps_in(raw, path, self.skipped, self.templates):
                for key, value in items.items():
                    if isinstance(key, str) and self._may_matter(key, value) and f"{parent}.{key}" not in self.skipped:
                        yield _Key(parent, key, value, origin.at(key), items)

    def _may_matter(self, name: str, raw: object) -> bool:
        """Pass quickly over what most of a source is: a number or a word, under a name that is like no option's."""
        is_word = isinstance(raw, str) and "(" not in raw and not raw.endswith(SUFFIXES)
        if (is_word or isinstance(raw, (int, float))) and "." not in name and is_common(name) and not self._guess(name):
            return False
        return not is_null(raw)

    def _guess(self, name: str, in_section: bool = False) -> Guess | None:
        if len(self._names) < MOST_KEYS_GUESSED:
            self._names.add(name)
        return guess_of(name, in_section) if name in self._names or not is_common(name) else None

    def _as_option(self, key: _Key) -> Diagnostic | None:
        guess = self._guess(key.name, key.is_beside_options and says_ipu(key.parent))
        if guess is None or not _is_borne_out(key, guess) or self._is_given(key, guess):
            return None
        severity, meant = _severity(key, guess), guess.flat_keys(key.path)[0]
        mapping = f"add key_map: {{{meant}: {key.path}}}"
        fixes: list[Fix | str] = [
            rename_key(key.name, guess.names[0] if says_inference(key.parent) else meant),
            mapping,
        ]
        if meant == "betas" and key.name[-1] in "12":
            fixes = [f"give both as betas: {shown([key.holder.get(key.name[:-1] + n, 'BETA' + n) for n in '12'])}"]
        if not key.is_beside_options:
            message = f"{shown(key.name)} is under {shown(key.parent)}, and went unread"
            hint = "" if named_by(key.name) else f", though it seems to mean {meant}"
            return key.problem(NESTED, severity, message + hint, fixes[-1], *self._reading_alone(key))
        if guess.rule == TYPO:
            message = f"{shown(key.name)} is not an option; did you mean {guess.names[0]}?"
            return key.problem(TYPO, severity, message, rename_key(key.name, guess.names[0]))
        message = f"{key.name}: {shown(key.raw)} went unread"
        if guess.is_ambiguous:
            fixes = [f"use {listed(guess.names, 'or')}", mapping, "extend the application's app: base"]
            return key.problem(
                guess.rule, severity, f"{message}, since applications mean different things by it", *fixes
            )
        fixes += self._reading_alone(key) if guess.rule == NESTED else []
        return key.problem(guess.rule, severity, f"{message}, and seems to mean {meant}", *fixes)

    def _is_given(self, key: _Key, guess: Guess) -> bool:
        """Say whether the source gives what a key is about, so that the key repeats it, or is some other thing."""
        values, meant = self.layer.values, guess.flat_keys(key.path)
        is_in_wrong_place = guess.rule == NESTED or (named_by(key.name.lower()) and not key.is_beside_options)
        stated = _values_as(guess.names[0], key.raw) if guess.is_sure and is_in_wrong_place else {}
        if stated:
            prefix = SECTION if meant[0].startswith(SECTION) else ""
            return all(values.get(prefix + name, values.get(name)) == value for name, value in stated.items())
        if key.name.lower() in ("num_ipus", "n_ipu") and _values_as("replicas", key.raw).items() <= values.items():
            meant += ("replicas",)  # each has one IPU
        if guess.rule == TYPO and key.is_beside_options:
            merged = key.holder.merged if isinstance(key.holder, Table) and key.name not in key.holder.merged else ()
            meant = () if guess.option in map(canonical_key, merged) else meant[:1]  # it was to replace a merged one
        return any(covers(option, name) for option in meant for name in values)

    def _as_setter(self, key: _Key) -> Diagnostic | None:
        """Report the name of one of PopTorch's setters, or a call of one."""
        calls = [text for text in _texts(key.raw) if "(" in text and is_setter(text.partition("(")[0].strip())]
        if not calls and (is_common(key.name) or named_by(key.name) or not is_like_a_setter(key.name)):
            return None
        where = f" is under {shown(key.parent)}, and" if key.parent else ""
        message = f"{shown(calls[0] if calls else key.name)}{where} went unread"
        fixes = "use the option that sets it, which `ipuopts explain` lists", f"add key_map: {{OPTION: {key.path}}}"
        return key.problem(NESTED, ERROR, message, *fixes, *self._reading_alone(key))

    def _as_link(self, key: _Key) -> Diagnostic | None:
        """Report a file of IPU options that the application includes in its own way, as in `_base_: pod16.yaml`."""
        if key.parent or not key.origin.file or not (says_ipu(key.name) or _NAMES_A_PARENT.fullmatch(key.name)):
            return None
        extended = {os.path.basename(name) for name in self.layer.values.get("extends", ())}
        for name in _texts(key.raw):
            path = os.path.join(os.path.dirname(key.origin.file), name)
            is_unread = name.endswith(SUFFIXES) and os.path.basename(name) not in extended and os.path.isfile(path)
            if is_unread and not all(map(is_common, keys_in_file(path))):
                message = f"{key.name} names {shown(name)}, whose IPU options went unread"
                return key.problem(NESTED, ERROR, message, f"add extends: {name}")
        return None

    def _reading_alone(self, key: _Key) -> list[str]:
        return [f"read that map alone, as {self.address}{key.parent}"] if self.address and key.parent else []


def _is_borne_out(key: _Key, guess: Guess) -> bool:
    """Say whether a key's place and value bear out what its name suggests. A `wd` that is a folder does not."""
    name, value = guess.names[0], key.raw
    if _is_layout(key):
        return True
    if value is False and key.is_beside_options and key.origin.label == ARGUMENTS:  # a switch that nobody typed
        return False
    if not key.is_beside_options and guess.is_ambiguous and "ipu" not in key.name.lower():
        return False
    if not guess.counts_anywhere and (named_by(key.name.lower()) or not key.is_beside_options):
        return _is_the_jobs(key, guess)
    if not key.is_beside_options and not guess.stops_a_build and not named_by(key.name.lower()):
        return "optim" in key.parent.lower()  # a layer has an eps too
    if name in OPTIONS and isinstance(OPTIONS[name].kind, Map):
        return as_map(value) is not None
    if as_map(value) is not None:
        return bool(_values_as(name, value))
    if guess.is_sure or is_unresolved(value):
        return True
    if guess.rule == TYPO:
        return bool(_values_as(name, value))
    return _asks_for_something(key, guess)


def _is_the_jobs(key: _Key, guess: Guess) -> bool:
    """Tell the job's `SEED` or `train.profile` from a data set's `seed`, or a cloud account's `profile`."""
    stated = _values_as(guess.names[0], key.raw)
    if not key.is_beside_options and says_ipu(key.parent.rpartition(".")[2]):
        return bool(stated)
    is_setting = option_of(guess.option).role == SETTING and stated.get("data", "synthetic") == "synthetic"
    is_in_place = key.is_beside_options or key.parent.lower() in ("train", "training", "trainer")
    return is_in_place and is_setting and any(value is not False for value in stated.values())


def _asks_for_something(key: _Key, guess: Guess) -> bool:
    """Another program's key need not spell its value as the option does. Its parser's default asks for nothing."""
    value = to_python(key.raw)
    if isinstance(value, bool) or (isinstance(value, str) and guess.option == "optimizer"):
        return bool(value)
    for name in guess.names:
        stated = _values_as(name, [key.raw] * 2 if name == "betas" and key.name[-1] in "12" else key.raw)
        option = SPELLINGS[name][0]
        if stated and not (key.origin.label == ARGUMENTS and stated.get(option.name) == option.default):
            return True
    return False


def _severity(key: _Key, guess: Guess) -> Severity:
    if guess.is_ambiguous:
        return ERROR if key.origin.file and _is_layout(key) else WARNING
    if guess.stops_a_build:
        return ERROR
    if not key.is_beside_options:
        return NOTE
    if key.origin.label == ARGUMENTS:  # a script's own flags
        return WARNING if guess.rule == TYPO else NOTE
    return ERROR if guess.rule == TYPO else WARNING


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


def _texts(raw: object) -> list[str]:
    return [item for item in (raw[:_MOST_ITEMS] if isinstance(raw, list) else [raw]) if isinstance(item, str)]


def _joined(*parts: str) -> str:
    return ".".join(filter(None, parts))


def _slips_of_indent(holder: Table, origin: Origin) -> Iterator[Diagnostic]:
    """Report what a missing indent or space has done to a file that still parses."""
    keys = sorted((key for key in holder if hasattr(key, "line")), key=lambda key: (key.line, key.column))
    for above, key in zip([None, *keys], keys):
        head = re.split("[:= ]", spelled(key))[0]
        if head != spelled(key) and head in SPELLINGS:
            fix = f"write {head}: VALUE, with a space after the colon"
            yield Diagnostic.at(origin.at(key), "invalid-syntax", ERROR, f"{shown(key)} is read as one key", head, fix)
        empty = named_by(above) if above is not None and holder[above] == "" else None
        if empty and not empty.entry and not is_null(holder[key]) and _takes(empty.option.kind, key):
            message = f"{above} is empty, and {key} below it is not indented, so it is no part of {above}"
            fixes = f"indent it under {above}", f"write {above}: {{}} if it is meant to be empty"
            yield Diagnostic.at(origin.at(key), NESTED, ERROR, message, f"{above}.{key}").replace(fixes=fixes)


def _takes(kind: object, key: str) -> bool:
    named = named_by(key)
    if isinstance(kind, Section):
        return named is not None and not named.option.top_level_only
    return isinstance(kind, Map) and (key in kind.known or ("." in key and not named))
