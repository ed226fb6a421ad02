"""Every rule. A module's docstring is its topic."""

from __future__ import annotations

from ipuopts.checker.rules.rule import RULES, Rule

_TOPICS = (
    "batching devices distributed environment execution maps memory numerics optimizer raw_keys scheduling session"
)
for _topic in _TOPICS.split():
    __import__(f"{__name__}.{_topic}")

CHECKS = [rule for rule in RULES.values() if rule.check is not None]


def every_rule() -> dict[str, Rule]:
    """Return the rules by name, with those that the readers report, which a check has no need to import."""
    from ipuopts.checker.rules import reading  # noqa: F401

    return RULES
