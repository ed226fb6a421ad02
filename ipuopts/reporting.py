"""How findings reach a script: errors are raised, warnings issued and notes logged."""

from __future__ import annotations

import logging
import sys
import warnings
from typing import Callable, Iterable

from ipuopts.diagnostics import NOTE, ConfigError, ConfigWarning, Diagnostic, errors_in

log = logging.getLogger("ipuopts")
listeners: list[Callable[[Diagnostic], None]] = []
"""Each hears of every finding that a script is warned of, whichever warnings the script filters out."""


def report(diagnostics: Iterable[Diagnostic]) -> None:
    """Raise the errors, or else issue the warnings and log the notes."""
    found = list(diagnostics)
    if errors_in(found):
        raise ConfigError(errors_in(found))
    for diagnostic in found:
        if diagnostic.severity == NOTE:
            log.info("%s", diagnostic)
        else:
            warn(str(diagnostic), diagnostic)


def warn(message: str, diagnostic: Diagnostic | None = None) -> None:
    """Warn at the first caller outside this package."""
    if diagnostic is not None:
        for listener in listeners:
            listener(diagnostic)
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("ipuopts."):
        level, frame = level + 1, frame.f_back
    warning = ConfigWarning(message)
    warning.diagnostic = diagnostic
    warnings.warn(warning, stacklevel=level)
