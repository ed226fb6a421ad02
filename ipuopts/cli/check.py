"""Find what the SDK would refuse or ignore. It needs no SDK, and compiles nothing.

Every entry of a file is checked, in each mode that it serves. A folder is searched for YAML, JSON, TOML and
.config files that hold IPU options.

  ipuopts check configs/ bert-large --strict
  ipuopts check train.yml:pod64 --set replicas=32 --format github
  ipuopts check train.yml --model train.py:build
  ipuopts check configs/ --fix"""

from __future__ import annotations

import argparse
import sys

from ipuopts.cli.common import FINE, NOT_CHECKED, overrides_of, status_of
from ipuopts.cli.findings import FORMATS, Report, Subject, write_report
from ipuopts.cli.parsers import SOURCE_HELP, add_source_flags
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import NOTE, Diagnostic, changes_of
from ipuopts.report import text
from ipuopts.rules.checking import Checker


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help=f"a folder, {SOURCE_HELP}")
    add_source_flags(parser, FORMATS, "each that a config serves")
    parser.add_argument(
        "--model",
        metavar="MODULE:FUNCTION",
        help="also trace the model of this function, which takes the Config and returns (model, example_inputs)",
    )
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    parser.add_argument(
        "--skip-unrelated",
        action="store_true",
        help="skip a named file that holds no IPU option, as in a folder; for hooks that pass files by name",
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="leave out the notes")
    fixes = parser.add_argument_group("fixes")
    fixes.add_argument("--fix", action="store_true", help="apply the safe fixes to your files, then check them")
    fixes.add_argument(
        "--unsafe-fixes",
        action="store_true",
        help="also those that change more than speed and memory, or take a key away",
    )
    fixes.add_argument("--diff", action="store_true", help="print the fixes as a patch, and change no file")


def run(args: argparse.Namespace) -> int:
    if args.unsafe_fixes and not (args.fix or args.diff):
        args.parser.error("--unsafe-fixes needs --fix or --diff")
    if args.diff and args.format != "text":
        args.parser.error(f"--diff prints a patch, so it does not go with --format {args.format}")
    if args.fix or args.diff:
        from ipuopts.cli.fix import mend_files

        if not mend_files(args):
            return NOT_CHECKED
    loader = Loader(overrides_of(args), args.mode)
    if args.model is not None:
        from ipuopts.cli import check_model

        return check_model.run(args, loader, report)
    checker = Checker(loader, args.mode, args.skip_unrelated)
    for source in args.sources:
        checker.check(source)
    return report(args, checker)


def report(args: argparse.Namespace, checker: Checker) -> int:
    """Write out what a checker has found, and return the exit status."""
    diagnostics = [found for found in checker.diagnostics if not (args.quiet and found.severity == NOTE)]
    if args.diff:  # the patch is the result
        sys.stderr.write(text.summary(checker))
    else:
        subjects = [Subject(str(name), mode or "read", found) for (name, mode), found in checker.results.items()]
        edits = _edits_of(args, diagnostics) if args.format in ("json", "sarif") else None
        write_report(args, Report(diagnostics, subjects, text.summary(checker), edits=edits))
    status = status_of(diagnostics, args.strict)
    if status == FINE and not checker.results and not args.skip_unrelated:
        return NOT_CHECKED
    return status


def _edits_of(args: argparse.Namespace, diagnostics: list[Diagnostic]) -> dict[Diagnostic, list[dict[str, object]]]:
    """Return the edits that mend each finding, in the form of the output format."""
    fixable = [found for found in diagnostics if found.severity != NOTE and found.file and changes_of(found)]
    if not fixable:
        return {}
    from ipuopts.fix.repairs import offers_for
    from ipuopts.fix.workspace import open_workspace
    from ipuopts.report.edits import json_edit, sarif_fix

    offers = offers_for(open_workspace(args.sources, overrides_of(args), args.mode), fixable)
    written = json_edit if args.format == "json" else sarif_fix
    return {found: [written(offer) for offer in of_finding] for found, of_finding in offers.items()}
