"""Every rule. A module's docstring is its topic."""

from __future__ import annotations

# Importing a topic registers its rules, and findings come in this order.
# isort: off
from ipuopts.rules import (  # noqa: F401
    batching,
    host_io,
    forced_flags,
    devices,
    targets,
    distributed,
    environment,
    execution,
    phases,
    maps,
    memory,
    locations,
    numerics,
    optimizer,
    raw_keys,
    recomputation,
    scheduling,
    session,
)

# isort: on
from ipuopts.diagnostics import MODES, Mode
from ipuopts.rules.rule import RULES, Check, Rule

# The rules that run on each mode's settings.
CHECKS: dict[Mode, list[tuple[Rule, Check]]] = {
    mode: [(one, one.check) for one in RULES.values() if one.check is not None and one.mode in (None, mode)]
    for mode in MODES
}


def every_rule() -> dict[str, Rule]:
    """Return the rules by name, with those of the readers and of the trace, which a check has no need to import."""
    from ipuopts.rules import reading, traced  # noqa: F401

    return RULES
