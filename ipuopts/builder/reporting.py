"""How findings reach a script: errors are raised, warnings issued and notes logged."""

from __future__ import annotations

from typing import Iterable

from ipuopts.diagnostics import NOTE, ConfigError, Diagnostic, errors_in
from ipuopts.diagnostics import log as log
from ipuopts.diagnostics import warn as warn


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
