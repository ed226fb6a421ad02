"""How a rule that needs a model is declared.

Its examples are Python. They start from a `model` that has two `Linear(4, 4)` layers, `first` and `second`, and a
buffer `total` of four floats; from new `options`; and from `inputs`, a tensor of shape (2, 4).
"""

from __future__ import annotations

from typing import Callable, Iterator, NamedTuple

from ipuopts.diagnostics import Mode, Origin, Severity
from ipuopts.fixes import Fix
from ipuopts.rules.effective import EffectiveSettings
from ipuopts.rules.rule import MODEL, ExampleForm, Rule, declare
from ipuopts.sdk.graph import Op, Site, Trace

HANDLERS = "poptorch:poptorch/source/popart_canonicalization"  # where PopTorch turns each op into PopART's


class TraceFinding(NamedTuple):
    """What a rule reports of a trace."""

    message: str
    place: Site | Origin | None = None  # None for the setting that `key` names, or else for the compile as a whole
    fix: Fix | str = ""
    key: str | None = None  # the config key involved, if there is one


TraceFindings = Iterator[TraceFinding]
TraceCheck = Callable[[Trace, EffectiveSettings], TraceFindings]

TRACE_CHECKS: list[tuple[str, TraceCheck]] = []  # by rule; filled once, as the topics are imported


class Topic(NamedTuple):
    """A group of rules, under its title in the docs."""

    title: str

    def rule(
        self, id: str, severity: Severity, *, bad: str, good: str, source: str = "", mode: Mode | None = None
    ) -> Callable[[TraceCheck], TraceCheck]:
        """Register a generator of findings, whose docstring is the explanation. The arguments are `Rule`'s fields."""

        def register(check: TraceCheck) -> TraceCheck:
            self.declare(id, severity, check.__doc__ or "", bad=bad, good=good, source=source, mode=mode)
            TRACE_CHECKS.append((id, check))
            return check

        return register

    def declare(
        self,
        id: str,
        severity: Severity,
        doc: str,
        *,
        bad: str,
        good: str,
        source: str = "",
        mode: Mode | None = None,
        form: ExampleForm = MODEL,
    ) -> None:
        """Register a rule that is reported while the model or the script runs."""
        declare(Rule(id, severity, bad, good, doc, source, mode, form=form, topic=self.title))


def forward(*body: str, before: str = "") -> str:
    """Return an example: the lines `before`, and then the model's forward method."""
    lines = ["def forward(self, x):", *(f"    {line}" for line in body)]
    return "; ".join([before, *lines] if before else lines)


def at_op(op: Op, message: str, fix: Fix | str = "", key: str | None = None) -> TraceFinding:
    """Return a finding where an op runs."""
    return TraceFinding(message, op.site, fix, key)


def once_a_line(ops: list[Op]) -> list[Op]:
    """Keep the first op of each line, since a loop over layers repeats one mistake."""
    first: dict[tuple[Origin, str], Op] = {}
    for op in ops:
        first.setdefault((op.place, op.library), op)
    return list(first.values())
