"""Name the failure in the log of a compile or a run, and the levers that the config has not used. It needs no SDK.

  ipuopts diagnose train.log configs.yml:pod64
  python train.py 2>&1 | ipuopts diagnose - --format json

exit status: 1 a failure was found; 2 wrong usage; 3 none was recognised, which does not mean that the run was fine"""

from __future__ import annotations

import argparse
import os
import sys

from ipuopts.cli.common import FINDINGS, NOT_CHECKED, load_one
from ipuopts.cli.parsers import DEFAULT_MODE, SOURCE_HELP, add_source_flags
from ipuopts.compile import formats, target
from ipuopts.compile.diagnosis import diagnose
from ipuopts.compile.levers import every_lever
from ipuopts.compile.results import UNRECOGNISED, Result, Task
from ipuopts.diagnostics import NOTE
from ipuopts.report.machine import as_json
from ipuopts.report.text import wants_colour
from ipuopts.rules.run import examine


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", metavar="LOG", help="what the run printed, or - for the standard input")
    parser.add_argument("source", metavar="SOURCE", nargs="?", help=f"the run's config: a run folder, {SOURCE_HELP}")
    add_source_flags(parser, ("text", "json"), DEFAULT_MODE)


def run(args: argparse.Namespace) -> int:
    if args.set and args.source is None:
        args.parser.error("--set needs a SOURCE")
    if args.log.lower().endswith((".yaml", ".yml", ".toml")):
        args.parser.error(f"{args.log} is a config; name the log first, and the config after it")
    task = Task(args.log, args.mode, log=args.log) if args.source is None else _task_of_source(args)
    task.result = result = _read(args, task.config.offline_target_ipu_version if task.config else None)
    if args.source is None and every_lever(result.outcome):
        task.notes.append("these are all the levers; name the config after the log for those that suit it")
    if args.format == "json":
        sys.stdout.write(as_json({**formats.as_data(task), "config": args.source and task.name, "seconds": None}))
    else:
        sys.stdout.write(formats.described(task, wants_colour(sys.stdout)))
    return NOT_CHECKED if result.outcome == UNRECOGNISED else FINDINGS


def _task_of_source(args: argparse.Namespace) -> Task:
    config, mode = load_one(args, args.source, takes_run_folder=True)
    examination = examine(config, mode)
    diagnostics = [found for found in examination.diagnostics if found.severity != NOTE]
    return Task(str(config.name), mode, target.offline_config(examination.config), diagnostics, log=args.log)


def _read(args: argparse.Namespace, ipu_version: int | None) -> Result:
    is_piped = args.log == "-"
    try:
        with open(0 if is_piped else args.log, encoding="utf-8-sig", errors="replace", closefd=not is_piped) as log:
            return diagnose(log, os.path.dirname(args.log), ipu_version)
    except OSError as error:
        parser: argparse.ArgumentParser = args.parser
        parser.error(f"cannot read {args.log!r}: {error.strerror}")
