"""What ipuopts reports, and where a value came from."""

from __future__ import annotations

import os

from ipuopts.values import FrozenRecord
from ipuopts.wording import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterable

ERROR, WARNING, NOTE = "error", "warning", "note"
TRAIN, INFERENCE = MODES = ("train", "inference")


def mode_named(name: str) -> str:
    """Validation is what applications call inference during training."""
    if name not in (*MODES, "validation"):
        raise ValueError(f"mode must be train or inference, not {name!r}")
    return TRAIN if name == TRAIN else INFERENCE


class Origin(FrozenRecord):
    """Where a value was given: a place in a file, or a `label` such as "arguments", "override" or "tuning"."""

    __slots__ = ("label", "file", "line", "column", "spelling", "text")
    label: str
    file: str | None
    line: int | None
    column: int | None
    spelling: str | None  # the key, where it was an alias
    text: str | None  # the value, where a choice was written another way

    def __init__(
        self,
        label: str,
        file: str | None = None,
        line: int | None = None,
        column: int | None = None,
        spelling: str | None = None,
        text: str | None = None,
    ) -> None:
        self._fill(label, file, line, column, spelling, text)

    def at(self, node: object, spelling: str | None = None) -> Origin:
        """Return this origin, narrowed to a node of its file and to the alias that was used."""
        if self.file is None:
            return Origin(self.label, spelling=spelling) if spelling else self
        line, column = getattr(node, "line", self.line), getattr(node, "column", self.column)
        return Origin(self.label, self.file, line, column, spelling)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Origin) and self.label == other.label and super().__eq__(other)

    __hash__ = FrozenRecord.__hash__

    def __str__(self) -> str:
        if self.file is None:
            return self.label
        file = f"preset {os.path.basename(self.file)}" if self.label == "preset" else self.file
        return file if self.line is None else f"{file}:{self.line}"


DEFAULT = Origin("default")
TUNING = Origin("tuning")
HELD = Origin("the options")
RAISED = Origin("raised to the stage count")
LAUNCHER = Origin("launcher")


class Diagnostic(FrozenRecord):
    """One finding. `details` says where the values involved came from; each of `fixes` mends it alone."""

    __slots__ = ("rule", "severity", "message", "key", "file", "line", "column", "config", "mode", "details", "fixes")
    rule: str
    severity: str
    message: str
    key: str | None
    file: str | None
    line: int | None
    column: int | None
    config: str | None
    mode: str | None
    details: tuple[str, ...]
    fixes: tuple[str, ...]

    def __init__(
        self,
        rule: str,
        severity: str,
        message: str,
        key: str | None = None,
        file: str | None = None,
        line: int | None = None,
        column: int | None = None,
        config: str | None = None,
        mode: str | None = None,
        details: tuple[str, ...] = (),
        fixes: tuple[str, ...] = (),
    ) -> None:
        self._fill(rule, severity, message, key, file, line, column, config, mode, details, fixes)

    @classmethod
    def at(
        cls, origin: Origin, rule: str, severity: str, message: str, key: str | None = None, fix: str = ""
    ) -> Diagnostic:
        fixes = (fix,) if fix else ()
        return cls(rule, severity, message, key, origin.file, origin.line, origin.column, fixes=fixes)

    @property
    def place(self) -> str:
        """`file:line:column`, as far as it is known."""
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part is not None)

    @property
    def help(self) -> list[str]:
        """The lines that follow the message."""
        return [*self.details, *(["fix: " + ", or ".join(self.fixes)] if self.fixes else [])]

    def __str__(self) -> str:
        head = f"{self.severity}: {self.message} [{self.rule}]"
        return "\n   ".join(map(printable, [f"{self.place}: {head}" if self.place else head, *self.help]))


class ConfigError(ValueError):
    """A config that cannot be read, or that the SDK would refuse. `diagnostics` holds every error found."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = list(diagnostics)
        super().__init__("\n".join(map(str, self.diagnostics)))

    @classmethod
    def at(cls, origin: Origin, rule: str, message: str, key: str | None = None, fix: str = "") -> ConfigError:
        return cls([Diagnostic.at(origin, rule, ERROR, message, key, fix)])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.diagnostics,)


class ConfigWarning(UserWarning):
    """A config that runs, but probably not as meant. `diagnostic` is None where the warning is about the machine."""

    diagnostic: Diagnostic | None = None


def errors_in(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    return [diagnostic for diagnostic in diagnostics if diagnostic.severity == ERROR]
