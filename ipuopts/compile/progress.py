"""What shows while compiles run: the log folder, and a progress line."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import time
from typing import Sequence, TextIO

from ipuopts.compile import formats
from ipuopts.compile.child import Child
from ipuopts.compile.results import Task
from ipuopts.files import write_atomically
from ipuopts.report.text import wants_colour

RESULTS_FILE = "compile-results.json"
_LONGEST_NAME = 100
_SECONDS_BETWEEN_REDRAWS = 0.5
_SECONDS_BETWEEN_LINES = 30.0
_CLEAR_LINE = "\r\033[K"


class LogFolder:
    """Keeps the results file current, so that a command that is killed leaves what it had found."""

    def __init__(self, path: str, tasks: Sequence[Task]) -> None:
        self._path, self._tasks = path, tasks
        self._taken: set[str] = set()

    def create(self) -> None:
        """Make the folder, and save the results that the static check has settled."""
        os.makedirs(self._path, exist_ok=True)
        self.save()

    def new_log(self, task: Task) -> str:
        """Return a path inside the folder that no other task has, whatever the config is called."""
        slug = re.sub(r"[^A-Za-z0-9_.]+", "-", task.name)[-_LONGEST_NAME:].strip("-.") or "config"
        slug += f".{task.mode}" if task.mode else ""
        if task.changes is not None:  # a search that is resumed must not write over the logs that it recalls
            slug += ".search-" + hashlib.sha256(repr(task.changes).encode()).hexdigest()[:6]
        name, number = f"{slug}.log", 1
        while name.lower() in self._taken:  # some file systems ignore case
            number += 1
            name = f"{slug}.{number}.log"
        self._taken.add(name.lower())
        return os.path.join(self._path, name)

    def record(self, task: Task) -> None:
        """Save a task's new result, and end its log with it."""
        self.save()
        if task.log and task.work:  # a script goes on writing after one of its compiles
            with open(task.log, "a", encoding="utf-8") as log:
                log.write(f"\nipuopts: {formats.headline(task)}\n")

    def save(self, text: str | None = None) -> None:
        """Write the results so far, or a search's last word."""
        write_atomically(os.path.join(self._path, RESULTS_FILE), (text or formats.as_json(self._tasks)).encode())


class Progress:
    """Tells a stream how far the tasks are: one line that is redrawn on a terminal, and a line now and then in CI."""

    def __init__(self, stream: TextIO, tasks: Sequence[Task]) -> None:
        self._stream, self._tasks = stream, tasks
        self._redraws = wants_colour(stream)
        self._shown_at = time.monotonic()
        self.heading = ""
        """What stands before each line in place of the count of finished tasks."""

    def say(self, text: str) -> None:
        """Write a line that stays, after the count of finished tasks."""
        done = sum(task.result is not None for task in self._tasks)
        self._write(f"[{self.heading or f'{done}/{len(self._tasks)}'}] {text}\n")

    def show(self, running: Sequence[Child]) -> None:
        """Say what the running compiles are doing, unless that was said a moment ago."""
        interval = _SECONDS_BETWEEN_REDRAWS if self._redraws else _SECONDS_BETWEEN_LINES
        if time.monotonic() - self._shown_at < interval:
            return
        self._shown_at = time.monotonic()
        lines = [
            f"{child.task.label}{formats.with_changes(child.task)}: {child.activity}, {formats.duration(child.seconds)}"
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
