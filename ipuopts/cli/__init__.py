"""The `ipuopts` command. Each subcommand is a module with `arguments(parser)` and `run(args)`, imported on demand."""

from __future__ import annotations

import os
import sys
from typing import NoReturn, Sequence

FINE, FINDINGS, WRONG_USAGE, NOT_CHECKED = range(4)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    from ipuopts.cli.common import complain, status_of
    from ipuopts.cli.parsers import parse
    from ipuopts.diagnostics import ConfigError

    args = parse(sys.argv[1:] if argv is None else argv)
    try:
        return int(args.run(args))
    except ConfigError as error:
        complain(error.diagnostics)
        return status_of(error.diagnostics)


def run() -> NoReturn:
    """The installed command: `main`, and what a process of its own needs besides."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        try:
            status = main()
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except KeyboardInterrupt:
        status = 130
    sys.exit(status)
