"""Live progress: one line that is redrawn on a terminal, and a line now and then in a CI log."""

from __future__ import annotations

import contextlib
import shutil
import time
from typing import Sequence, TextIO

from ipuopts.compile import formats
from ipuopts.compile.child import Child
from ipuopts.compile.results import Task
from ipuopts.report.text import wants_colour

_SECONDS_BETWEEN_REDRAWS = 0.5
_SECONDS_BETWEEN_LINES = 30.0
_CLEAR_LINE = "\r\033[K"


class Progress:
    """Tells a stream how far the tasks are."""

    def __init__(self, stream: TextIO, tasks: Sequence[Task]) -> None:
        self._stream, self._tasks = stream, tasks
        self._redraws = wants_colour(stream)
        self._shown_at = time.monotonic()

    def say(self, text: str) -> None:
        """Write a line that stays, after the count of finished tasks."""
        done = sum(task.result is not None for task in self._tasks)
        self._write(f"[{done}/{len(self._tasks)}] {text}\n")

    def show(self, running: Sequence[Child]) -> None:
        """Say what the running compiles are doing, unless that was said a moment ago."""
        interval = _SECONDS_BETWEEN_REDRAWS if self._redraws else _SECONDS_BETWEEN_LINES
        if time.monotonic() - self._shown_at < interval:
            return
        self._shown_at = time.monotonic()
        lines = [
            f"{child.task.label}: {child.activity}, {formats.duration(child.seconds)}"
            for child in running
            if child.task.result is None
        ]
        if self._redraws:
            self._write("; ".join(lines)[: shutil.get_terminal_size().columns - 1])
        else:
            for line in lines:
                self.say(line)

    def clear(self) -> None:
        """Remove the line that is redrawn."""
        self._write("")

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):  # a closed terminal must not cost hours of compiling
            self._stream.write(_CLEAR_LINE + text if self._redraws else text)
            self._stream.flush()
