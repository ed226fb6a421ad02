"""Run an unchanged script or notebook with real numbers and no SDK. It needs torch.

The script imports a stand-in for PopTorch, which checks each compile and then computes with torch.
Its streams, files and exit status are its own, and so are the flags after SCRIPT.

  ipuopts run train.py --config pod16
  ipuopts run --device cuda -m pytest
  mpirun -n 2 ipuopts run train.py"""

from __future__ import annotations

import argparse
import sys
import traceback

from ipuopts.backends import is_installed
from ipuopts.cli.common import FINE, NOT_CHECKED, tell
from ipuopts.cli.user_code import add_script_arguments, script_of
from ipuopts.processes.main import from_the_script, run_as_main
from ipuopts.standin import importing

_RAISED = 1  # Python's own status


def arguments(parser: argparse.ArgumentParser) -> None:
    add_script_arguments(parser)
    parser.add_argument("--device", default="cpu", help="torch's name for where to compute (default: cpu)")


def run(args: argparse.Namespace) -> int:
    script = script_of(args)
    if script.instances > 1:
        args.parser.error(f"poprun is not started; write mpirun -n {script.instances} ipuopts run SCRIPT")
    if not is_installed("torch"):
        tell(f"ipuopts run needs torch, and {sys.executable} has none. Install it, with the script's other packages.")
        return NOT_CHECKED
    if args.device != "cpu":  # otherwise torch stays unimported, since a script may set its variables first
        _require_device(args)
    if not sys.flags.isolated and not getattr(sys.flags, "safe_path", False):
        del sys.path[0]  # the command's own folder gives way to the script's
    if args.command[1:2] == ["-u"] and script.target != args.command[0]:  # python -u train.py
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    importing.install(args.device)
    try:
        run_as_main(script)
    except Exception as error:
        frames = from_the_script(error.__traceback__)
        # Python's own hook shows lines only from files, and so none of a notebook's.
        show = traceback.print_exception if sys.excepthook is sys.__excepthook__ else sys.excepthook
        show(type(error), error.with_traceback(frames), frames)
        return _RAISED
    return FINE


def _require_device(args: argparse.Namespace) -> None:
    import torch

    try:
        torch.ones(1, device=args.device).item()
    except Exception as error:  # torch has a different one for each reason
        reason = str(error).strip().partition("\n")[0]
        args.parser.error(f"torch {torch.__version__} cannot compute on --device {args.device}: {reason}")
