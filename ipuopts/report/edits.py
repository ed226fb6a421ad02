"""The edits behind a finding's fixes, as JSON and SARIF carry them."""

from __future__ import annotations

from ipuopts.fix.file_text import TextEdit
from ipuopts.fix.repairs import Offer
from ipuopts.report.machine import in_checkout
from ipuopts.report.sarif import uri_of


def json_edit(offer: Offer) -> dict[str, object]:
    """Return one way to mend a finding, for `--format json`."""
    replacements = [
        {"file": in_checkout(path), "start": edit.start._asdict(), "end": edit.end._asdict(), "text": edit.text}
        for path, edits in offer.edits.items()
        for edit in edits
    ]
    return {"fix": offer.fix, "safe": not offer.changes, "changes": offer.changes, "replacements": replacements}


def sarif_fix(offer: Offer) -> dict[str, object]:
    """Return the same as a SARIF fix object."""
    description = f"{offer.fix} (changes {', '.join(offer.changes)})" if offer.changes else offer.fix
    changes = [
        {"artifactLocation": {"uri": uri_of(path)}, "replacements": [_sarif_replacement(edit) for edit in edits]}
        for path, edits in offer.edits.items()
    ]
    return {"description": {"text": description}, "artifactChanges": changes, "properties": {"safe": not offer.changes}}


def _sarif_replacement(edit: TextEdit) -> dict[str, object]:
    region = {
        "startLine": edit.start.line,
        "startColumn": edit.start.column,
        "endLine": edit.end.line,
        "endColumn": edit.end.column,
    }
    return {"deletedRegion": region, "insertedContent": {"text": edit.text}}
