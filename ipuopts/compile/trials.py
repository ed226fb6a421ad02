"""Run a search: turn its trials into compiles, keep to the budget, and remember each result in case of a kill."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import os
from dataclasses import dataclass, field
from typing import Any, Callable, Collection, Mapping, Sequence

from ipuopts.compile import formats
from ipuopts.compile.levers import OF_THE_MODEL, Changes
from ipuopts.compile.results import (
    COMPILED,
    CRASHED,
    ENDED,
    NO_SDK,
    OUT_OF_MEMORY,
    STREAM_TOO_LARGE,
    ModelFacts,
    Result,
    ScriptWork,
    Task,
    stamp_of,
)
from ipuopts.compile.runner import Runner
from ipuopts.compile.search import Search, Trial, identity
from ipuopts.config import Config
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import INFERENCE, Mode
from ipuopts.files import write_atomically
from ipuopts.report.export import complete
from ipuopts.wording import counted

_WORTH_KEEPING = (COMPILED, OUT_OF_MEMORY, STREAM_TOO_LARGE, CRASHED)  # a timeout may go away, and the rest are quick


class Journal:
    """The results of an unfinished search. They are dropped once a file that went into them has changed."""

    def __init__(self, folder: str, subject: object) -> None:
        """`subject` is all else that decides the results, as plain data."""
        digest = hashlib.sha256(repr((subject, os.getcwd(), os.environ.get("PYTHONPATH"))).encode()).hexdigest()
        self._path = os.path.join(folder, f"search-{digest[:16]}.json")
        self._entries: dict[str, Any] = {}
        with contextlib.suppress(OSError, ValueError), open(self._path, encoding="utf-8") as file:
            self._entries = json.load(file)

    def recall(self, key: str, task: Task) -> bool:
        """Give a task the result that it had before, and say whether there was one."""
        entry = self._entries.get(key)
        if entry is None or any(stamp_of(file) != stamp for file, stamp in entry["result"]["files_read"].items()):
            return False
        model = entry["result"]["model"]
        task.result, task.log = Result(**{**entry["result"], "model": model and ModelFacts(**model)}), entry["log"]
        if "current" in entry:
            name, mode, executor, config = entry["current"]
            task.current = Task(name, mode, config and Loader().load(config), log=task.log, executor=executor)
        return True

    def keep(self, key: str, task: Task) -> None:
        result, current = task.result, task.current
        if result is None or result.outcome not in _WORTH_KEEPING or not result.files_read:
            return
        entry: dict[str, Any] = {
            "result": dataclasses.asdict(dataclasses.replace(result, finding=None)),
            "log": task.log,
        }
        if current is not None:
            entry["current"] = current.name, current.mode, current.executor, current.config and complete(current.config)
        self._entries[key] = entry
        with contextlib.suppress(OSError):  # the runner says that the log folder cannot be written
            write_atomically(self._path, json.dumps(self._entries).encode())

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            os.remove(self._path)


@dataclass
class Answer:
    """What a search came to."""

    tasks: list[Task] = field(default_factory=list)
    """For each mode or compile, the trial that compiled, or else the closest."""
    changes: dict[str, Any] | None = None
    """The overrides with which all compile, or None if none were found."""
    compiles: int = 0
    is_out_of_budget: bool = False
    is_interrupted: bool = False


class Searcher:
    """Runs the searches of one command, which share its budget."""

    def __init__(self, runner: Runner, journal: Journal, budget: int, at_once: int, allowed: Collection[str]) -> None:
        self._runner, self._journal, self._budget, self._at_once = runner, journal, budget, at_once
        self._allowed = allowed
        self._answer = Answer()

    def search_config(self, config: Config, modes: Sequence[Mode], task_of: Callable[[Changes, Mode], Task]) -> Answer:
        """Search each mode in turn. `task_of` plans one mode of the source with some overrides."""
        found: dict[str, Any] | None = {}
        for mode in modes:
            # What inference needs must not reach training. The other way round, inference is compiled afterwards.
            prefix = "inference." if mode == INFERENCE and config.mode is None else ""
            if found is not None:
                found = self._search_mode(mode, prefix, found, task_of)
        return self._ended(found)

    def _search_mode(
        self, mode: Mode, prefix: str, found: Changes, task_of: Callable[[Changes, Mode], Task]
    ) -> dict[str, Any] | None:
        def overrides(changes: Changes) -> dict[str, Any]:
            return {**found, **{prefix + key: value for key, value in changes.items()}}

        changes = self._search(lambda changes: task_of(overrides(changes), mode), f"{mode} {identity(found)}", ())
        return None if changes is None else overrides(changes)

    def search_script(self, name: str, work: ScriptWork) -> Answer:
        """Search each of a script's compiles in turn. Those that are settled are then only traced."""
        found: dict[str, Any] = {}
        settled: list[int] = []

        def task_of(changes: Changes) -> Task:
            return Task(name, None, work=dataclasses.replace(work, settled=tuple(settled), changes=changes))

        while True:
            changes = self._search(task_of, str(settled), OF_THE_MODEL)
            last = self._answer.tasks[-1] if self._answer.tasks else None
            if changes is None or last is None or last.current is None:
                has_ended = last is not None and last.result is not None and last.result.outcome == ENDED
                if last is not None and has_ended:
                    last.compiled = [task.parts()[0] for task in self._answer.tasks[:-1]]
                    self._answer.tasks = [last]
                return self._ended(found if has_ended and settled else None)
            last.waiting.clear()  # their turn will come
            prefix = "inference." if settled and last.current.mode == INFERENCE else ""
            found.update({prefix + key: value for key, value in changes.items()})
            settled.append(last.current.executor)

    def _ended(self, changes: dict[str, Any] | None) -> Answer:
        if not self._answer.is_out_of_budget and not self._runner.must_stop:
            self._journal.discard()
        self._answer.changes, self._answer.is_interrupted = changes, self._runner.signal is not None
        return self._answer

    def _search(self, task_of: Callable[[Changes], Task], subject: str, excluded: Collection[str]) -> Changes | None:
        search, answer = Search(self._allowed, excluded), self._answer
        tasks: dict[Trial, Task] = {}
        while not self._runner.must_stop:
            left = self._budget - answer.compiles
            trials = search.next_trials(max(1, min(self._at_once, left)))
            if not trials or left <= 0:
                answer.is_out_of_budget = bool(trials) and not search.has_found
                break
            tasks.update({trial: task_of(trial.changes) for trial in trials})
            self._compile({f"{subject} {identity(trial.changes)}": (trial, tasks[trial]) for trial in trials})
            for trial in trials:
                task = tasks[trial]
                if task.result is not None:
                    trial.config, trial.result = (task.current or task).config, task.result
                    answer.compiles += max(1, task.starts) if _took_a_compile(task) else 0
                    search.record(trial)
        if search.best is None:
            answer.tasks.append(task_of({}))
            return None
        answer.tasks.append(tasks[search.best])
        return search.best.changes if search.has_found else None

    def _compile(self, trials: Mapping[str, tuple[Trial, Task]]) -> None:
        self._runner.progress.heading = f"{self._answer.compiles} of at most {counted(self._budget, 'compile')} done"
        keys = {id(task): key for key, (_, task) in trials.items()}
        for key, (trial, task) in trials.items():
            task.changes = trial.changes
            if task.result is not None or self._journal.recall(key, task):
                self._runner.progress.say(formats.headline(task) + (" (from before)" if task.log else ""))
        tasks = [task for _, task in trials.values()]
        self._runner.run(tasks, self._at_once, lambda task: self._journal.keep(keys[id(task)], task))


def _took_a_compile(task: Task) -> bool:
    has_reached_it = task.current is not None if isinstance(task.work, ScriptWork) else task.log is not None
    return has_reached_it and task.result is not None and not task.result.is_ruled_out and task.result.outcome != NO_SDK
