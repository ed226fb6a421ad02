"""Diagnostics as SARIF, which code scanning services read."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Mapping, Sequence
from urllib.parse import quote

from ipuopts import __version__
from ipuopts.checker.rules import every_rule
from ipuopts.diagnostics import Diagnostic
from ipuopts.report.machine import as_json, full_message, in_checkout


def sarif(diagnostics: Sequence[Diagnostic], fixes: Mapping[Diagnostic, Sequence[object]] | None = None) -> str:
    """Return a SARIF 2.1.0 log. `fixes` holds SARIF fix objects, for the findings that have any."""
    rules = every_rule()
    driver = {
        "name": "ipuopts",
        "version": __version__,
        "rules": [
            {"id": name, "fullDescription": {"text": " ".join(rules[name].doc.split())}}
            for name in dict.fromkeys(found.rule for found in diagnostics)
        ],
    }
    results = [_result(found, (fixes or {}).get(found, ())) for found in diagnostics]
    run = {"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": results}
    return as_json({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]})


def uri_of(file: str) -> str:
    """Return a file's address in a SARIF log: relative, if it is below the working folder."""
    path = Path(in_checkout(file))
    return path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))


def _result(found: Diagnostic, fixes: Sequence[object]) -> dict[str, object]:
    result: dict[str, object] = {
        "ruleId": found.rule,
        "level": found.severity,
        "message": {"text": full_message(found)},
    }
    if found.file:
        region = {"startLine": found.line or 1, "startColumn": found.column or 1}
        result["locations"] = [
            {"physicalLocation": {"artifactLocation": {"uri": uri_of(found.file)}, "region": region}}
        ]
    if fixes:
        result["fixes"] = fixes
    return result
