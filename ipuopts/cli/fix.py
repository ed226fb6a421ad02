"""`ipuopts check --fix` and `--diff`: mend the user's files, or show how."""

from __future__ import annotations

import argparse
import difflib
import os
import sys
from pathlib import Path
from typing import Iterator

from ipuopts.cli.common import overrides_of, tell
from ipuopts.files import write_atomically
from ipuopts.fix.file_text import lines_of
from ipuopts.fix.repairs import Fixing, Repair, fix_everything
from ipuopts.fix.workspace import Workspace, open_workspace
from ipuopts.report.machine import in_checkout
from ipuopts.wording import counted, listed, printable


def mend_files(args: argparse.Namespace) -> bool:
    """Write or print the edits. Return False if a file could not be written."""
    before = open_workspace(args.sources, overrides_of(args), args.mode)
    fixing = fix_everything(before, args.unsafe_fixes)
    edited = {path: data for path, data in fixing.result.contents.items() if data != before.contents[path]}
    if args.diff:
        for path, data in edited.items():
            _print_patch(in_checkout(path), before.contents[path], data)
    else:
        failure = _write_all(before, edited)
        if failure:
            tell(f"error: {failure}")
            return False
    tell(*_account(fixing, len(edited), is_preview=args.diff))
    return True


def _write_all(before: Workspace, edited: dict[str, bytes]) -> str | None:
    """Write each file in one step, or return why not. One file's edits may need another's, so all are vetted first."""
    written: list[str] = []
    path = ""
    try:
        for path in edited:
            if not os.access(path, os.W_OK) or not os.stat(path).st_mode & 0o222:
                return f"{in_checkout(path)} is read-only, so no file was changed"
            if Path(path).read_bytes() != before.contents[path]:
                return f"{in_checkout(path)} changed during the check, so no file was changed; run it again"
        for path, data in edited.items():
            write_atomically(path, data)
            written.append(in_checkout(path))
    except OSError as error:
        done = f"only {listed(written)} changed" if written else "no file was changed"
        return f"cannot write {in_checkout(path)} ({error.strerror}), so {done}"
    return None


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
        yield f"{fixes} would change the training. Add --unsafe-fixes to allow that."


def _described(verb: str, repair: Repair) -> Iterator[str]:
    yield f"{verb} {repair.finding.rule} in {repair.finding.config}: {repair.wording}"
    for name, changes in repair.changes.items():
        where = "" if name == repair.finding.config else f" in {name}"
        yield f"   changes{where}: {', '.join(changes)}"
    if repair.kept:
        yield f"   the old value is now written into {listed(repair.kept)}, which did not have this fault"
