"""A config as a notebook displays it: its batch and IPUs, then each value with its origin."""

from __future__ import annotations

import html
from typing import Callable, Iterable, Mapping

from ipuopts.diagnostics import Origin
from ipuopts.redaction import without_secrets
from ipuopts.wording import printable, shown

_LEFT = 'style="text-align: left"'


def as_html(
    name: str, summary: str, given: Mapping[str, object], extra: Mapping[str, object], origin: Callable[[str], Origin]
) -> str:
    """Return a table of the options that were given, and of the application's own keys."""

    def rows(values: Mapping[str, object]) -> str:
        return "".join(_row("td", (key, shown(without_secrets(values[key], key)), str(origin(key)))) for key in values)

    head, body = _row("th", ("Key", "Value", "From")), rows(given)
    if extra:
        body += f'<tr><th colspan="3" {_LEFT}>Passed through to the application</th></tr>' + rows(extra)
    return f"<p>{_text(name)}: {summary}</p>\n<table>\n<thead>{head}</thead>\n<tbody>\n{body}</tbody>\n</table>"


def _row(tag: str, cells: Iterable[str]) -> str:
    return (
        "<tr>" + "".join(f"<{tag} {_LEFT}>{_text(cell) if tag == 'td' else cell}</{tag}>" for cell in cells) + "</tr>\n"
    )


def _text(text: str) -> str:
    """MathJax leaves `code` alone, so a path with two dollar signs stays a path."""
    return f"<code>{html.escape(printable(text))}</code>"
