"""What ipuopts reports, where a value came from, and how a finding reaches a script."""

from __future__ import annotations

import dataclasses
import os
from typing import Any, Final, Iterable, Literal, Sequence

from ipuopts.fixes import Fix, advice
from ipuopts.notebooks import as_jupyter_shows
from ipuopts.wording import printable

Severity = Literal["error", "warning", "note"]
ERROR: Final = "error"
WARNING: Final = "warning"
NOTE: Final = "note"

Mode = Literal["train", "inference"]
TRAIN: Final = "train"
INFERENCE: Final = "inference"
MODES: tuple[Mode, ...] = (TRAIN, INFERENCE)

OriginLabel = Literal[
    # A place in a file:
    "file",
    "preset",
    "script",
    "example",
    # What the caller passed:
    "source",
    "arguments",
    "command line",
    "override",
    "options",
    "run_dir",
    # What nobody wrote into the config:
    "default",
    "optimum's default",
    "the application's code",
    "tuning",
    "format version 1",
    "raised to the stage count",
    "the options",
    "the model",
    "the optimizer",
    "launcher",
    "environment",
    "ipuopts compile",
]


def mode_named(name: str) -> Mode:
    """Return the mode that a caller means. Validation is what applications call inference during training."""
    if name not in (*MODES, "validation"):
        raise ValueError(f"mode must be train or inference, not {name!r}")
    return TRAIN if name == TRAIN else INFERENCE


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where a value was given: a place in a file, or a `label` such as "arguments", "override" or "tuning"."""

    label: OriginLabel
    file: str | None = None
    line: int | None = None
    """Counted from 1, as is `column`."""
    column: int | None = None
    spelling: str | None = None
    """The key as it was written, where that was an alias."""
    text: str | None = None
    """The value as it was written, where a choice was spelled another way."""

    def at(self, node: object, spelling: str | None = None) -> Origin:
        """Return this origin, narrowed to a node of its file and to the alias that was used."""
        if self.file is None:
            return Origin(self.label, spelling=spelling) if spelling else self
        line, column = getattr(node, "line", self.line), getattr(node, "column", self.column)
        return Origin(self.label, getattr(node, "file", self.file), line, column, spelling)

    def replace(self, **changes: Any) -> Origin:
        """Return a copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields by name, as plain data."""
        return dict(vars(self))

    def __str__(self) -> str:
        if self.file is None:
            return self.label
        file = f"preset {os.path.basename(self.file)}" if self.label == "preset" else as_jupyter_shows(self.file)
        return file if self.line is None else f"{file}:{self.line}"


DEFAULT = Origin("default")
TUNING = Origin("tuning")
HELD = Origin("the options")
RAISED = Origin("raised to the stage count")
LAUNCHER = Origin("launcher")


@dataclasses.dataclass(frozen=True)
class Diagnostic:
    """One finding: what is wrong, where, and what would mend it."""

    rule: str
    """The name that `ipuopts explain` and `ignore` take."""
    severity: Severity
    message: str
    key: str | None = None
    """The config key to change first."""
    file: str | None = None
    line: int | None = None
    column: int | None = None
    config: str | None = None
    """The source that was checked, as in `configs.yml:resnet50`."""
    mode: Mode | None = None
    """None if the finding holds in every mode that was checked."""
    details: tuple[str, ...] = ()
    """Where the other values involved came from."""
    fixes: Sequence[Any] = ()
    """The ways to mend it, each enough alone, as text. Those that were given as a `Fix` stay data for `fixes_of`."""
    _fixes: tuple[Fix, ...] = dataclasses.field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        as_data = tuple(advice(fix) if isinstance(fix, str) else fix for fix in self.fixes)
        object.__setattr__(self, "_fixes", as_data)
        object.__setattr__(self, "fixes", tuple(map(str, as_data)))

    @classmethod
    def at(
        cls, origin: Origin, rule: str, severity: Severity, message: str, key: str | None = None, fix: Fix | str = ""
    ) -> Diagnostic:
        """Return a finding at the place where a value was given. A `fix` that is text is advice."""
        fixes = (fix,) if fix else ()
        return cls(rule, severity, message, key, origin.file, origin.line, origin.column, fixes=fixes)

    def replace(self, **changes: Any) -> Diagnostic:
        """Return a copy with some fields changed."""
        return dataclasses.replace(self, **{"fixes": self._fixes, **changes})

    def to_dict(self) -> dict[str, Any]:
        """Return the fields by name, as plain data."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.init}

    def __reduce__(self) -> tuple[type[Diagnostic], tuple[object, ...]]:
        """Findings end up in checkpoints, so a pickle names no class but this one."""
        return type(self), tuple(self.to_dict().values())

    @property
    def place(self) -> str:
        """`file:line:column`, as far as it is known."""
        file = self.file and as_jupyter_shows(self.file)
        return ":".join(str(part) for part in (file, self.line, self.column) if part is not None)

    @property
    def help(self) -> list[str]:
        """The lines that follow the message."""
        lines = list(self.details)
        if self.fixes:
            lines.append("fix: " + ", or ".join(self.fixes))
        return lines

    def __str__(self) -> str:
        head = f"{self.severity}: {self.message} [{self.rule}]"
        return "\n   ".join(map(printable, [f"{self.place}: {head}" if self.place else head, *self.help]))


def fixes_of(diagnostic: Diagnostic) -> tuple[Fix, ...]:
    """Return a finding's fixes as data. A pickle keeps only their text, so after one they are all advice."""
    return diagnostic._fixes


def changes_of(diagnostic: Diagnostic) -> list[Fix]:
    """Return those of a finding's fixes that a program can apply."""
    return [fix for fix in diagnostic._fixes if not fix.is_advice]


class ConfigError(ValueError):
    """A config that cannot be read, or that the SDK would refuse. `diagnostics` holds every error found."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = list(diagnostics)
        super().__init__("\n".join(map(str, self.diagnostics)))

    @classmethod
    def at(cls, origin: Origin, rule: str, message: str, key: str | None = None, fix: Fix | str = "") -> ConfigError:
        """Return an error with one finding."""
        return cls([Diagnostic.at(origin, rule, ERROR, message, key, fix)])

    def __reduce__(self) -> tuple[type[ConfigError], tuple[list[Diagnostic]]]:
        return type(self), (self.diagnostics,)


class ConfigWarning(UserWarning):
    """A config that runs, but probably not as meant. `diagnostic` is None where the warning is about the machine."""

    diagnostic: Diagnostic | None = None


def errors_in(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    return [diagnostic for diagnostic in diagnostics if diagnostic.severity == ERROR]


def as_warnings(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """For a function that goes on past an error, since it does not act on the value at fault."""
    return [found.replace(severity=WARNING) if found.severity == ERROR else found for found in diagnostics]
