"""Diagnostics for other programs: JSON, GitHub annotations, SARIF and JUnit."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Iterable, NamedTuple, Sequence
from urllib.parse import quote
from xml.etree import ElementTree

from ipuopts import __version__
from ipuopts.checker.rules import every_rule
from ipuopts.diagnostics import NOTE, Diagnostic
from ipuopts.wording import printable


def as_json(data: object) -> str:
    """JSON has no infinity or NaN, so those become the text that a config takes."""
    words = {"Infinity": ".inf", "-Infinity": "-.inf", "NaN": ".nan"}
    return json.dumps(json.loads(json.dumps(data, default=str), parse_constant=words.get), indent=2) + "\n"


def _full_message(found: Diagnostic) -> str:
    return "\n".join(map(printable, [found.message, *found.help]))


def _in_checkout(file: str) -> str:
    """Return a path as CI systems match it to the repository: relative, if it is below the working folder."""
    path = os.path.abspath(file)
    return os.path.relpath(path) if path.startswith(os.path.join(os.getcwd(), "")) else path


def github(diagnostics: Iterable[Diagnostic]) -> str:
    """Return a workflow command for each finding, which GitHub shows beside the line."""

    def escaped(text: object, special: str = "%\r\n") -> str:
        return "".join(f"%{ord(letter):02X}" if letter in special else letter for letter in str(text))

    lines = []
    for found in diagnostics:
        file = found.file and printable(_in_checkout(found.file))
        fields = {"file": file, "line": found.line, "col": found.column, "title": found.rule}
        properties = ",".join(name + "=" + escaped(value, "%\r\n:,") for name, value in fields.items() if value)
        level = "notice" if found.severity == NOTE else found.severity
        lines.append(f"::{level} {properties}::{escaped(_full_message(found))}\n")
    return "".join(lines)


def sarif(diagnostics: Sequence[Diagnostic]) -> str:
    """Return a SARIF 2.1.0 log."""
    rules = every_rule()
    driver = {
        "name": "ipuopts",
        "version": __version__,
        "rules": [
            {"id": name, "fullDescription": {"text": " ".join(rules[name].doc.split())}}
            for name in dict.fromkeys(found.rule for found in diagnostics)
        ],
    }
    run = {"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": list(map(_result, diagnostics))}
    return as_json({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]})


def _result(found: Diagnostic) -> dict[str, object]:
    result: dict[str, object] = {
        "ruleId": found.rule,
        "level": found.severity,
        "message": {"text": _full_message(found)},
    }
    if found.file:
        path = Path(_in_checkout(found.file))
        uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
        region = {"startLine": found.line or 1, "startColumn": found.column or 1}
        result["locations"] = [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}]
    return result


class Case(NamedTuple):
    """One JUnit test case. `verdict` is "failure", "error" (it could not be checked), or empty for a pass."""

    config: str
    mode: str
    verdict: str = ""
    message: str = ""
    text: str = ""
    seconds: float = 0.0


def junit(suite_name: str, cases: Sequence[Case]) -> str:
    """Return one JUnit suite."""
    counts = {f"{verdict}s": str(sum(case.verdict == verdict for case in cases)) for verdict in ("failure", "error")}
    root = ElementTree.Element("testsuites", counts, tests=str(len(cases)))
    suite = ElementTree.SubElement(root, "testsuite", root.attrib, name=suite_name)
    for case in cases:
        names = {"classname": printable(case.config), "name": case.mode, "time": f"{case.seconds:.3f}"}
        element = ElementTree.SubElement(suite, "testcase", names)
        text = "\n".join(map(printable, case.text.split("\n")))
        if case.verdict:
            ElementTree.SubElement(element, case.verdict, message=printable(case.message)).text = text
        elif text:
            ElementTree.SubElement(element, "system-out").text = text
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root).decode("ascii") + "\n"
