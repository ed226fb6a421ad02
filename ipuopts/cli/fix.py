"""`ipuopts check --fix` and `--diff`: mend the user's files, or show how."""

from __future__ import annotations

import argparse
import difflib
import sys
from typing import Iterator

from ipuopts.cli.common import overrides_of, tell
from ipuopts.diagnostics import fixes_of
from ipuopts.fix.file_text import lines_of
from ipuopts.fix.repairs import Fixing, Repair, fix_everything
from ipuopts.fix.saving import ChangedMeanwhile, save
from ipuopts.fix.workspace import open_workspace
from ipuopts.report.machine import in_checkout
from ipuopts.wording import counted, listed, printable

_MOST_TRIES = 10


def mend_files(args: argparse.Namespace) -> bool:
    """Write or print the edits. Return False if a file could not be written."""
    for _ in range(_MOST_TRIES):
        try:
            _mend(args)
        except ChangedMeanwhile as change:  # by another run, or by an editor
            failure = f"{in_checkout(str(change))} keeps changing, so no file was changed; run it again"
        except OSError as error:
            failure = f"cannot write {in_checkout(error.filename or '.')}: {error.strerror}"
            break
        else:
            return True
    tell(f"error: {failure}")
    return False


def _mend(args: argparse.Namespace) -> None:
    before = open_workspace(args.sources, overrides_of(args), args.mode)
    fixing = fix_everything(before, args.unsafe_fixes)
    edited = {path: data for path, data in fixing.result.contents.items() if data != before.contents[path]}
    if args.diff:
        for path, data in edited.items():
            _print_patch(in_checkout(path), before.contents[path], data)
    else:
        # A file gets the values that it keeps before its base loses them.
        depths = {before.real_path(path): len(file.reads) for path, file in before.files.items()}
        save(before.contents, {path: edited[path] for path in sorted(edited, key=depths.__getitem__, reverse=True)})
    tell(*_account(fixing, len(edited), is_preview=args.diff))


def _print_patch(path: str, old: bytes, new: bytes) -> None:
    """Print a patch that `git apply` takes. A terminal gets it with control characters escaped."""
    patch = ""
    for line in difflib.unified_diff(lines_of(old), lines_of(new), path, path):
        if sys.stdout.isatty():
            line = printable(line.rstrip("\r\n")) + "\n"
        patch += line if line.endswith(("\n", "\r")) else line + "\n\\ No newline at end of file\n"
    sys.stdout.flush()
    sys.stdout.buffer.write(patch.encode("utf-8", "surrogateescape"))


def _account(fixing: Fixing, files: int, is_preview: bool) -> Iterator[str]:
    """Say what was changed, what that means for the training, and what was held back."""
    verb = "Would fix" if is_preview else "Fixed"
    for repair in fixing.applied:
        yield from _described(verb, repair)
    for repair in fixing.withheld:
        yield from _described("Held back a fix for", repair)
    if fixing.applied:
        yield f"{verb} {counted(len(fixing.applied), 'finding')} in {counted(files, 'file')}."
    if fixing.withheld:
        fixes = counted(len(fixing.withheld), "fix", "fixes")
        yield f"{fixes} would change the training, or what a file says. Add --unsafe-fixes to allow that."


def _described(verb: str, repair: Repair) -> Iterator[str]:
    yield f"{verb} {repair.finding.rule} in {repair.finding.config}: {repair.wording}"
    for name, changes in repair.changes.items():
        where = "" if name == repair.finding.config else f" in {name}"
        yield f"   changes{where}: {', '.join(changes)}"
    if repair.changes:  # what a person might choose instead, such as more accumulation than the least
        yield from (f"   or {fix}" for fix in fixes_of(repair.finding) if fix.is_advice)
    if repair.kept:
        yield f"   the old value is now written into {listed(repair.kept)}, which did not have this fault"
