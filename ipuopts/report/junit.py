"""Results as JUnit XML, which CI systems show as tests."""

from __future__ import annotations

from typing import NamedTuple, Sequence
from xml.etree import ElementTree

from ipuopts.wording import printable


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
    verdicts = [case.verdict for case in cases]
    counts = {"failures": str(verdicts.count("failure")), "errors": str(verdicts.count("error"))}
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
