"""Diagnostics as SARIF, with every property that GitHub's code scanning requires."""

from __future__ import annotations

import hashlib
import os
import re
from collections import Counter
from pathlib import Path
from typing import Mapping, Sequence
from urllib.parse import quote

from ipuopts import __version__
from ipuopts.diagnostics import Diagnostic
from ipuopts.report.machine import as_json, full_message, in_checkout
from ipuopts.report.reference import explain_rule
from ipuopts.report.text import SourceLines
from ipuopts.rules.every import RULES
from ipuopts.rules.rule import Rule

_LONGEST_DESCRIPTION = 1024  # GitHub's limit
_UP_TO_A_COMMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|(?!\s+#|\s*$).)*""")


def sarif(
    diagnostics: Sequence[Diagnostic],
    fixes: Mapping[Diagnostic, Sequence[object]] | None = None,
    source: str = os.curdir,
) -> str:
    """Return a SARIF 2.1.0 log. `fixes` holds SARIF fix objects, for the findings that have any.

    GitHub refuses a whole log for one result with no location. So a finding that stands in no file, as one on an
    override does, is put at the top of its config's file, or else of the `source` that was checked.
    """
    rules = [_descriptor(RULES[name]) for name in dict.fromkeys(found.rule for found in diagnostics)]
    lines = SourceLines()
    occurrences: Counter[str] = Counter()
    results = []
    for found in diagnostics:
        file = found.file or _file_of(found.config or source)
        line = lines.line(found.file, found.line or 1) if found.file else ""
        result = _result(found, file, line, (fixes or {}).get(found, ()))
        # An alert keeps its identity while lines are added above it.
        identity = repr((found.rule, found.key, uri_of(file), line.strip()))
        occurrences[identity] += 1
        digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        results.append(
            {**result, "partialFingerprints": {"primaryLocationLineHash": f"{digest}:{occurrences[identity]}"}}
        )
    driver = {"name": "ipuopts", "version": __version__, "rules": rules}
    run = {"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": results}
    return as_json({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]})


def uri_of(file: str) -> str:
    """Return a file's address in a SARIF log: relative, if it is below the working folder."""
    path = Path(in_checkout(file))
    return path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))


def _descriptor(rule: Rule) -> dict[str, object]:
    description = " ".join(rule.doc.split())[:_LONGEST_DESCRIPTION]
    return {
        "id": rule.id,
        "shortDescription": {"text": re.split(r"(?<=\.) ", description)[0]},
        "fullDescription": {"text": description},
        "help": {"text": explain_rule(rule)},
        "defaultConfiguration": {"level": rule.severity},
    }


def _file_of(source: str) -> str:
    """A source may name an entry, as `configs.yml:pod16` does."""
    return source if os.path.exists(source) else source.rpartition(":")[0] or source


def _result(found: Diagnostic, file: str, line: str, fixes: Sequence[object]) -> dict[str, object]:
    place = {"artifactLocation": {"uri": uri_of(file)}, "region": _region(found, line)}
    result: dict[str, object] = {
        "ruleId": found.rule,
        "level": found.severity,
        "message": {"text": full_message(found)},
        "locations": [{"physicalLocation": place}],
    }
    if fixes:
        result["fixes"] = fixes
    return result


def _region(found: Diagnostic, line: str) -> dict[str, int]:
    """Return the span from the finding's column to the end of its line, less any comment."""
    number, column = found.line or 1, found.column or 1
    span = _UP_TO_A_COMMENT.match(line[column - 1 :][:4096])
    return {
        "startLine": number,
        "startColumn": column,
        "endLine": number,
        "endColumn": column + (span.end() if span else 0),
    }
