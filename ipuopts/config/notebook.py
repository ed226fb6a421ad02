"""A config as a notebook displays it: its batch and IPUs, then each value with its origin."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING, Iterable, Mapping

from ipuopts.redaction import without_secrets
from ipuopts.wording import counted, printable, shown

if TYPE_CHECKING:
    from ipuopts.config import Config

_LEFT = 'style="text-align: left"'


def as_html(config: Config) -> str:
    """Return a table of the options that were given, and of the application's own keys."""
    rows = _rows(config, config.given)
    if config.extra:
        rows.append(f'<tr><th colspan="3" {_LEFT}>Passed through to the application</th></tr>')
        rows += _rows(config, config.extra)
    summary = (
        f"global batch {config.global_batch_size}, {counted(config.samples_per_step, 'sample')} a step, "
        f"{counted(config.total_ipus, 'IPU')} = {counted(config.replicas, 'replica')} x "
        f"{counted(config.ipus_per_replica, 'IPU')}"
    )
    head = _row("th", ("Key", "Value", "From"))
    return (
        f"<p>{_text(config.name or 'Config')}: {summary}</p>\n"
        f"<table>\n<thead>{head}</thead>\n<tbody>\n{''.join(rows)}</tbody>\n</table>"
    )


def _rows(config: Config, values: Mapping[str, object]) -> list[str]:
    return [_row("td", (key, shown(without_secrets(values[key], key)), str(config.origin(key)))) for key in values]


def _row(tag: str, cells: Iterable[str]) -> str:
    return (
        "<tr>" + "".join(f"<{tag} {_LEFT}>{_text(cell) if tag == 'td' else cell}</{tag}>" for cell in cells) + "</tr>\n"
    )


def _text(text: str) -> str:
    """MathJax leaves `code` alone, so a path with two dollar signs stays a path."""
    return f"<code>{html.escape(printable(text))}</code>"
