"""The log folder: a log for each compile, and the results so far."""

from __future__ import annotations

import os
import re
from typing import Sequence

from ipuopts.compile import formats
from ipuopts.compile.results import Task
from ipuopts.files import write_atomically

RESULTS_FILE = "compile-results.json"
_LONGEST_NAME = 100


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
        name, number = f"{slug}.{task.mode}.log", 1
        while name.lower() in self._taken:  # some file systems ignore case
            number += 1
            name = f"{slug}.{task.mode}.{number}.log"
        self._taken.add(name.lower())
        return os.path.join(self._path, name)

    def record(self, task: Task) -> None:
        """Save a task's new result, and end its log with it."""
        self.save()
        if task.log:
            with open(task.log, "a", encoding="utf-8") as log:
                log.write(f"\nipuopts: {formats.headline(task)}\n")

    def save(self) -> None:
        """Write the results so far."""
        write_atomically(os.path.join(self._path, RESULTS_FILE), formats.as_json(self._tasks).encode())
