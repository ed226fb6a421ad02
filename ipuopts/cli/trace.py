"""Run an unchanged script or notebook with no SDK, and check each compile that it reaches. It needs torch.

The script imports a stand-in for PopTorch, which traces the model where PopTorch would compile it.
It stops at its first compile, and its own output goes to standard error. Flags after SCRIPT are its own.
What it writes is discarded, and after its first compile it has no network.

  ipuopts trace train.py --config pod16
  ipuopts trace --compiles 2 --strict --format github -m my_project.train
  ipuopts trace poprun --num-instances 4 --num-replicas 16 python3 train.py"""

from __future__ import annotations

import argparse
import collections
import os
import re
import sys
from pathlib import Path

from ipuopts.backends import is_installed
from ipuopts.cli.common import FINDINGS, NOT_CHECKED, WRONG_USAGE, status_of, tell
from ipuopts.cli.findings import FORMATS, Report, Subject, write_report
from ipuopts.cli.parsers import positive
from ipuopts.cli.user_code import (
    add_confinement_flags,
    add_script_arguments,
    confinement_of,
    point_out_misplaced,
    script_of,
)
from ipuopts.processes.command import Script
from ipuopts.processes.confinement import CannotConfine
from ipuopts.report import text
from ipuopts.rules.every import RULES
from ipuopts.rules.rule import NO_VERDICT
from ipuopts.standin.records import Compile, Limits
from ipuopts.standin.saving import save_configs
from ipuopts.standin.watching import ScriptTrace, trace_script
from ipuopts.wording import counted, listed, printable, suggestion

_FILES_NAMED = 5


def arguments(parser: argparse.ArgumentParser) -> None:
    defaults = Limits()
    add_script_arguments(parser)
    parser.add_argument(
        "--compiles",
        type=_count_or_all,
        default=defaults.compiles,
        metavar="N|all",
        help="go on to this many compiles, with zeros as the model's results (default: 1)",
    )
    parser.add_argument("--save", type=Path, metavar="DIR", help="write each compile's config into this folder")
    add_confinement_flags(parser)
    parser.add_argument("--format", choices=FORMATS, default="text")
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    parser.add_argument(
        "--ignore", action="append", default=[], type=_rule, metavar="RULE", help="drop its findings; repeatable"
    )
    for flag, kind, default, meaning in (
        ("--timeout", _seconds, defaults.timeout, "seconds to reach the first compile, and for each trace"),
        ("--budget-seconds", _seconds, defaults.budget_seconds, "seconds from one compile to the next"),
        ("--budget-calls", _calls, defaults.budget_calls, "calls of executors from one compile to the next"),
    ):
        parser.add_argument(flag, type=kind, default=default, metavar="N", help=f"{meaning} (default: {default:g})")


def _count_or_all(word: str) -> int | None:
    if word == "all":
        return None
    try:
        return positive(word)
    except argparse.ArgumentTypeError:
        raise argparse.ArgumentTypeError(f"expected a count from 1 up, or all, not {word!r}") from None


def _rule(word: str) -> str:
    if word not in RULES:
        raise argparse.ArgumentTypeError(f"{word!r} is no rule{suggestion(word, RULES)}")
    if word in NO_VERDICT or RULES[word].firm:
        raise argparse.ArgumentTypeError(f"{word} cannot be ignored, since no script gets past it")
    return word


def _seconds(word: str) -> float:
    if not re.fullmatch(r"\d{1,9}(\.\d*)?", word) or float(word) == 0:
        raise argparse.ArgumentTypeError(f"expected a number of seconds above 0, not {word!r}")
    return float(word)


def _calls(word: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,17}", word):
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, not {word!r}")
    return int(word)


