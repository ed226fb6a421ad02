"""Findings about options that went unread. A builder warns of them, and `check` and `show` fail on them."""

from __future__ import annotations

from typing import Iterable

from ipuopts.diagnostics import ERROR, WARNING, Diagnostic

_UNCHECKED = "what goes unread is neither checked nor built"


def as_unread(finding: Diagnostic) -> Diagnostic:
    """Mark a finding as one that no check may pass."""
    return finding.replace(severity=WARNING, details=(*finding.details, _UNCHECKED))


def is_unread(finding: Diagnostic) -> bool:
    """Say whether a finding has that mark."""
    return _UNCHECKED in finding.details


def failing_unread(findings: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Return the findings as a check reports them, with each of the marked ones as an error."""
    return [finding.replace(severity=ERROR) if is_unread(finding) else finding for finding in findings]
