"""Compile a script, or each config with a model function, for an offline target. It needs the SDK, and no IPU.

It never attaches to a device, whatever the script, the config or the environment says. A script runs
unchanged, and confined as under `trace`; flags after SCRIPT are its own. Every entry of a config file
is checked and compiled, in each mode that it serves. With --search, it looks for settings that fit.

  ipuopts compile train.py --config pod16
  ipuopts compile configs/ --model examples.model:build --jobs 2 --format junit > compile.xml
  ipuopts compile train.yml:pod64 --model model.py:build --search --jobs 3 > fits.yml

exit status: 0 all compiled; 1 out-of-memory, stream-too-large, unsupported-op, invalid-options or crashed;
2 wrong usage; 3 timeout, no-sdk, or a script that did not get to its compiles"""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from typing import Sequence

from ipuopts.cli.common import (
    FINDINGS,
    FINE,
    NOT_CHECKED,
    WRONG_USAGE,
    complain,
    load_one,
    overrides_of,
    seconds,
    status_of,
    tell,
)
from ipuopts.cli.parsers import add_source_flags, positive
from ipuopts.cli.user_code import (
    add_confinement_flags,
    add_script_arguments,
    confinement_of,
    point_out_misplaced,
    script_of,
)
from ipuopts.compile import formats, target
from ipuopts.compile.levers import CHANGING_RESULTS, Changes
from ipuopts.compile.progress import LogFolder, Progress
from ipuopts.compile.results import COMPILED, FAILURES, FINISHED, UNDECIDED, UNFINISHED, ScriptWork, Task
from ipuopts.compile.runner import Runner
from ipuopts.compile.tasks import extension, plan_tasks, plan_trial, with_found
from ipuopts.compile.trials import Answer, Journal, Searcher
from ipuopts.config import Config
from ipuopts.config.internal import start_of
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import WARNING, Mode
from ipuopts.model import function as model_function
from ipuopts.processes.command import UnreadableCommand, read_command
from ipuopts.processes.confinement import CannotConfine
from ipuopts.report.export import complete, dump_yaml
from ipuopts.report.text import wants_colour
from ipuopts.rules.checking import Checker
from ipuopts.sdk.hardware import TILES
from ipuopts.wording import counted, listed

_BUDGET = 30
_SCRIPT_SUFFIXES = (".py", ".ipynb", ".zip", ".sh")
_OF_A_CONFIG = ("set", "mode")
_OF_A_SCRIPT = ("compiles", "budget_seconds", "budget_calls", "write", "allow_network")
_OF_A_SEARCH = ("budget", "allow")


def arguments(parser: argparse.ArgumentParser) -> None:
    add_script_arguments(parser)
    parser.usage = f"{parser.usage}\n       %(prog)s SOURCE... --model MODULE:FUNCTION [OPTIONS]"
    add = parser.add_argument
    add("--model", type=model_function.validate, help=f"for a SOURCE: {model_function.MODEL_HELP}")
    add_source_flags(parser, ("text", "json", "junit"), "each that a config serves")
    add("--ipu-version", type=int, choices=sorted(TILES), help="default: the job's, else its system's chip, else 2")
    add("-j", "--jobs", type=positive, default=1, metavar="N", help="compiles at a time; default: 1")
    add("--timeout", type=seconds, default=7200.0, metavar="SECONDS", help="for each compile; default: 7200")
    add("--log-dir", default="ipuopts-logs", metavar="FOLDER", help="for logs and results; default: ipuopts-logs")
    add("--search", action="store_true", help="look for settings that compile, and print them as a config")
    add("--budget", type=positive, metavar="N", help=f"the most compiles of a search; default: {_BUDGET}")
    add(
        "--allow",
        action="append",
        choices=CHANGING_RESULTS,
        metavar="KEY",
        help=f"let a search change the results by {listed(CHANGING_RESULTS, 'or')}; repeatable",
    )
    add("--compiles", type=_count_or_all, metavar="N|all", help="of a script; default: as many as it gets to")
    for flag, kind, default, meaning in (
        ("--budget-seconds", seconds, ScriptWork.budget_seconds, "seconds"),
        ("--budget-calls", int, ScriptWork.budget_calls, "calls"),
    ):
        add(flag, type=kind, metavar="N", help=f"{meaning} from a script's compile to its next; default: {default:g}")
    add_confinement_flags(parser)


