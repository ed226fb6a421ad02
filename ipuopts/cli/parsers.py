"""The commands, their parsers, and the flags that they share."""

from __future__ import annotations

import argparse
import importlib
from typing import NoReturn, Sequence

from ipuopts import __version__
from ipuopts.cli.common import WRONG_USAGE
from ipuopts.diagnostics import MODES
from ipuopts.wording import shown, suggestion

SOURCE_HELP = "a file, FILE:ENTRY, or a preset such as resnet50:pod64"
DEFAULT_MODE = "train, unless the config is for inference"
COMMANDS = {
    "show": "print a config's values, batch arithmetic, IPUs and calls, or export it",
    "check": "find what the SDK would refuse or ignore, with no SDK",
    "trace": "run a script with no SDK, and check the model that it would compile (needs torch)",
    "run": "run a script with real numbers and no SDK (needs torch)",
    "compile": "compile a script or configs for an offline target, and search for what fits (needs the SDK)",
    "diagnose": "name the failure in a log, and the levers that the config has not used",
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
    return argparse.RawDescriptionHelpFormatter(prog, max_help_position=30)


def parser_of(command: str) -> argparse.ArgumentParser:
    """Import one command, and return its parser."""
    module = importlib.import_module(f"ipuopts.cli.{command}")
    parser = argparse.ArgumentParser(f"ipuopts {command}", description=module.__doc__, formatter_class=_formatter)
    module.arguments(parser)
    parser.set_defaults(run=module.run, parser=parser)
    return parser


def _without_command(argv: Sequence[str]) -> NoReturn:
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


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Return a command's arguments, with its `run` and its `parser` among them. Wrong usage exits."""
    if not argv or argv[0] not in COMMANDS:
        _without_command(argv)
    parser = parser_of(argv[0])
    if argv[0] in ("trace", "run", "compile"):  # all that follows the script is its own
        return parser.parse_args(argv[1:])
    args, rest = parser.parse_known_args(argv[1:])
    return parser.parse_intermixed_args(argv[1:]) if rest else args


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, such as replicas=4, not {text!r}")
    return key, value


def positive(text: str) -> int:
    """Read a count, for argparse's `type=`."""
    if not text.isdecimal() or not 0 < int(text[:10]) <= 65536:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 to 65536, not {text!r}")
    return int(text)


def add_source_flags(parser: argparse.ArgumentParser, formats: Sequence[str], default_mode: str) -> None:
    """Add `--set`, `--mode` and `--format`. The first format is the default."""
    parser.add_argument(
        "--set",
        action="append",
        type=_assignment,
        default=[],
        metavar="KEY=VALUE",
        help="override a value; repeatable, and dots reach into maps",
    )
    parser.add_argument("--mode", choices=MODES, help=f"default: {default_mode}")
    parser.add_argument("--format", choices=formats, default=formats[0], help=f"default: {formats[0]}")
