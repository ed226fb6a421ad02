"""The `ipuopts` command. Each subcommand is a module with `arguments(parser)` and `run(args)`, imported on demand."""

from __future__ import annotations

import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn, Sequence

FINE, FINDINGS, WRONG_USAGE, NOT_CHECKED = range(4)


def main(argv: Sequence[str] | None = None) -> int:
    from ipuopts.cli import check
    from ipuopts.cli.common import complain, status_of
    from ipuopts.diagnostics import ConfigError

    argv = sys.argv[1:] if argv is None else argv
    args = check.plain_arguments(argv)
    if args is None:
        from ipuopts.cli.parsers import parse

        args = parse(argv)
    try:
        return int(args.run(args))
    except ConfigError as error:
        complain(error.diagnostics)
        return status_of(error.diagnostics)


def run() -> NoReturn:
    if sys.argv[1:2] not in (["compile"], ["fit"]):
        gc.disable()  # without the user's code the process is brief, and collecting would add a twentieth to it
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
    gc.freeze()
    sys.exit(status)