def _count_or_all(word: str) -> int | str:
    return word if word == "all" else positive(word)


def run(args: argparse.Namespace) -> int:
    if is_script := _names_a_script(args):
        tasks, source = [_task_of_script(args)], None
    else:
        _read_sources(args)
        checker = Checker(Loader(overrides_of(args), args.mode), args.mode)
        tasks = plan_tasks(checker, args.sources, args.model, args.ipu_version)
        if status_of(checker.diagnostics) == WRONG_USAGE:
            complain(checker.diagnostics)
            return WRONG_USAGE
        _warn(tasks, checker.skipped)
        source = _source_to_search(args, tasks) if args.search else None
    if not args.search:
        _refuse(args, _OF_A_SEARCH, "needs --search")
    if variables := target.dropped_variables(os.environ, for_script=is_script):
        tell(f"Ignored for the offline target: {listed(variables)}.")
    logs = LogFolder(args.log_dir, tasks)
    try:
        logs.create()
    except OSError as error:
        args.parser.error(f"--log-dir {args.log_dir!r} cannot be written: {error.strerror}")
    runner = Runner(args.timeout, logs, Progress(sys.stderr, tasks))
    try:
        answer = _search(args, tasks, source, runner) if args.search else _compile(args, tasks, runner)
    except CannotConfine as error:
        tell(f"ipuopts compile: error: {error}")
        return NOT_CHECKED
    if runner.bad_model is None or any(task.result for task in answer.tasks):
        _print(args, answer, source, logs)
    if runner.bad_model is not None:
        tell(*runner.bad_model.error.splitlines(), f"ipuopts compile: error: --model: {runner.bad_model.message}")
        return WRONG_USAGE
    return _status(args, answer.tasks) if runner.signal is None else 128 + runner.signal


def _names_a_script(args: argparse.Namespace) -> bool:
    """The first word decides, since a script may have a --model of its own."""
    if args.is_module or args.model or not args.command:
        return bool(args.is_module)
    first: str = args.command[0]
    if first.endswith(_SCRIPT_SUFFIXES) or first == "--":
        return True
    if os.path.isfile(first):
        with contextlib.suppress(OSError), open(first, "rb") as file:
            return file.read(2) == b"#!"
    with contextlib.suppress(UnreadableCommand):  # python, poprun and console scripts are no files here
        return read_command(args.command).target != first
    return os.path.basename(first) == "poprun" or os.path.basename(first).startswith("python")


def _task_of_script(args: argparse.Namespace) -> Task:
    _refuse(args, ("model", *_OF_A_CONFIG), "is for a config; give a script its own flags, after its name")
    script = script_of(args)
    point_out_misplaced(script, "--search", "--ipu-version")
    limits = {name: getattr(args, name) for name in ("budget_seconds", "budget_calls") if getattr(args, name)}
    compiles = None if args.compiles == "all" else args.compiles
    return Task(
        script.target, None, work=ScriptWork(script, confinement_of(args), args.ipu_version, compiles, **limits)
    )


def _read_sources(args: argparse.Namespace) -> None:
    """The parser has stopped at the first source, as it would at a script. Flags may follow each."""
    args.sources = []
    while args.command:
        source, *rest = args.command
        args.sources.append(source)
        args.command = []
        args.parser.parse_args(rest, args)
    if not args.sources or not args.model:
        args.parser.error("name a SCRIPT, or a SOURCE and its --model")
    _refuse(args, _OF_A_SCRIPT, "is for a script")


def _refuse(args: argparse.Namespace, flags: Sequence[str], reason: str) -> None:
    for flag in flags:
        if getattr(args, flag):
            args.parser.error(f"--{flag.replace('_', '-')} {reason}")


def _warn(tasks: Sequence[Task], left_out: Sequence[str]) -> None:
    warnings = {str(found): found for task in tasks for found in task.diagnostics if found.severity == WARNING}
    complain(list(warnings.values()))
    if left_out:
        tell(f"Left out: {listed(left_out)}.")


