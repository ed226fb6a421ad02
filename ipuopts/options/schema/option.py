"""The declaration of an option, from which its key, flag, parsing, docs, JSON Schema and setting derive."""

from __future__ import annotations

from typing import Any, Callable

from ipuopts.options.schema.kinds import Kind

# What inference does with the option when a config serves both modes.
KEPT = "kept"
TRAINING_ONLY = "training only"
TRAINING_FIRST = "training first"  # dropped too, but legal in inference, so an inference override counts

# What the option is for.
SETTING = "setting"
FACT = "fact"  # feeds checks or the optimizer; an unreadable one never stops a build
META = "meta"


class Alias:
    """Another application's spelling. A `weak` one is common elsewhere too, so it yields to any other spelling."""

    __slots__ = ("name", "convert", "weak")

    def __init__(self, name: str, convert: Callable[[Any], Any] | None = None, weak: bool = False) -> None:
        self.name, self.convert, self.weak = name, convert, weak


class Option:
    """One config key.

    `sets` names the setting (as in `toDict()`) that takes the value as it is. An option that needs more than that
    is handled by `add_to_plan` and `recover` in its module. `replaces` lists inherited keys that it makes obsolete.
    """

    __slots__ = ("kind", "doc", "default", "sets", "scope", "role", "aliases", "replaces", "name", "topic")

    def __init__(
        self,
        kind: Kind,
        doc: str,
        *,
        default: Any = None,
        sets: str | None = None,
        scope: str = KEPT,
        role: str = SETTING,
        aliases: tuple[str | Alias, ...] = (),
        replaces: tuple[str, ...] = (),
    ) -> None:
        self.kind, self.doc, self.default, self.sets, self.scope, self.role = kind, doc, default, sets, scope, role
        self.aliases = [Alias(alias) if isinstance(alias, str) else alias for alias in aliases]
        self.replaces = (*replaces, f"popart.{sets}") if sets else replaces
        self.name = self.topic = ""  # filled in from the module that declares it
