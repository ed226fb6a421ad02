"""Move a config to another number of IPUs at the same global batch, and print it as `show` does.

--format extends gives a small file that builds on the source, to be saved in the working folder; --output saves one
anywhere. Where no accumulation gives the same batch, it exits 1 and lists the nearest choices.

  ipuopts scale bert-large:128-pod16 --ipus 64 --format yaml
  ipuopts scale configs/pod16.yaml --ipus 64 --nearest --output configs/pod64.yaml"""

from __future__ import annotations

import argparse
import os
import sys

from ipuopts.cli.common import FINDINGS, complain, load_one, overrides_of, status_of, tell
from ipuopts.cli.parsers import DEFAULT_MODE, SOURCE_HELP, add_source_flags, positive
from ipuopts.cli.show import FORMATS, show
from ipuopts.config import Config
from ipuopts.config.internal import start_of
from ipuopts.config.scaling import scaled_config, scaling_to
from ipuopts.diagnostics import NOTE, Mode
from ipuopts.files import create_atomically, reading_once
from ipuopts.report.export import dump_yaml, extension
from ipuopts.rules.run import examine
from ipuopts.sources.text import MOST_BYTES


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=SOURCE_HELP)
    parser.add_argument("--ipus", type=positive, required=True, metavar="N", help="the IPUs of the other system")
    parser.add_argument("--nearest", action="store_true", help="let the global batch drift as little as it must")
    parser.add_argument("--output", metavar="FILE", help="save a new file that extends the source")
    add_source_flags(parser, (*FORMATS, "extends"), DEFAULT_MODE)


def run(args: argparse.Namespace) -> int:
    if args.output is not None and args.format not in ("text", "extends"):
        args.parser.error(f"--output saves a file that extends the source; for --format {args.format}, redirect with >")
    read_bytes = reading_once(MOST_BYTES + 1)
    config, mode = load_one(args, args.source, read_bytes=read_bytes)
    scaling = scaling_to(config, mode, args.ipus)
    if not scaling.is_exact and not args.nearest:
        tell(f"error: {scaling.refusal()}")
        tell("The nearest choices (--nearest takes the first):", *("  " + scaling.describe(c) for c in scaling.choices))
        if scaling.smaller_micro_batch:
            tell("With a smaller micro batch:", "  " + scaling.describe(scaling.smaller_micro_batch))
        return FINDINGS
    scaled = scaled_config(scaling, config, args.source, overrides_of(args), args.mode, read_bytes)
    if args.output is not None or args.format == "extends":
        status = _write_extension(args, scaled, mode)
    else:
        changes = scaling.overrides().items()
        assignments = [f"{key}={' '.join(value) if key == 'unset' else value}" for key, value in changes if value]
        status = show(args, scaled, mode, assignments)
    tell(
        f"On {args.ipus} IPUs: {scaling.describe(scaling.choices[0])}",
        *(f"note: {line}" for line in scaling.reminders()),
    )
    return status


def _write_extension(args: argparse.Namespace, scaled: Config, mode: Mode) -> int:
    start = start_of(scaled)
    if not os.path.isfile(str(start.file)):
        args.parser.error("a pipe cannot be extended; --format yaml gives a complete config")
    data = extension(str(scaled.name), scaled)
    if args.output is None:
        sys.stdout.write(dump_yaml(data))
    else:
        if start.label == "file" and not os.path.isabs(str(start.file)):
            folder = os.path.realpath(os.path.dirname(args.output))
            entry = str(scaled.name)[len(str(start.file)) :]
            data["extends"] = os.path.relpath(os.path.realpath(str(start.file)), folder) + entry
        if not os.path.isdir(os.path.dirname(args.output) or os.curdir):
            args.parser.error(f"--output {args.output!r} is in a folder that does not exist")
        if not create_atomically(args.output, dump_yaml(data).encode()):
            args.parser.error(f"--output {args.output!r} exists, and is left as it is")
    diagnostics = [found for found in examine(scaled, mode).diagnostics if found.severity != NOTE]
    complain(diagnostics)
    return status_of(diagnostics)
