"""The `ipuopts` command. Each subcommand is a module with `arguments(parser)` and `run(args)`, imported on demand."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from typing import NoReturn, Sequence, TextIO


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    from ipuopts.cli.common import complain, status_of  # only now, since `run` first sets the collector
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
    if sys.argv[1:2] == ["run"]:  # the process is the script's, and must end as Python ends it
        sys.exit(main())
    # Python's collector would go through the modules again and again as they load, and once more at the end.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        try:
            status = main()
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        _discard(sys.stdout)
        status = 141
    except OSError as error:
        status = _give_up(error)
    except KeyboardInterrupt:
        status = 130
    sys.exit(status)


def _give_up(error: OSError) -> int:
    """Say what the system refused, as on a full disk. A result that did not arrive is no pass."""
    from ipuopts.cli.common import NOT_CHECKED

    _discard(sys.stdout)
    subject = "the output cannot be written" if error.filename is None else ascii(error.filename)
    try:
        print(f"ipuopts: error: {subject}: {error.strerror or error}", file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)
    return NOT_CHECKED


def _discard(stream: TextIO) -> None:
    """Python flushes both streams as it exits, which would fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
