"""Every rule. A module's docstring is its topic."""

from __future__ import annotations

from ipuopts.rules import (
    batching,
    devices,
    distributed,
    environment,
    execution,
    memory,
    numerics,
    raw_keys,
    scheduling,
    session,
)
from ipuopts.rules.rule import RULES, Rule

CHECKS = [rule for rule in RULES.values() if rule.check is not None]

__all__ = [
    "CHECKS",
    "batching",
    "devices",
    "distributed",
    "environment",
    "every_rule",
    "execution",
    "memory",
    "numerics",
    "raw_keys",
    "scheduling",
    "session",
]


def every_rule() -> dict[str, Rule]:
    """Return the rules by name, with those that the readers report, which a check has no need to import."""
    from ipuopts.rules import reading  # noqa: F401

    return RULES
