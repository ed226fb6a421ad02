"""From sources to jobs. The static check settles some of them before any process starts."""

from __future__ import annotations

from typing import Iterable

from ipuopts.compile import target
from ipuopts.compile.results import INVALID_OPTIONS, SKIPPED, Job, Result
from ipuopts.config import Config
from ipuopts.config.internal import is_base_entry
from ipuopts.diagnostics import NOTE, Diagnostic, Mode, errors_in
from ipuopts.rules.checking import Checker
from ipuopts.rules.job import Context
from ipuopts.rules.run import examine
from ipuopts.sources.unread import failing_unread


def plan_jobs(checker: Checker, sources: Iterable[str], ipu_version: int | None) -> list[Job]:
    """Return a job for each mode of each config. One that the check refuses already has its result."""
    jobs: dict[tuple[str | None, str | None], Job] = {}
    for source in sources:
        for configs in checker.configs_in(source):
            for config in configs:
                is_named = len(configs) == 1 and str(config.name).rpartition(":")[2] == source.rpartition(":")[2]
                may_be_incomplete = is_base_entry(config) and not is_named
                for mode in checker.modes_of(config):
                    if is_named or (config.name, mode) not in jobs:
                        jobs[config.name, mode] = _job(config, mode, ipu_version, may_be_incomplete)
        for (name, _), diagnostics in checker.results.items():  # files that could not be read
            jobs.setdefault((name, None), Job(str(name), None, None, diagnostics, result=_refusal(diagnostics)))
    return list(jobs.values())


def _job(config: Config, mode: Mode, ipu_version: int | None, may_be_incomplete: bool) -> Job:
    job = Job(str(config.name), mode, may_be_incomplete=may_be_incomplete)
    examination = examine(config, mode)
    if not errors_in(failing_unread(examination.diagnostics)):
        job.config = target.offline_config(examination.config, ipu_version)
        job.notes = target.changes(examination.config, job.config)
        examination = examine(job.config, mode, Context())
    job.diagnostics = [found for found in failing_unread(examination.diagnostics) if found.severity != NOTE]
    left_unset = errors_in(examination.excused)
    if may_be_incomplete and left_unset and not errors_in(job.diagnostics):
        job.result = Result(SKIPPED, f"an incomplete base entry: {left_unset[0].message}")
        return job
    job.diagnostics += left_unset
    if errors_in(job.diagnostics):
        job.result = _refusal(job.diagnostics)
    return job


def _refusal(diagnostics: list[Diagnostic]) -> Result:
    errors = errors_in(diagnostics)
    message = errors[0].message
    if len(errors) > 1:
        message += f" (and {len(errors) - 1} more)"
    return Result(INVALID_OPTIONS, message)
