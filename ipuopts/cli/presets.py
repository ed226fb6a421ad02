"""List the shipped presets. A model's name alone means its first entry.

The figures are Graphcore's published ones, and were not re-run."""

from __future__ import annotations

import argparse
import sys

from ipuopts.cli.common import FINE
from ipuopts.config.catalogue import figures, presets
from ipuopts.report.machine import as_json
from ipuopts.report.text import table

_HEADER = ["preset", "mode", "IPUs", "replicas", "micro batch", "global batch", "precision", "optimizer"]


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("filter", nargs="?", default="", metavar="TEXT", help="list only names that contain this")
    parser.add_argument("--format", choices=("text", "json"), default="text", help="default: text")


def run(args: argparse.Namespace) -> int:
    rows = [figures(config) for config in presets() if args.filter in str(config.name)]
    bases = [str(config.name) for config in presets(bases=True) if args.filter in str(config.name)]
    if not rows and not bases:
        args.parser.error(f"no preset's name contains {args.filter!r}")
    if args.format == "json":
        sys.stdout.write(as_json({"presets": rows, "bases": bases}))
        return FINE
    sys.stdout.write(table([_HEADER, *([str(cell or "-") for cell in row.values()] for row in rows)]))
    if bases:
        print(f"\nApplications' fixed settings, to extend: {', '.join(bases)}")
    print("The figures are Graphcore's, and were not re-run.")
    return FINE
