"""The declaration of an option, from which its key, flag, parsing, docs, JSON Schema and setting derive:

device_iterations = Option(Int(min=1), "Batches for each call.", default=1, sets="device_iterations")
"""

from __future__ import annotations

from typing import Any, Callable, Final, Literal, NamedTuple

from ipuopts.options.schema.kinds import Kind, Unreadable

# What inference does with the option when a config serves both modes.
Scope = Literal["kept", "training only", "training first"]
KEPT: Final = "kept"
TRAINING_ONLY: Final = "training only"
TRAINING_FIRST: Final = "training first"  # dropped too, but legal in inference, so an inference override counts

# What the option is for.
Role = Literal["setting", "fact", "meta"]
SETTING: Final = "setting"
FACT: Final = "fact"  # feeds checks or the optimizer; an unreadable one never stops a build
META: Final = "meta"

# Where applications use the option's name for something of their own, so that an unreadable value is theirs.
Shared = Literal["nowhere", "in arguments", "everywhere"]


class Alias(NamedTuple):
    """Another application's spelling of an option."""

    name: str
    convert: Callable[[object], object] | None = None
    """Turns that application's value into the option's. None from it means "not given"."""
    weak: bool = False
    """Whether the name is common elsewhere too, so that it yields to any other spelling."""


class Option:
    """One config key. A subclass overrides the methods below where reading the key takes more than its kind.

    - `sets` names the setting (as in `toDict()`) that takes the value as it is. An option that needs more than that
      is handled by `add_to_plan` and `recover` in its module.
    - `replaces` lists inherited keys that it makes obsolete.
    - `accumulates` makes a list add to the inherited one.
    - `top_level_only` keeps it out of the `inference` section.
    """

    def __init__(
        self,
        kind: Kind,
        doc: str,
        *,
        default: object = None,
        sets: str | None = None,
        scope: Scope = KEPT,
        role: Role = SETTING,
        aliases: tuple[str | Alias, ...] = (),
        replaces: tuple[str, ...] = (),
        shared: Shared = "nowhere",
        accumulates: bool = False,
        top_level_only: bool = False,
    ) -> None:
        self.kind, self.doc, self.default, self.sets, self.scope, self.role = kind, doc, default, sets, scope, role
        self.aliases = [Alias(alias) if isinstance(alias, str) else alias for alias in aliases]
        self.replaces = (*replaces, f"popart.{sets}") if sets else replaces
        self.shared, self.accumulates, self.top_level_only = shared, accumulates, top_level_only
        self.name = self.topic = ""  # filled in from the module that declares it

    def is_foreign(self, problem: Unreadable, in_arguments: bool) -> bool:
        """Say whether a value that cannot be read is the application's own, and so no mistake."""
        return self.shared == "everywhere" or (self.shared == "in arguments" and in_arguments)

    def overrules(self, value: Any) -> tuple[str, ...]:
        """Return the keys beside it that this value makes obsolete."""
        return ()
