"""Give a lower bound on each IPU's memory: weights, gradient accumulators and on-chip optimizer state.

The model is built on torch's meta device, so its size costs nothing, and no SDK is needed. The verdict is
cannot-fit (exit 1) or not-ruled-out (exit 0); activations, code and exchange buffers are left out.

  ipuopts fit bert-large:128-pod16 --model models:bert
  ipuopts fit config.yaml --model train.py:build --set offload_optimizer=false --suggest"""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
import traceback
from typing import Iterator

from ipuopts.checker.problems import reading_problems
from ipuopts.cli import FINDINGS, FINE, NOT_CHECKED, WRONG_USAGE
from ipuopts.cli.common import complain, load_one, tell
from ipuopts.cli.parsers import DEFAULT_MODE, SOURCE_HELP, add_source_flags
from ipuopts.config import Config
from ipuopts.diagnostics import WARNING, errors_in
from ipuopts.fit import report
from ipuopts.fit.bound import lower_bound
from ipuopts.fit.suggest import suggest
from ipuopts.fit.target import CANNOT_FIT, target_of
from ipuopts.model.function import MODEL_HELP, ModelError, load_function, validate
from ipuopts.model.outline import Outline
from ipuopts.report.machine import as_json
from ipuopts.wording import counted, listed


class _NoModel(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=SOURCE_HELP)
    parser.add_argument("--model", type=validate, required=True, metavar="MODULE:FUNCTION", help=MODEL_HELP)
    parser.add_argument(
        "--suggest",
        action="store_true",
        help="propose the best split, and what brings a refused config under the bound",
    )
    add_source_flags(parser, ("text", "json"), DEFAULT_MODE)


def run(args: argparse.Namespace) -> int:
    target = target_of(*load_one(args, args.source))
    complain([found for found in reading_problems(target.config) if found.severity == WARNING])
    try:
        with _stdout_to_stderr():
            outline = _read_model(args.model, target.config)
    except _NoModel as failure:
        tell(*_user_frames(failure.__cause__), *f"error: {failure}".split("\n"))
        return failure.status
    bound = lower_bound(outline, target)
    suggestion = suggest(bound) if args.suggest else None
    is_json = args.format == "json"
    sys.stdout.write(as_json(report.as_data(bound, suggestion)) if is_json else report.as_text(bound, suggestion))
    tell(*(f"warning: {line}" for line in report.warnings_of(bound)))
    errors = errors_in(target.diagnostics)
    if errors:
        rules = listed(dict.fromkeys(found.rule for found in errors))
        tell(f"warning: memory apart, ipuopts check finds {counted(len(errors), 'error')} in this config: {rules}")
    return FINDINGS if bound.verdict == CANNOT_FIT else FINE


def _read_model(spec: str, config: Config) -> Outline:
    try:
        from ipuopts.model import skeleton
    except (ImportError, OSError) as error:
        message = f"fit needs torch, which cannot be imported ({error}); pip install 'ipuopts[torch]'"
        raise _NoModel(NOT_CHECKED, message) from None
    try:
        function = load_function(spec)  # outside the meta device, so that the module's own tensors are real
    except ModelError as error:
        raise _NoModel(NOT_CHECKED if error.__cause__ else WRONG_USAGE, str(error)) from error.__cause__
    try:
        model = skeleton.build_on_meta(function, config)
        outline = skeleton.outline_of(model)
    except ModelError as error:
        raise _NoModel(NOT_CHECKED, str(error)) from None
    except (Exception, SystemExit) as error:
        raise _NoModel(NOT_CHECKED, f"{spec} raised {type(error).__name__}: {error}") from error
    if not all(parameter.is_meta for parameter in model.parameters()):
        tell(f"note: {spec} does not build on the meta device, so its parameters took real memory")
    return outline


def _user_frames(error: BaseException | None) -> list[str]:
    """Return the lines of a traceback, less the frames of this package and of Python's import machinery."""
    hidden = (os.path.join(os.path.dirname(os.path.dirname(__file__)), ""), "<frozen ")
    frames = traceback.extract_tb(error.__traceback__) if error else []
    kept = [frame for frame in frames if not frame.filename.startswith(hidden)]
    return "".join(traceback.format_list(kept)).splitlines()


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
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
