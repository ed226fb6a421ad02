"""Compare two configs, and say which changes miss the executable cache.

Given a run folder that `setup` wrote, it compares the ranks of the latest launch.
It exits 1 if anything differs.

  ipuopts diff resnet50:pod16 resnet50:pod64
  ipuopts diff runs/first --selected-ranks 0 3"""

from __future__ import annotations

import argparse
import os
import sys

from ipuopts.cli.common import FINDINGS, FINE, NOT_CHECKED, load_one, tell
from ipuopts.cli.parsers import SOURCE_HELP, add_source_flags, positive
from ipuopts.diagnostics import INFERENCE
from ipuopts.diff.comparing import Change, compare
from ipuopts.diff.ranks import compare_ranks
from ipuopts.report.machine import as_json
from ipuopts.report.text import table
from ipuopts.wording import counted, listed, shown


def _ranks(text: str) -> list[int]:
    if not all(part.isdecimal() for part in text.split(",")):
        raise argparse.ArgumentTypeError(f"expected ranks such as 0 3 or 0,3, not {text!r}")
    return [int(part) for part in text.split(",")]


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="A", help=f"a run folder, {SOURCE_HELP}")
    parser.add_argument("new", metavar="B", nargs="?", help="what to compare it with; --set applies to both")
    add_source_flags(parser, ("text", "json"), "each that both serve")
    ranks = parser.add_argument_group("for one run folder")
    ranks.add_argument("--selected-ranks", nargs="+", type=_ranks, metavar="RANK", help="compare only these ranks")
    ranks.add_argument("--mismatch-cap", type=positive, metavar="N", help="list at most this many differences")
    ranks.add_argument("--allow-incomplete-ranks", action="store_true", help="go on if some ranks saved nothing")


def run(args: argparse.Namespace) -> int:
    if args.new is None:
        if not os.path.isdir(args.old) or args.set:
            args.parser.error("give two configs, or one run folder without --set")
        return _ranks_differ(args)
    if args.selected_ranks or args.mismatch_cap or args.allow_incomplete_ranks:
        args.parser.error("the flags for ranks need one run folder, not two configs")
    old, new = (load_one(args, name, takes_run_folder=True)[0] for name in (args.old, args.new))
    changes = compare(old, new, args.mode)
    if args.format == "json":
        sys.stdout.write(as_json({"changes": [change._asdict() for change in changes]}))
    else:
        sys.stdout.write(table([_row(change) for change in changes]) + _verdict(changes) + "\n")
    return FINDINGS if changes else FINE


def _row(change: Change) -> list[str]:
    effect = {True: "recompiles", False: "keeps the cached executable", None: "may recompile"}[change.recompiles]
    if change.mode == INFERENCE:
        effect += " (in inference)"
    return [change.key, f"{shown(change.old)} -> {shown(change.new)}", effect]


def _verdict(changes: list[Change]) -> str:
    if not changes:
        return "No differences."
    if any(change.recompiles for change in changes):
        return f"{counted(len(changes), 'difference')}; the second config misses the first one's executable cache."
    return f"{counted(len(changes), 'difference')}; the options keep their cache key."


def _ranks_differ(args: argparse.Namespace) -> int:
    selected = [rank for ranks in args.selected_ranks or () for rank in ranks]
    ranks, missing, changes, stale = compare_ranks(args.old, args.mode, selected)
    if not ranks:
        tell(f"error: {args.old} holds no saved options of these ranks; `setup` writes them when run_dir is set")
        return NOT_CHECKED
    if missing and not args.allow_incomplete_ranks:
        tell(f"error: rank {listed(missing[:20])} saved no options; --allow-incomplete-ranks compares the others")
        if stale:
            tell(f"note: what the folder holds of rank {listed(stale[:20])} is from an earlier launch")
        return NOT_CHECKED
    listed_changes = changes[: args.mismatch_cap]
    if args.format == "json":
        rows = [{**change._asdict(), "rank": rank} for rank, change in listed_changes]
        sys.stdout.write(as_json({"changes": rows, "ranks": ranks, "missing_ranks": missing, "total": len(changes)}))
    else:
        sys.stdout.write(table([[f"rank {rank}", *_row(change)] for rank, change in listed_changes]))
        found = counted(len(changes), "difference") + f" from rank {ranks[0]}" if changes else "no differences"
        capped = f", {len(listed_changes)} listed" if len(listed_changes) < len(changes) else ""
        absent = f" Rank {listed(missing[:20])} saved nothing." if missing else ""
        print(f"Compared {counted(len(ranks), 'rank')}: {found}{capped}.{absent}")
    return FINDINGS if changes else FINE
