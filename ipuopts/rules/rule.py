"""What a rule is, and the register of them. A rule is a generator of findings, with its explanation beside it:

@rule("loss-scale-zero", ERROR, mode=TRAIN, bad="loss_scaling: 0", good="loss_scaling: 1")
def _scale_zero(settings: EffectiveSettings) -> Findings:
    '''Gradients are divided by the loss scale.'''
    if settings.given.get("loss_scaling") == 0:
        yield Finding("loss_scaling cannot be 0", "loss_scaling", fix=set_key("loss_scaling", 1))
"""

from __future__ import annotations

from typing import Callable, Final, Iterator, Literal, Mapping, NamedTuple

from ipuopts.diagnostics import Mode, Severity
from ipuopts.fixes import Fix
from ipuopts.rules.effective import EffectiveSettings

# How a rule's examples are written.
ExampleForm = Literal["config", "file", "by hand", "model", "script"]
CONFIG: Final = "config"  # the inside of a YAML flow map; `good` holds the keys that change, and null removes one
FILE: Final = "file"  # a whole file, with "; " between lines
BY_HAND: Final = "by hand"  # setter calls on an Options, with "; " between them
MODEL: Final = "model"  # Python that prepares a model for `check_model`, with "; " between lines
SCRIPT: Final = "script"  # Python that `ipuopts trace` runs, with "; " between lines


class Finding:
    """What a rule reports. `keys` are the config keys involved, the one to change first; None is left out.

    Each `fix` mends it alone. `severity` is given only where it differs from the rule's.
    """

    __slots__ = ("message", "keys", "fixes", "severity")

    def __init__(
        self, message: str, *keys: str | None, fix: Fix | list[Fix] | None = None, severity: Severity | None = None
    ) -> None:
        self.message, self.severity = message, severity
        self.keys = [key for key in keys if key]
        self.fixes = [one for one in (fix if isinstance(fix, list) else [fix]) if one]


Findings = Iterator[Finding]
Check = Callable[[EffectiveSettings], Findings]


class Rule(NamedTuple):
    """One thing that can be wrong, as `ipuopts explain` describes it."""

    id: str
    severity: Severity
    bad: str
    """An example that the rule reports."""
    good: str
    """An example that passes."""
    doc: str = ""
    source: str = ""
    """The line of the SDK's source that the rule follows, as `repository:path:line`."""
    mode: Mode | None = None
    """The only mode in which it applies."""
    on: str | None = None
    """A PopART key that must be set for the rule to run at all."""
    firm: bool = False
    """Whether PopTorch's own setters refuse it, so that `ignore` cannot silence it."""
    form: ExampleForm = CONFIG
    environment: Mapping[str, str] | None = None
    """The variables under which the failing example fails."""
    check: Check | None = None
    """None for a rule that something else reports, such as a reader."""
    topic: str = ""
    """The title that the docs list it under, where that is not the docstring of the module of `check`."""


RULES: dict[str, Rule] = {}  # filled once, as the topics are imported


def declare(*rules: Rule) -> None:
    """Register rules that are reported elsewhere, so that they can be explained and ignored."""
    RULES.update({declared.id: declared for declared in rules})


def rule(
    id: str,
    severity: Severity,
    *,
    bad: str,
    good: str,
    source: str = "",
    mode: Mode | None = None,
    on: str | None = None,
    firm: bool = False,
    form: ExampleForm = CONFIG,
    environment: Mapping[str, str] | None = None,
) -> Callable[[Check], Check]:
    """Register a generator of findings, whose docstring is the explanation. The arguments are `Rule`'s fields."""

    def register(check: Check) -> Check:
        declare(Rule(id, severity, bad, good, check.__doc__ or "", source, mode, on, firm, form, environment, check))
        return check

    return register
