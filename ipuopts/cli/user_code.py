"""What a command needs to run the user's code: a script, or the function that `--model` names."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import os
import sys
import traceback
from typing import Iterator

from ipuopts.cli.common import NOT_CHECKED, WRONG_USAGE, tell
from ipuopts.model.function import ModelError, ModelFunction, load_function
from ipuopts.processes.command import Script, UnreadableCommand, read_command
from ipuopts.processes.confinement import Confinement
from ipuopts.wording import listed

_SELDOM_A_SCRIPTS = ("--compiles", "--allow-network", "--budget-seconds", "--budget-calls")


def add_script_arguments(parser: argparse.ArgumentParser) -> None:
    """Take a script, a notebook or a module. All that follows it is its own."""
    parser.allow_abbrev = False  # or argparse would take the script's --s for a flag of ours
    parser.usage = "%(prog)s [OPTIONS] SCRIPT|NOTEBOOK [ARGS...]\n       %(prog)s [OPTIONS] -m MODULE [ARGS...]"
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as python -m does")


def script_of(args: argparse.Namespace) -> Script:
    """Return the script that those arguments name. Wrong usage exits."""
    try:
        return read_command(args.command, args.is_module)
    except UnreadableCommand as error:
        parser: argparse.ArgumentParser = args.parser
        parser.error(str(error))


def point_out_misplaced(script: Script, *more_flags: str) -> None:
    """A script that reads no arguments would drop a flag of ours in silence."""
    given = {word.partition("=")[0] for word in script.arguments}
    misplaced = [flag for flag in (*_SELDOM_A_SCRIPTS, *more_flags) if flag in given]
    if misplaced:
        tell(f"The script was given {listed(misplaced)}. Flags for ipuopts go before {script.target}.")


def add_confinement_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that let a confined script change something."""
    parser.add_argument(
        "--write",
        action="append",
        default=[],
        type=_folder,
        metavar="DIR",
        help="a folder where the script's writes are real, such as one for downloaded data; repeatable",
    )
    parser.add_argument("--allow-network", action="store_true", help="let it connect after its first compile too")


def _folder(word: str) -> str:
    folder = os.path.expanduser(word)
    if not word or (os.path.exists(folder) and not os.path.isdir(folder)):  # an unset variable gives no word
        raise argparse.ArgumentTypeError(f"expected a folder, not {word!r}")
    return os.path.realpath(folder)


def confinement_of(args: argparse.Namespace) -> Confinement:
    """Return what those flags ask for."""
    paths = [word.rpartition("=")[2] for word in getattr(args, "command", ()) if os.sep in word]
    return Confinement(tuple(args.write), args.allow_network, tuple(paths))


class NoModel(Exception):
    """`--model` gave no model, so the command ends with `status`. What the user's code raised is the `__cause__`."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def model_function(spec: str) -> ModelFunction:
    """Import the function that `--model` names. A wrong name is wrong usage, and a module that raises is not."""
    try:
        return load_function(spec)
    except ModelError as error:
        raise NoModel(NOT_CHECKED if error.__cause__ else WRONG_USAGE, str(error)) from error.__cause__


def give_up(failure: NoModel) -> int:
    """Say why there is no model, and return the exit status."""
    tell(*_user_frames(failure.__cause__), *f"error: {failure}".split("\n"))
    return failure.status


def _user_frames(error: BaseException | None) -> list[str]:
    """Return the lines of a traceback, less the frames of this package and of Python's import machinery."""
    hidden = (os.path.join(os.path.dirname(os.path.dirname(__file__)), ""), "<frozen ")
    frames = traceback.extract_tb(error.__traceback__) if error else []
    kept = [frame for frame in frames if not frame.filename.startswith(hidden)]
    return "".join(traceback.format_list(kept)).splitlines()


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Keep what the model prints out of the results, be it from Python, from C or from a child process."""
    _flush_stdout()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        _flush_stdout()
        os.dup2(saved, 1)
        os.close(saved)


def _flush_stdout() -> None:
    sys.stdout.flush()
    with contextlib.suppress(ImportError, OSError, TypeError):  # where there is no C library to reach
        import ctypes

        ctypes.CDLL(None).fflush(None)


@contextlib.contextmanager
def poptorch_importable() -> Iterator[None]:
    """Let the model's code import `poptorch`: the real one where that works, and otherwise the stand-in."""
    from ipuopts.standin.importing import PACKAGES, is_stand_in

    unusable = {}
    try:
        importlib.import_module("poptorch")
    except ImportError:  # also where it is installed, and the SDK has not been enabled
        unusable = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "poptorch"}
        sys.path.insert(0, PACKAGES)
    try:
        yield
    finally:
        if PACKAGES in sys.path:
            sys.path.remove(PACKAGES)
        for name in [name for name in sys.modules if is_stand_in(name)]:
            del sys.modules[name]
        sys.modules.update(unusable)
