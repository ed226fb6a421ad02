"""Edits for text that has one value on a line and is no YAML: TOML, setter calls, and calls in a YAML string."""

from __future__ import annotations

import json
import re
from typing import Iterator

from ipuopts.fix.file_text import Position, TextEdit
from ipuopts.values import thaw

_LITERAL = re.compile(r"""\[[^\[\]]*\]|"[\w .-]*"|'[\w .-]*'|(?<![\w.])(?:\d[\d_.]*|[Tt]rue|[Ff]alse)(?!\w)""")
_UP_TO_A_COMMENT = re.compile(r"""(?:[^"'#]|"[^"]*"|'[^']*')*(?=#)""")


def replacements(line: str, at: Position, value: object) -> Iterator[list[TextEdit]]:
    """Yield an edit for each literal of the line that might be the value. Reading the result tells which is."""
    for literal in _LITERAL.finditer(line, at.column - 1):
        start, end = Position(at.line, literal.start() + 1), Position(at.line, literal.end() + 1)
        for text in dict.fromkeys((json.dumps(thaw(value)), repr(thaw(value)))):  # as TOML spells it, and as Python
            yield [TextEdit(start, end, text)]


def deletion(line: str, at: Position) -> list[TextEdit]:
    """Delete a line, but for its comment."""
    code = _UP_TO_A_COMMENT.match(line)
    end = Position(at.line, code.end() + 1) if code else Position(at.line + 1, 1)
    return [TextEdit(Position(at.line, 1), end)]


def toml_additions(line: str, at: Position, key: str, value: object) -> Iterator[list[TextEdit]]:
    """Add a key below another of the same table, or else above it, since a list can go on for several lines."""
    start, end, pair = Position(at.line, 1), Position(at.line, len(line) + 1), f"{key} = {json.dumps(thaw(value))}"
    yield [TextEdit(end, end, f"\n{pair}")]
    yield [TextEdit(start, start, f"{pair}\n")]


def renaming(line: str, at: Position, old: str, new: str) -> Iterator[list[TextEdit]]:
    """Yield an edit for each place in the line that spells `old`, the nearest to `at` first."""
    places = [match.start() + 1 for match in re.finditer(re.escape(old), line)]
    for column in sorted(places, key=lambda column: abs(column - at.column)):
        yield [TextEdit(Position(at.line, column), Position(at.line, column + len(old)), new)]
