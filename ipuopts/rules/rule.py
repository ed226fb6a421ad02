"""What a rule is, and the register of them. A rule is a generator of findings, with its explanation beside it:

@rule("loss-scale-zero", ERROR, mode=TRAIN, bad="loss_scaling: 0", good="loss_scaling: 1")
def _scale_zero(job: Job) -> Findings:
    '''Gradients are divided by the loss scale.'''
    if job.given.get("loss_scaling") == 0:
        yield Finding("loss_scaling cannot be 0", "loss_scaling", fix=set_key("loss_scaling", 1))
"""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any, Callable, Final, Iterator, Literal, Mapping, Sequence

from ipuopts.config.documents import NO_HYDRA
from ipuopts.diagnostics import Mode, Origin, Severity
from ipuopts.fixes import Fix, advice
from ipuopts.rules.job import Job
from ipuopts.sdk.graph import Site

# What a job must have for a rule to run.
Need = Literal["options", "any trace", "trace"]
OPTIONS_ONLY: Final = "options"
ANY_TRACE: Final = "any trace"  # even that of a forward pass which did not finish
TRACE: Final = "trace"

# How a rule's examples are written.
ExampleForm = Literal["config", "file", "by hand", "model", "script"]
CONFIG: Final = "config"  # the inside of a YAML flow map; `good` holds the keys that change, and null removes one
FILE: Final = "file"  # a whole file, with "; " between lines
BY_HAND: Final = "by hand"  # setter calls on an Options, with "; " between them
MODEL: Final = "model"  # Python that prepares a model for `check_model`, with "; " between lines
SCRIPT: Final = "script"  # Python that `ipuopts trace` runs, with "; " between lines

# These rules say that there is no verdict, so a command exits with "could not be checked".
NOT_TRACED = "model-not-traced"
SCRIPT_NOT_TRACED = "script-not-traced"
NO_VERDICT = (NO_HYDRA, NOT_TRACED, SCRIPT_NOT_TRACED)

# The SDK's refusals that no rule can find, each with what that would take.
NEEDS = {
    "ipu-id-size": "the machine, to know how many IPUs that device has.",
    "scheduler-dump-directory": "the file system of the machine that compiles. `compile` finds it.",
    "cache-misses-option-change": "a warm cache. The builders prevent it with a sub-folder.",
}


class Finding:
    """What a rule reports. `keys` are the config keys involved, the one to change first; None is left out.

    Each `fix` mends it alone, and text is advice. `place` is for a fault in the model's code: without it, the finding
    stands where its keys were given. `severity` is given only where it differs from the rule's.
    """

    def __init__(
        self,
        message: str,
        *keys: str | None,
        fix: Fix | str | list[Fix] | None = None,
        place: Site | Origin | None = None,
        severity: Severity | None = None,
    ) -> None:
        self.message, self.severity = message, severity
        self.site = Site(place) if isinstance(place, Origin) else place
        self.keys = [key for key in keys if key]
        fixes: Sequence[Fix | str | None] = fix if isinstance(fix, list) else [fix]
        self.fixes = [advice(one) if isinstance(one, str) else one for one in fixes if one]


Findings = Iterator[Finding]
Check = Callable[[Job], Findings]


@dataclass(frozen=True, eq=False)
class Rule:
    """One thing that can be wrong, as `ipuopts explain` describes it."""

    id: str
    severity: Severity
    doc: str
    topic: str
    """The title that the docs list it under: the first line of its module's docstring."""
    bad: str
    """An example that the rule reports."""
    good: str
    """An example that passes."""
    form: ExampleForm = CONFIG
    environment: Mapping[str, str] | None = None
    """The variables under which the failing example fails."""
    source: str = ""
    """The line of the SDK's source that the rule follows, as `repository:path:line`."""
    needs: Need = OPTIONS_ONLY
    mode: Mode | None = None
    """The only mode in which it applies."""
    on: str | None = None
    """A PopART key that must be set for the rule to run at all."""
    firm: bool = False
    """Whether nothing can go on past its errors, so that `ignore` cannot silence them."""
    formerly: tuple[str, ...] = ()
    """The rules that it has taken in, whose names a saved `ignore` may hold."""
    check: Check | None = None
    """None for a rule that something else reports, such as a reader."""


RULES: dict[str, Rule] = {}  # filled once, as the topics are imported


def rule(id: str, severity: Severity, **fields: Any) -> Callable[[Check], Check]:
    """Register a generator of findings, whose docstring is the explanation. The keywords are `Rule`'s fields."""
    if fields.get("needs", OPTIONS_ONLY) != OPTIONS_ONLY:
        fields.setdefault("form", MODEL)

    def register(check: Check) -> Check:
        RULES[id] = Rule(id, severity, check.__doc__ or "", _topic_of(check.__module__), check=check, **fields)
        return check

    return register


def declare(id: str, severity: Severity, doc: str, **fields: Any) -> None:
    """Register a rule that a reader, the tracer or the stand-in reports, so that it can be explained and ignored."""
    RULES[id] = Rule(id, severity, doc, _topic_of(sys._getframe(1).f_globals["__name__"]), **fields)


def _topic_of(module: str) -> str:
    return (sys.modules[module].__doc__ or "").partition("\n")[0]
