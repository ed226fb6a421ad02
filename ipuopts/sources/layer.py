"""A layer of a config, and how a later one goes over an earlier one."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Collection, Iterable

from ipuopts.diagnostics import Diagnostic, Origin
from ipuopts.options import OPTIONS, option_of
from ipuopts.options.names import named_by
from ipuopts.options.schema.option import TRAINING_FIRST
from ipuopts.sources.guesses import KEY_RULES, is_settled

SECTION = "inference."
_ACCUMULATED = [prefix + name for name, option in OPTIONS.items() if option.accumulates for prefix in ("", SECTION)]


def covers(name: str, key: str) -> bool:
    """Say whether `name` is `key`, or a map that holds it."""
    return key == name or key.startswith(name + ".")


@dataclass(eq=False)
class Layer:
    """Values by flat key: `seed`, `popart.outlineThreshold`, `inference.replicas`."""

    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, Origin] = field(default_factory=dict)
    problems: dict[Diagnostic, None] = field(default_factory=dict)
    """An ordered set, since two parents can share an ancestor."""
    mapped: set[str] = field(default_factory=set)
    """The keys whose value was found in an IPU section, or through `key_map`."""
    shadowed: set[str] = field(default_factory=set)
    """The keys whose value hides that of an earlier layer."""
    stated_elsewhere: set[str] = field(default_factory=set)
    """Options whose absence says nothing, because the dialect keeps them in another file."""

    extra: dict[str, tuple[Any, Origin]] = field(default_factory=dict)
    """The application's keys, as they were written, with their origins."""
    also_read: set[str] = field(default_factory=set)
    """The keys of `extra` that gave options as well."""
    application_keys: set[str] = field(default_factory=set)
    """The dotted paths that hold no option, whatever they look like."""

    def copy(self) -> Layer:
        return Layer().put_all(self)

    def as_map(self) -> dict[str, Any]:
        """Return the values, and those of the application's keys that cannot be taken for options."""
        return {**{key: raw for key, (raw, _) in self.extra.items() if not named_by(key)}, **self.values}

    def put(self, key: str, value: object, origin: Origin) -> None:
        """Give a flat key a value that is already parsed."""
        self.values[key], self.origins[key] = value, origin

    def extend(self, key: str, items: tuple[str, ...], origin: Origin) -> None:
        """Add to a list such as `unset`."""
        self.put(key, (*self.values.get(key, ()), *items), origin)

    def remove(self, keys: Iterable[str]) -> None:
        """Take out those of these flat keys that are here."""
        for key in keys:
            if key in self.values:
                del self.values[key], self.origins[key]
                self.shadowed.discard(key)

    def report(self, *problems: Diagnostic) -> None:
        self.problems.update(dict.fromkeys(problems))

    def account_for(self, paths: Collection[str]) -> None:
        """Forget that keys at these dotted paths went unread: they are read elsewhere, or are the application's."""
        self.problems = {
            problem: None
            for problem in self.problems
            if problem.rule not in KEY_RULES or not any(covers(path, str(problem.key)) for path in paths)
        }

    def add(self, later: Layer) -> Layer:
        """Put `later` over this layer, in place."""
        if self.values or self.extra:
            self._clear_for(later)
        if self.problems:
            self.problems = {problem: None for problem in self.problems if not is_settled(problem, later.values)}
            self.account_for([*later.application_keys, *later.values.get("unset", ())])
        for key in _ACCUMULATED:
            if key in later.values and key in self.values:
                later = Layer().add(later)
                later.values[key] = tuple(dict.fromkeys(self.values[key] + later.values[key]))
        self.shadowed.update(self.values.keys() & later.values.keys())
        return self.put_all(later)

    def put_all(self, later: Layer) -> Layer:
        """Take in more keys of the same layer, which replace nothing but themselves."""
        self.values.update(later.values)
        self.origins.update(later.origins)
        self.problems.update(later.problems)
        self.mapped = self.mapped.difference(later.values) | later.mapped
        self.shadowed |= later.shadowed
        self.stated_elsewhere |= later.stated_elsewhere
        self.extra.update(later.extra)
        self.also_read = self.also_read.difference(later.extra) | later.also_read
        self.application_keys |= later.application_keys
        return self

    def add_overrides(self, overrides: Layer) -> Layer:
        """Put `overrides` over this layer and over its inference section too."""
        section = [key[len(SECTION) :] for key in self.values if key.startswith(SECTION)] if overrides.values else []
        for key, value in overrides.values.items() if section else ():
            if key.startswith(SECTION) or key in _ACCUMULATED:
                continue
            if option_of(key).scope == TRAINING_FIRST and key in section:
                self.put(SECTION + key, value, overrides.origins[key])
            else:
                rivals = [name for name in section if key in option_of(name).replaces]
                self.remove(SECTION + name for name in (key, *option_of(key).replaces, *rivals))
            if SECTION + "unset" in self.values:
                self.values[SECTION + "unset"] = tuple(name for name in self.values[SECTION + "unset"] if name != key)
        if section:
            self.unset([SECTION + name for name in overrides.values.get("unset", ())])
        return self.add(overrides)

    def _clear_for(self, later: Layer) -> None:
        self.unset(later.values.get("unset", ()))
        self.unset([SECTION + name for name in later.values.get(SECTION + "unset", ())])
        for key in later.values:
            if key in OPTIONS:
                self.remove(OPTIONS[key].replaces)
            elif key.startswith(SECTION):
                self.remove(SECTION + name for name in option_of(key).replaces)

    def unset(self, names: Collection[str]) -> None:
        """Take out keys, whole maps, and the application's keys of these names."""
        if names:
            prefixes = tuple(name + "." for name in names)
            self.remove([key for key in self.values if (key + ".").startswith(prefixes)])
            for name in names:
                self.extra.pop(name, None)
