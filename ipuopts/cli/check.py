"""Find what the SDK would refuse or ignore. It needs no SDK, and compiles nothing.

Every entry of a file is checked, in each mode that it serves. A folder is searched for YAML, JSON and
.config files that hold IPU options.

  ipuopts check configs/ bert-large --strict
  ipuopts check train.yml:pod64 --set replicas=32 --format github
  ipuopts check train.yml --model train.py:build"""

from __future__ import annotations

import argparse
import sys

from ipuopts.checker.checking import Checker
from ipuopts.cli import NOT_CHECKED
from ipuopts.cli.common import overrides_of, status_of
from ipuopts.cli.parsers import SOURCE_HELP, add_source_flags
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import NOTE, Diagnostic
from ipuopts.report import text


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help=f"a folder, {SOURCE_HELP}")
    add_source_flags(parser, ("text", "json", "github", "sarif", "junit"), "each that a config serves")
    parser.add_argument(
        "--model",
        metavar="MODULE:FUNCTION",
        help="also trace the model of this function, which takes the Config and returns (model, example_inputs)",
    )
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    parser.add_argument("-q", "--quiet", action="store_true", help="leave out the notes")


def run(args: argparse.Namespace) -> int:
    loader = Loader.with_overrides(overrides_of(args), args.mode)
    if args.model is not None:
        from ipuopts.cli import check_model

        return check_model.run(args, loader, report)
    checker = Checker(loader, args.mode)
    for source in args.sources:
        checker.check(source)
    return report(args, checker)


def report(args: argparse.Namespace, checker: Checker) -> int:
    """Write out what a checker has found, and return the exit status."""
    diagnostics = [found for found in checker.diagnostics if not (args.quiet and found.severity == NOTE)]
    if args.format == "text":
        sys.stdout.write(text.render(diagnostics, text.wants_colour(sys.stdout)) + text.summary(checker))
    else:
        sys.stdout.write(_for_machines(args, checker, diagnostics))
        sys.stderr.write(text.summary(checker))
    return status_of(diagnostics, args.strict) or (0 if checker.results else NOT_CHECKED)


def _for_machines(args: argparse.Namespace, checker: Checker, diagnostics: list[Diagnostic]) -> str:
    from ipuopts.report import machine

    if args.format == "json":
        return machine.as_json({"diagnostics": [found.to_dict() for found in diagnostics]})
    if args.format == "github":
        return machine.github(diagnostics)
    if args.format == "sarif":
        from ipuopts.report.sarif import sarif

        return sarif(diagnostics)
    from ipuopts.report.junit import Case, junit

    cases = []
    for (name, mode), found in checker.results.items():
        failing = [one.message for one in found if status_of([one], args.strict)]
        verdict = "failure" if failing else ""
        cases.append(Case(str(name), mode or "read", verdict, "; ".join(failing), "\n".join(map(str, found))))
    return junit("ipuopts check", cases)
