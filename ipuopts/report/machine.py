"""Diagnostics for other programs: JSON and GitHub annotations."""

from __future__ import annotations

import json
import os
from typing import Iterable

from ipuopts.diagnostics import NOTE, Diagnostic
from ipuopts.wording import printable


def as_json(data: object) -> str:
    """JSON has no infinity or NaN, so those become the text that a config takes."""
    words = {"Infinity": ".inf", "-Infinity": "-.inf", "NaN": ".nan"}
    return json.dumps(json.loads(json.dumps(data, default=str), parse_constant=words.get), indent=2) + "\n"


def full_message(found: Diagnostic) -> str:
    """Return a finding's message, with its details and fixes on further lines."""
    return "\n".join(map(printable, [found.message, *found.help]))


def in_checkout(file: str) -> str:
    """Return a path as CI systems match it to the repository: relative, if it is below the working folder."""
    path = os.path.abspath(file)
    return os.path.relpath(path) if path.startswith(os.path.join(os.getcwd(), "")) else path


def github(diagnostics: Iterable[Diagnostic]) -> str:
    """Return a workflow command for each finding, which GitHub shows beside the line."""

    def escaped(text: object, special: str = "%\r\n") -> str:
        return "".join(f"%{ord(letter):02X}" if letter in special else letter for letter in str(text))

    lines = []
    for found in diagnostics:
        file = found.file and printable(in_checkout(found.file))
        fields = {"file": file, "line": found.line, "col": found.column, "title": found.rule}
        properties = ",".join(name + "=" + escaped(value, "%\r\n:,") for name, value in fields.items() if value)
        level = "notice" if found.severity == NOTE else found.severity
        lines.append(f"::{level} {properties}::{escaped(full_message(found))}\n")
    return "".join(lines)
