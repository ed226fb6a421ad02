"""The edits behind each finding's fixes, for tools that apply them one at a time, such as editors."""

from __future__ import annotations

from typing import Iterable, NamedTuple

from ipuopts.diagnostics import Diagnostic
from ipuopts.fix.file_text import TextEdit, edits_between
from ipuopts.fix.repairs import Repair, repairs_of
from ipuopts.fix.workspace import Workspace

# To try an edit is to read the files again, so the work is findings times bytes. This much takes a few seconds.
_MOST_BYTES_REREAD = 2**18


class Offer(NamedTuple):
    """One fix, as edits of the files as they stand."""

    fix: str
    changes: list[str]
    """What it changes about the training. A fix that changes nothing there is safe."""
    edits: dict[str, list[TextEdit]]
    """By the file's path."""


def offers_for(workspace: Workspace, findings: Iterable[Diagnostic]) -> dict[Diagnostic, list[Offer]]:
    """Return the offers for as many of the findings as the budget allows, from the first on."""
    configs = workspace.configs()
    budget, offers = _MOST_BYTES_REREAD, {}
    for finding in findings:
        if finding.config in configs:
            budget -= len(workspace.content_of(finding.file) or b"")
            if budget < 0:
                break
            repairs = repairs_of(workspace, finding.config, finding)
            offers[finding] = [_offer(workspace, repair) for repair in repairs]
    return offers


def _offer(workspace: Workspace, repair: Repair) -> Offer:
    edits = {
        path: list(edits_between(workspace.contents[path], data))
        for path, data in repair.result.contents.items()
        if data != workspace.contents[path]
    }
    changes = dict.fromkeys(change for of_config in repair.changes.values() for change in of_config)
    return Offer(repair.wording, list(changes), edits)
