"""What ipuopts reports, and where a value came from."""

from __future__ import annotations

import os
from typing import Final, Iterable, Literal, Sequence

from ipuopts.fixes import Fix, advice
from ipuopts.values import Record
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


class Origin(Record):
    """Where a value was given: a place in a file, or a `label` such as "arguments", "override" or "tuning"."""

    __slots__ = _field_names = ("label", "file", "line", "column", "spelling", "text")
    label: OriginLabel
    file: str | None
    line: int | None
    """Counted from 1, as is `column`."""
    column: int | None
    spelling: str | None
    """The key as it was written, where that was an alias."""
    text: str | None
    """The value as it was written, where a choice was spelled another way."""

    def __init__(
        self,
        label: OriginLabel,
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
        return Origin(self.label, getattr(node, "file", self.file), line, column, spelling)

    def __eq__(self, other: object) -> bool:
        # Most comparisons are with DEFAULT or TUNING, and the label settles those.
        return isinstance(other, Origin) and self.label == other.label and super().__eq__(other)

    __hash__ = Record.__hash__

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


class Diagnostic(Record):
    """One finding: what is wrong, where, and what would mend it."""

    _field_names = (
        "rule",
        "severity",
        "message",
        "key",
        "file",
        "line",
        "column",
        "config",
        "mode",
        "details",
        "fixes",
    )
    __slots__ = (*_field_names[:-1], "_fixes")
    rule: str
    """The name that `ipuopts explain` and `ignore` take."""
    severity: Severity
    message: str
    key: str | None
    """The config key to change first."""
    file: str | None
    line: int | None
    column: int | None
    config: str | None
    """The source that was checked, as in `configs.yml:resnet50`."""
    mode: Mode | None
    """None if the finding holds in every mode that was checked."""
    details: tuple[str, ...]
    """Where the other values involved came from."""
    _fixes: tuple[Fix, ...]

    def __init__(
        self,
        rule: str,
        severity: Severity,
        message: str,
        key: str | None = None,
        file: str | None = None,
        line: int | None = None,
        column: int | None = None,
        config: str | None = None,
        mode: Mode | None = None,
        details: tuple[str, ...] = (),
        fixes: Sequence[Fix | str] = (),
    ) -> None:
        as_data = tuple([advice(fix) if isinstance(fix, str) else fix for fix in fixes])
        self._fill(rule, severity, message, key, file, line, column, config, mode, details, as_data)

    @classmethod
    def at(
        cls, origin: Origin, rule: str, severity: Severity, message: str, key: str | None = None, fix: Fix | str = ""
    ) -> Diagnostic:
        """Return a finding at the place where a value was given. A `fix` that is text is advice."""
        fixes = (fix,) if fix else ()
        return cls(rule, severity, message, key, origin.file, origin.line, origin.column, fixes=fixes)

    @property
    def fixes(self) -> tuple[str, ...]:
        """The ways to mend it, each enough alone, as text."""
        return tuple(map(str, self._fixes))

    @property
    def place(self) -> str:
        """`file:line:column`, as far as it is known."""
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part is not None)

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
