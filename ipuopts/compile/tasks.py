"""From sources to tasks. The static check settles some of them before any process starts."""

from __future__ import annotations

import dataclasses
from typing import Any, Iterable, Mapping

from ipuopts.compile import target
from ipuopts.compile.results import INVALID_OPTIONS, SKIPPED, ModelWork, Result, Task
from ipuopts.config import Config
from ipuopts.config.internal import provenance_of
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import DEFAULT, INFERENCE, NOTE, Diagnostic, Mode, errors_in
from ipuopts.options import SPELLINGS
from ipuopts.options.schema.nodes import to_python
from ipuopts.rules.checking import Checker
from ipuopts.rules.job import Context
from ipuopts.rules.run import examine


def plan_tasks(checker: Checker, sources: Iterable[str], model: str, ipu_version: int | None) -> list[Task]:
    """Return a task for each mode of each config. One that the check refuses already has its result."""
    tasks: dict[tuple[str | None, str | None], Task] = {}
    for source in sources:
        for configs in checker.configs_in(source):
            for config in configs:
                is_named = len(configs) == 1 and str(config.name).rpartition(":")[2] == source.rpartition(":")[2]
                may_be_incomplete = provenance_of(config).is_base and not is_named
                for mode in checker.modes_of(config):
                    if is_named or (config.name, mode) not in tasks:
                        tasks[config.name, mode] = _task(config, mode, model, ipu_version, may_be_incomplete)
        for (name, _), diagnostics in checker.results.items():  # files that could not be read
            tasks.setdefault((name, None), Task(str(name), None, None, diagnostics, result=_refusal(diagnostics)))
    return list(tasks.values())


def with_found(given: Mapping[str, Any], found: Mapping[str, Any]) -> dict[str, Any]:
    """Return the overrides of `--set`, with a search's in place of those that spell the same options another way."""
    kept = {key: value for key, value in given.items() if key not in SPELLINGS or SPELLINGS[key][0].name not in found}
    return {**to_python(kept), **found}


def extension(source: Config | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return a config file's content that extends a source, if any, with the keys of `inference` in their section."""
    data: dict[str, Any] = {} if source is None else {"extends": source.name}
    for key, value in overrides.items():
        section, _, name = key.partition(".")
        if section == INFERENCE and name:
            data[section] = {**data.get(section, {}), name: value}
        else:
            data[key] = value
    return data


def plan_trial(source: Config, overrides: Mapping[str, Any], mode: Mode, model: str, ipu_version: int | None) -> Task:
    """Return the task of a search's trial. It is read from the very config that the search would print."""
    task = _task(Loader().load(extension(source, overrides)), mode, model, ipu_version)
    task.name = str(source.name)
    if isinstance(task.work, ModelWork):
        task.work = dataclasses.replace(task.work, asks_bound=True)
    return task


def _task(config: Config, mode: Mode, model: str, ipu_version: int | None, may_be_incomplete: bool = False) -> Task:
    task = Task(str(config.name), mode)
    examination = examine(config, mode)
    if not errors_in(examination.diagnostics):
        task.config = target.offline_config(examination.config, ipu_version)
        task.notes = target.changes(examination.config, task.config)
        task.work = ModelWork(task.config, model, may_be_incomplete, not target.counts_cycles(examination.config))
        examination = examine(task.config, mode, Context())
    task.diagnostics = [found for found in examination.diagnostics if found.severity != NOTE]
    left_unset = errors_in(task.diagnostics) if task.config else []  # the first check excused these
    if may_be_incomplete and left_unset and all(config.origin(str(found.key)) == DEFAULT for found in left_unset):
        task.diagnostics = [found for found in task.diagnostics if found not in left_unset]
        task.result = Result(SKIPPED, f"an incomplete base entry: {left_unset[0].message}")
        return task
    if errors_in(task.diagnostics):
        task.result = _refusal(task.diagnostics)
    return task


def _refusal(diagnostics: list[Diagnostic]) -> Result:
    errors = errors_in(diagnostics)
    message = errors[0].message
    if len(errors) > 1:
        message += f" (and {len(errors) - 1} more)"
    return Result(INVALID_OPTIONS, message)
