"""Edit a file's bytes by line and column, and leave its encoding, byte-order mark and line ends as they are."""

from __future__ import annotations

import codecs
import difflib
import json
import re
from typing import Iterable, Iterator, NamedTuple

_BYTE_ORDER_MARK = "\ufeff"
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_TOKEN = re.compile(r"[\w.]+|\r\n|.", re.DOTALL)


class Position(NamedTuple):
    """A place between two characters. Both numbers count from 1."""

    line: int
    column: int


class TextEdit(NamedTuple):
    """Put `text` in place of what stands from `start` up to, but not including, `end`."""

    start: Position
    end: Position
    text: str = ""


def lines_of(data: bytes) -> list[str]:
    """Return a file's lines, each with its own ending. The first holds any byte-order mark."""
    return _LINE.findall(data.decode(*_codec_of(data)))


def _lines_by_column(data: bytes) -> list[str]:
    """Columns are counted from after the byte-order mark."""
    lines = lines_of(data)
    return [line.lstrip(_BYTE_ORDER_MARK) for line in lines[:1]] + lines[1:]


def edited(data: bytes, edits: Iterable[TextEdit]) -> bytes:
    """Return the file with edits that do not overlap. A line break in an edit becomes the file's own kind."""
    codec = _codec_of(data)
    text, lines = data.decode(*codec), _lines_by_column(data)
    starts = [len(text) - len(text.lstrip(_BYTE_ORDER_MARK))]
    for line in lines:
        starts.append(starts[-1] + len(line))
    ending = re.search(r"\r\n|\r|\n", text)
    pieces, done = [], 0
    for edit in sorted(edits):
        start, end = (starts[min(at.line - 1, len(lines))] + at.column - 1 for at in (edit.start, edit.end))
        pieces += [text[done:start], edit.text.replace("\n", ending[0] if ending else "\n")]
        done = max(done, end)
    return "".join([*pieces, text[done:]]).encode(*codec)


def edits_between(old: bytes, new: bytes) -> Iterator[TextEdit]:
    """Yield the edits that turn one version of a file into another, each as short as whole words allow."""
    before, after = _lines_by_column(old), _lines_by_column(new)
    for kind, first, last, new_first, new_last in difflib.SequenceMatcher(None, before, after).get_opcodes():
        if kind == "equal":
            continue
        removed, added = _TOKEN.findall("".join(before[first:last])), _TOKEN.findall("".join(after[new_first:new_last]))
        kept = []
        while removed and added and removed[-1] == added[-1]:
            del removed[-1], added[-1]
        while removed and added and removed[0] == added[0]:
            kept.append(removed.pop(0))
            del added[0]
        start = _after(Position(first + 1, 1), "".join(kept))
        yield TextEdit(start, _after(start, "".join(removed)), "".join(added))


def _after(start: Position, text: str) -> Position:
    *whole_lines, rest = re.split(r"\r\n|\r|\n", text)
    return Position(start.line + len(whole_lines), len(rest) + (1 if whole_lines else start.column))


def _codec_of(data: bytes) -> tuple[str, str]:
    """Return the codec and error handler that write back the very bytes that they read."""
    encoding: str = json.detect_encoding(data)
    if encoding.startswith("utf-8"):
        return "utf-8", "surrogateescape"
    if encoding in ("utf-16", "utf-32"):  # these would write this machine's byte order, and not the file's
        encoding += "-le" if data.startswith(codecs.BOM_UTF16_LE) else "-be"
    return encoding, "surrogatepass"