def run(args: argparse.Namespace) -> int:
    script = script_of(args)
    if os.name != "posix":
        tell("ipuopts trace needs Linux or macOS. On Windows, run it in WSL.")
        return NOT_CHECKED
    if not is_installed("torch"):
        tell(f"ipuopts trace needs torch, and {sys.executable} has none. Install it, with the script's other packages.")
        return NOT_CHECKED
    budgets = args.timeout, args.budget_seconds, args.budget_calls
    limits = Limits(args.compiles, *budgets, tuple(args.ignore), saves_configs=args.save is not None)
    try:
        trace = trace_script(script, limits, confinement_of(args))
    except CannotConfine as error:
        tell(f"ipuopts trace did not start the script: {error}")
        return NOT_CHECKED
    write_report(args, _report(script, trace))
    point_out_misplaced(script, "--strict")
    if args.save and not _save(trace, args.save):
        return WRONG_USAGE
    if trace.signal is not None:
        return 128 + trace.signal
    status = status_of(trace.diagnostics, args.strict)
    return FINDINGS if status == WRONG_USAGE else status  # a config that the script cannot find is the script's fault


def _described(one: Compile) -> str:
    facts = [one.mode if one.micro_batch_size is None else f"{one.mode}, micro batch {one.micro_batch_size}"]
    if one.stage_ipus is None:
        facts.append("the forward pass did not finish")
    elif len(one.stage_ipus) == 1:
        facts.append(f"all on IPU {one.stage_ipus[0]}")
    else:
        facts.append(f"{len(one.stage_ipus)} stages on IPUs {' '.join(map(str, one.stage_ipus))}")
    return ", ".join(facts)


def _summary(trace: ScriptTrace) -> list[str]:
    lines: list[str] = []
    for number, (one, _) in enumerate(trace.compiles, 1):
        lines += [f"Compile {number}, at {one.place}: {_described(one)}.", *one.bars.splitlines()]
    count = counted(len(trace.compiles), "compile")
    lines.append(f"Traced {count}: {text.tally(trace.diagnostics)}. Nothing was compiled.")
    if trace.ending is not None and trace.ending.kind == "enough":
        example = ", to a validation model for example" if len(trace.compiles) == 1 else ""
        lines.append(f"The script was stopped there. --compiles all goes on{example}.")
    if trace.was_refused_network:
        lines.append("After its first compile, the script was refused a network connection. --allow-network lets it.")
    if trace.new_files:
        lines.append(f"After its first compile, with untrained weights, the script wrote {_named(trace.new_files)}.")
    return lines


def _named(files: list[str]) -> str:
    """Name a few files, and count many by folder, so that the user can find every checkpoint."""
    if len(files) <= _FILES_NAMED:
        return listed(files)
    folders = collections.Counter(os.path.dirname(path) or os.curdir for path in files)
    names = [f"{counted(count, 'file')} in {folder}{os.sep}" for folder, count in folders.items()]
    if len(names) > _FILES_NAMED:
        names[_FILES_NAMED:] = ["more"]
    return f"{listed(names)}; --format json names each"


def _report(script: Script, trace: ScriptTrace) -> Report:
    subjects = [
        Subject(script.target, f"compile {number}: {one.mode}", found)
        for number, (one, found) in enumerate(trace.compiles, 1)
    ]
    if trace.other_findings:
        subjects.append(Subject(script.target, "script", trace.other_findings))
    summary = "".join(printable(line) + "\n" for line in _summary(trace))
    names = ("mode", "stage_ipus", "micro_batch_size", "options", "memory")
    compiles = [{name: getattr(one, name) for name in names} for one, _ in trace.compiles]
    return Report(trace.diagnostics, subjects, summary, {"compiles": compiles, "new_files": trace.new_files})


def _save(trace: ScriptTrace, folder: Path) -> bool:
    has_failed = False
    try:
        for saving in save_configs([one for one, _ in trace.compiles], folder):
            tell(*saving.lines)
            has_failed |= saving.has_failed
    except OSError as error:
        tell(f"ipuopts trace: cannot write {error.filename}: {error.strerror}")
        return False
    return not has_failed
