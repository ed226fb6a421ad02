"""The `ipuopts` command. Each subcommand is a module with `arguments(parser)` and `run(args)`, imported on demand."""

from __future__ import annotations

import argparse
import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn, Sequence

FINE, FINDINGS, WRONG_USAGE, NOT_CHECKED = range(4)
COMMANDS = {
    "show": "print a config's values, batch arithmetic, IPUs and calls, or export it",
    "check": "find what the SDK would refuse or ignore, with no SDK",
    "compile": "compile each config for an offline target (needs the SDK)",
    "fit": "give a lower bound on each IPU's memory (needs torch)",
    "scale": "move a config to another number of IPUs at the same global batch",
    "diff": "compare two configs or a run's ranks, and say what recompiles",
    "presets": "list the shipped presets",
    "explain": "explain an option or a rule",
    "schema": "print the JSON Schema of a config, for editors",
}
_OVERVIEW = """\
A SOURCE is a file, FILE:ENTRY, or a preset such as resnet50 or resnet50:pod64.

  ipuopts show resnet50:pod64 --set micro_batch_size=16
  ipuopts check configs/ --strict

exit status: 0 fine, 1 findings, 2 wrong usage, 3 could not be checked"""


def _formatter(prog: str) -> argparse.HelpFormatter:
    # argparse would import shutil to find the width, which takes longer than a check.
    return argparse.RawDescriptionHelpFormatter(prog, width=100, max_help_position=30)


def parser_of(command: str) -> argparse.ArgumentParser:
    module = __import__(f"ipuopts.cli.{command}", fromlist=["run"])
    parser = argparse.ArgumentParser(f"ipuopts {command}", description=module.__doc__, formatter_class=_formatter)
    module.arguments(parser)
    parser.set_defaults(run=module.run, parser=parser)
    return parser


def _without_command(argv: Sequence[str]) -> NoReturn:
    from ipuopts import __version__
    from ipuopts.wording import shown, suggestion

    commands = "".join(f"  {name:9}{purpose}\n" for name, purpose in COMMANDS.items())
    parser = argparse.ArgumentParser(
        "ipuopts",
        usage="ipuopts [-h] [--version] COMMAND ...",
        description=f"Declarative, checked poptorch.Options for Graphcore IPUs.\n\ncommands:\n{commands}",
        epilog=_OVERVIEW,
        formatter_class=_formatter,
    )
    parser.add_argument("--version", action="version", version=f"ipuopts {__version__}")
    if not argv:
        parser.exit(WRONG_USAGE, parser.format_help())
    parser.parse_known_args(["--help"] if argv[0] == "help" else argv[:1])
    parser.error(f"{shown(argv[0])} is not a command{suggestion(argv[0], COMMANDS) or '; see ipuopts --help'}")


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if not argv or argv[0] not in COMMANDS:
        _without_command(argv)
    from ipuopts.cli.common import complain, status_of
    from ipuopts.diagnostics import ConfigError

    parser = parser_of(argv[0])
    args, rest = parser.parse_known_args(argv[1:])
    if rest:
        args = parser.parse_intermixed_args(argv[1:])
    try:
        return int(args.run(args))
    except ConfigError as error:
        complain(error.diagnostics)
        return status_of(error.diagnostics)


def run() -> NoReturn:
    # A command that runs none of the user's code is over in milliseconds. Collecting garbage and looking for
    # translations of argparse's messages would each add a twentieth to that.
    if sys.argv[1:2] not in (["compile"], ["fit"]):
        gc.disable()
        vars(argparse)["_"] = lambda message: message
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
