"""Check each config, then compile it with PopTorch for an offline target. It needs the SDK, and no IPU.

Every entry of a file is compiled, in each mode that it serves, each in its own process. It never attaches
to a device, whatever the config or the environment says.

  ipuopts compile configs/ --model examples.model:build --jobs 2
  ipuopts compile train.yml:pod64 --model model.py:build --mode train --format junit > compile.xml

exit status: 0 all compiled; 1 out-of-memory, stream-too-large, unsupported-op, invalid-options or crashed;
2 wrong usage; 3 timeout or no-sdk"""

from __future__ import annotations

import argparse
import os
import sys
from typing import Sequence

from ipuopts.cli import FINDINGS, FINE, NOT_CHECKED, WRONG_USAGE
from ipuopts.cli.common import complain, overrides_of, seconds, status_of, tell
from ipuopts.cli.parsers import SOURCE_HELP, add_source_flags, positive
from ipuopts.compile import formats, target
from ipuopts.compile.logs import LogFolder
from ipuopts.compile.progress import Progress
from ipuopts.compile.results import COMPILED, FAILURES, UNDECIDED, Task
from ipuopts.compile.runner import Runner
from ipuopts.compile.tasks import plan_tasks
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import WARNING
from ipuopts.model import function as model_function
from ipuopts.report.text import wants_colour
from ipuopts.rules.checking import Checker
from ipuopts.sdk.hardware import TILES
from ipuopts.wording import listed


def arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="SOURCE", help=f"a folder, {SOURCE_HELP}")
    add("--model", required=True, type=model_function.validate, help=model_function.MODEL_HELP)
    add_source_flags(parser, ("text", "json", "junit"), "each that a config serves")
    add("--ipu-version", type=int, choices=sorted(TILES), help="default: the config's, else its system's chip, else 2")
    add("-j", "--jobs", type=positive, default=1, metavar="N", help="compiles at a time; default: 1")
    add("--timeout", type=seconds, default=7200.0, metavar="SECONDS", help="for each compile; default: 7200")
    add("--log-dir", default="ipuopts-logs", metavar="FOLDER", help="for logs and results; default: ipuopts-logs")


def run(args: argparse.Namespace) -> int:
    checker = Checker(Loader.with_overrides(overrides_of(args), args.mode), args.mode)
    tasks = plan_tasks(checker, args.sources, args.ipu_version)
    if status_of(checker.diagnostics) == WRONG_USAGE:
        complain(checker.diagnostics)
        return WRONG_USAGE
    logs = LogFolder(args.log_dir, tasks)
    try:
        logs.create()
    except OSError as error:
        args.parser.error(f"--log-dir {args.log_dir!r} cannot be written: {error.strerror}")
    _warn(tasks, checker.skipped)
    progress = Progress(sys.stderr, tasks)
    for task in tasks:
        if task.result is not None:
            progress.say(formats.headline(task))
    runner = Runner(args.model, args.timeout, logs, progress)
    runner.run(tasks, args.jobs)
    if runner.bad_model is None or any(task.result for task in tasks):
        _print_results(tasks, args.format)
    if runner.bad_model is not None:
        tell(*runner.bad_model.error.splitlines(), f"ipuopts compile: error: --model: {runner.bad_model.message}")
        return WRONG_USAGE
    return _status(tasks) if runner.signal is None else 128 + runner.signal


def _warn(tasks: Sequence[Task], left_out: Sequence[str]) -> None:
    warnings = {str(found): found for task in tasks for found in task.diagnostics if found.severity == WARNING}
    complain(list(warnings.values()))
    if left_out:
        tell(f"Left out: {listed(left_out)}.")
    variables = target.dropped_variables(os.environ)
    if variables:
        tell(f"Ignored for the offline target: {listed(variables)}.")


def _print_results(tasks: Sequence[Task], form: str) -> None:
    if form == "text":
        sys.stdout.write(formats.as_text(tasks, wants_colour(sys.stdout)))
    else:
        sys.stdout.write(formats.as_json(tasks) if form == "json" else formats.as_junit(tasks))
        tell(formats.summary(tasks).rstrip())


def _status(tasks: Sequence[Task]) -> int:
    outcomes = {task.result.outcome for task in tasks if task.result}
    if outcomes.intersection(FAILURES):
        return FINDINGS
    return FINE if COMPILED in outcomes and outcomes.isdisjoint(UNDECIDED) else NOT_CHECKED
