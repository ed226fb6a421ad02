"""Diagnostics for a person at a terminal."""

from __future__ import annotations

import os
from typing import Iterable, Sequence, TextIO

from ipuopts import notebooks
from ipuopts.diagnostics import ERROR, NOTE, WARNING, ConfigError, Diagnostic
from ipuopts.rules.checking import Checker
from ipuopts.sources.text import read_text
from ipuopts.wording import counted, listed, printable

_COLOURS = {ERROR: "1;31", WARNING: "1;33", NOTE: "36", "place": "1", "faint": "2"}
_WIDEST_EXCERPT = 110
_MOST_SKIPPED_LISTED = 5


def wants_colour(stream: TextIO) -> bool:
    """Say whether the stream is a terminal that has not asked to go without colour."""
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def render(diagnostics: Iterable[Diagnostic], colour: bool = False) -> str:
    """Return each finding with its line of the file, and its fixes."""

    def paint(text: str, style: str) -> str:
        return f"\033[{_COLOURS[style]}m{text}\033[0m" if colour else text

    lines = SourceLines()
    out = []
    for found in diagnostics:
        place = paint(printable(found.place) + ":", "place") + " " if found.place else ""
        label, rule = paint(found.severity + ":", found.severity), paint(f"[{found.rule}]", "faint")
        out.append(f"{place}{label} {printable(found.message)} {rule}")
        if found.file and found.line and found.severity != NOTE:
            text = lines.line(found.file, found.line)
            source, indent = _excerpt(text, found.column or len(text) - len(text.lstrip()) + 1)
            if source.strip():
                out.append(paint(f"   {found.line} | ", "faint") + source)
                out.append(
                    paint(f"   {' ' * len(str(found.line))} | ", "faint") + " " * indent + paint("^", found.severity)
                )
        out += ["   " + printable(line) for line in found.help]
    return "".join(line + "\n" for line in out)


class SourceLines:
    """The lines of the files that findings point at. Each file is read once."""

    def __init__(self) -> None:
        self._files: dict[str, _Lines] = {}

    def line(self, path: str, number: int) -> str:
        """Return a line, or nothing if it cannot be had."""
        if path not in self._files:
            self._files[path] = _Lines(_text_of(path))
        return self._files[path].line(number)


def _text_of(path: str) -> str:
    try:
        if cell := notebooks.cell_named(path):
            return notebooks.code_cells(cell[0]).get(cell[1], "")
        return read_text(path) if os.path.isfile(path) else ""
    except (ConfigError, notebooks.UnreadableNotebook):
        return ""


class _Lines:
    """Finds lines without splitting the text, which may hold millions of them."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._number, self._start = 1, 0

    def line(self, number: int) -> str:
        if number < self._number:
            self._number, self._start = 1, 0
        if number - self._number > 1_000_000:
            return ""
        while self._number < number:
            end = self._text.find("\n", self._start)
            if end < 0:
                return ""
            self._number, self._start = self._number + 1, end + 1
        end = self._text.find("\n", self._start)
        return self._text[self._start : end if end >= 0 else None]


def _excerpt(line: str, column: int) -> tuple[str, int]:
    """Return the part of a line round a column, and how far in the column then is."""
    start = max(0, column - 1 - _WIDEST_EXCERPT // 2) if len(line) > _WIDEST_EXCERPT else 0
    end = start + _WIDEST_EXCERPT
    before, after = printable(line[start : column - 1]), printable(line[column - 1 : end])
    if start:
        before = "..." + before
    if len(line) > end:
        after += "..."
    return before + after, len(before)


def tally(diagnostics: Sequence[Diagnostic]) -> str:
    """Count the findings of each severity."""
    counts = {level: sum(found.severity == level for found in diagnostics) for level in (ERROR, WARNING, NOTE)}
    return ", ".join(counted(count, level) for level, count in counts.items())


def summary(checker: Checker) -> str:
    """Say what was checked, what was not, and that nothing was compiled."""
    checked = [(name, mode) for name, mode in checker.results if mode is not None]
    modes = listed(dict.fromkeys(mode for _, mode in checked))
    configs = counted(len({name for name, _ in checked}), "config")
    lines = [
        f"Checked {configs}{f' for {modes}' if modes else ''}: {tally(checker.diagnostics)}. Nothing was compiled."
    ]
    if checker.missing_facts:
        facts = [f"{fact} ({counted(len(names), 'config')})" for fact, names in sorted(checker.missing_facts.items())]
        lines.append(f"Some checks did not run, since they need what the config does not state: {listed(facts)}.")
    if checker.skipped:
        names = checker.skipped[:_MOST_SKIPPED_LISTED]
        if len(checker.skipped) > len(names):
            names.append(f"{len(checker.skipped) - len(names)} more")
        lines.append(f"Not checked: {listed(names)}.")
    return "".join(printable(line) + "\n" for line in lines)


def table(rows: Sequence[Sequence[str]], indent: str = "", widest: int = 60) -> str:
    """Align columns. A cell wider than `widest` pushes its own row along, and not the whole column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max((len(cell) for cell in column if len(cell) <= widest), default=0) for column in zip(*cells)]
    return "".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in cells)
