"""What a rule is, and the register of them."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Iterator

    from ipuopts.checker.effective import Seen

    Findings = Iterator["Finding"]
    Check = Callable[[Seen], Findings]

# How a rule's examples are written.
CONFIG = "config"  # the inside of a YAML flow map; `good` holds the keys that change, and null removes one
FILE = "file"  # a whole file, with "; " between lines
BY_HAND = "by hand"  # setter calls on an Options, with "; " between them


class Finding:
    """`keys` are the config keys involved, the one to change first. Each fix is `key: value`, or advice."""

    __slots__ = ("message", "keys", "fixes", "severity")

    def __init__(self, message: str, *keys: str | None, fix: str | list[str] = "", severity: str = "") -> None:
        self.message, self.severity = message, severity
        self.keys = [key for key in keys if key]
        self.fixes = [text for text in ([fix] if isinstance(fix, str) else fix) if text]


class Rule:
    """Use as a decorator on a generator of findings, whose docstring is the explanation.

    A rule with `doc` and no generator is one that the readers report. `firm` marks what `ignore` cannot silence.
    `on` is a PopART key that must be set for the rule to run at all. `environment` belongs to the failing example.
    """

    __slots__ = ("id", "severity", "bad", "good", "source", "mode", "on", "firm", "form", "environment", "doc", "check")

    def __init__(
        self,
        id: str,
        severity: str,
        *,
        bad: str,
        good: str,
        source: str = "",
        mode: str | None = None,
        on: str | None = None,
        firm: bool = False,
        form: str = CONFIG,
        environment: dict[str, str] | None = None,
        doc: str = "",
    ) -> None:
        self.id, self.severity, self.bad, self.good, self.source = id, severity, bad, good, source
        self.mode, self.on, self.firm, self.form, self.environment, self.doc = mode, on, firm, form, environment, doc
        self.check: Check | None = None
        RULES[id] = self

    def __call__(self, check: Check) -> Check:
        self.check, self.doc = check, check.__doc__ or ""
        return check


RULES: dict[str, Rule] = {}