def _source_to_search(args: argparse.Namespace, tasks: Sequence[Task]) -> Config | None:
    """Return None if the check has refused the config, so that there is nothing to search."""
    names = list(dict.fromkeys(task.name for task in tasks))
    if len(names) != 1:
        args.parser.error(f"--search takes one config, not {len(names)}; name a FILE or a FILE:ENTRY")
    if any(task.result for task in tasks):
        return None
    source, _ = load_one(args, names[0])
    if not os.path.isfile(str(start_of(source).file)):
        args.parser.error("--search prints a config that extends its source, so that must be a file or a preset")
    return source


def _compile(args: argparse.Namespace, tasks: list[Task], runner: Runner) -> Answer:
    for task in tasks:
        if task.result is not None:
            runner.progress.say(formats.headline(task))
    runner.run(tasks, args.jobs)
    return Answer(tasks)


def _search(args: argparse.Namespace, tasks: list[Task], source: Config | None, runner: Runner) -> Answer:
    work = tasks[0].work
    subject = (source.name, complete(source), args.model) if source else getattr(work, "script", None)
    journal = Journal(args.log_dir, (subject, args.ipu_version))
    searcher = Searcher(runner, journal, args.budget or _BUDGET, args.jobs, args.allow or ())
    if isinstance(work, ScriptWork):
        return searcher.search_script(tasks[0].name, work)
    if source is None:
        return Answer([task for task in tasks if task.result])
    given, modes = overrides_of(args), [task.mode for task in tasks if task.mode]

    def task_of(found: Changes, mode: Mode) -> Task:
        return plan_trial(source, with_found(given, found), mode, args.model, args.ipu_version)

    return searcher.search_config(source, modes, task_of)


def _print(args: argparse.Namespace, answer: Answer, source: Config | None, logs: LogFolder) -> None:
    tasks, changes = answer.tasks, answer.changes
    more = {"search": {"set": changes, "compiles": answer.compiles}} if args.search else {}
    with contextlib.suppress(OSError):  # the runner has said that the folder cannot be written
        logs.save(formats.as_json(tasks, **more))
    if args.format != "text":
        sys.stdout.write(formats.as_json(tasks, **more) if args.format == "json" else formats.as_junit(tasks))
        tell(*formats.summary(tasks).splitlines())
    elif changes is None:
        sys.stdout.write(formats.as_text(tasks, wants_colour(sys.stdout)))
    else:
        # The report is a comment, so that the output is a config as it stands.
        sys.stdout.write("".join(f"# {line}\n" for line in formats.as_text(tasks).splitlines()))
        data = extension(source, with_found(overrides_of(args), changes))
        sys.stdout.write(dump_yaml(data) if data else "")
    if args.search:
        tell(_last_word(answer, is_script=source is None))


def _last_word(answer: Answer, is_script: bool) -> str:
    count = counted(answer.compiles, "compile")
    if answer.is_out_of_budget:
        return f"The budget is spent after {count}. With a larger --budget, the same command goes on from here."
    if answer.is_interrupted:
        return f"Stopped after {count}. The same command goes on from here."
    if answer.changes is None:
        return f"The search found nothing in {count}."
    if not answer.changes:
        return "It compiles as it is."
    return f"Found in {count}." + (" Add the calls to the script, or the keys to its config." if is_script else "")


def _status(args: argparse.Namespace, tasks: Sequence[Task]) -> int:
    outcomes = [part.result.outcome if part.result else UNFINISHED for part in formats.parts_of(tasks)]
    if not set(outcomes).isdisjoint(FAILURES):
        return FINDINGS
    if COMPILED not in outcomes or not set(outcomes).isdisjoint((*UNDECIDED, UNFINISHED)):
        return NOT_CHECKED
    has_finished = all(task.result and task.result.message == FINISHED for task in tasks)
    if args.compiles and not (has_finished if args.compiles == "all" else outcomes.count(COMPILED) == args.compiles):
        tell(f"--compiles asks for {args.compiles}, and the script did not get so far.")
        return NOT_CHECKED
    return FINE
