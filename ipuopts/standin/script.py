"""Run the user's script as `python` would, in the process that the command has started for it."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import io
import logging
import os
import re
import signal
import sys
import tempfile
import traceback
import warnings
from types import FrameType
from typing import TYPE_CHECKING, Callable, Iterable, Iterator, NoReturn

import ipuopts
from ipuopts import reporting
from ipuopts.diagnostics import ERROR, ConfigWarning, Diagnostic, Origin
from ipuopts.model.callers import place_among, user_place
from ipuopts.processes import confinement
from ipuopts.processes.command import Script
from ipuopts.processes.main import is_a_starter, run_as_main
from ipuopts.standin import importing
from ipuopts.standin.lacking import NotInStandIn, absence_behind
from ipuopts.standin.records import Ending, Limits
from ipuopts.standin.session import Session

if TYPE_CHECKING:
    from typing_extensions import TypeGuard

_OURS = os.path.dirname(os.path.abspath(ipuopts.__file__)) + os.sep
_OTHER_SDK_PACKAGES = ("popxl", "poplar", "pva")
_MISSING_LIBRARY = re.compile(r"\w\.so\b")
_ADVICE_ON_LACKS = "the stand-in follows SDK 3.4; if that has the name, only `ipuopts compile` can check this model"


def signals() -> tuple[int, int]:
    """The first asks a script that is out of time where it is. The second gets that even from one stuck in C.

    Scripts save a checkpoint on SIGTERM, SIGUSR1 or SIGUSR2, so those will not do.
    """
    return signal.SIGXCPU, signal.SIGVTALRM


def run(send: Callable[..., None], script: Script, limits: Limits) -> None:
    """Run the script against the stand-ins. If it ends well, so does this process, as Python ends."""

    def stop(ending: Ending) -> NoReturn:
        # No exception would do: the script could catch it, or save its untrained weights in a `finally`.
        _flush_open_files()
        if "tqdm" in sys.modules:
            _print(["\n"])  # a progress bar leaves its line open, and the first finding would follow it
        send(ending=ending)
        os._exit(0)

    def out_of_time(number: int, frame: FrameType | None) -> None:
        stack = _from_the_script(traceback.extract_stack(frame))
        _print(["Traceback (most recent call last):\n", *stack.format()])
        place = _last_line_of_the_user(stack)
        stop(Ending("cut short", file=place.file, line=place.line))

    def seal() -> None:
        confinement.seal()
        with tempfile.TemporaryFile() as file:  # files are stamped by a clock that lags `time.time`
            send(sealed_at=os.fstat(file.fileno()).st_ctime)

    session = Session(limits, send, stop, seal)
    signal.signal(signals()[0], out_of_time)
    faulthandler.register(signals()[1])
    importing.install()
    session.activate()
    ending = run_to_its_end(script, session)
    if ending is not None:
        stop(ending)


def _flush_open_files() -> None:
    """Write out what is buffered for a cache or a folder of `--write`, as the interpreter would at its exit."""
    for thing in gc.get_objects():
        if type(thing) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):
                thing.flush()


def run_to_its_end(script: Script, session: Session) -> Ending | None:
    """Run the script in this process. Returns None if it ends well."""
    try:
        with _hearing_findings(session):
            run_as_main(script)
    except BaseException as error:
        is_success = isinstance(error, SystemExit) and error.code in (0, None)
        if not (is_success and session.has_compiled):
            return _ending_by(error, session)
    return None


@contextlib.contextmanager
def _hearing_findings(session: Session) -> Iterator[None]:
    """What ipuopts' own functions warn of or note goes into the report, once, and not into the script's output."""

    def advise(diagnostic: Diagnostic) -> None:
        session.advise(_placed(diagnostic, user_place()))

    def is_no_finding(record: logging.LogRecord) -> bool:
        notes = [one for one in record.args or () if isinstance(one, Diagnostic)]
        for note in notes:
            advise(note)
        return not notes

    reporting.listeners.append(advise)
    reporting.log.addFilter(is_no_finding)
    warnings.filterwarnings("ignore", r"(?s).*\bwarning: .* \[[\w-]+\]", ConfigWarning)
    try:
        yield
    finally:
        reporting.listeners.remove(advise)
        reporting.log.removeFilter(is_no_finding)


def _ending_by(error: BaseException, session: Session) -> Ending:
    """Print the script's traceback, unless a finding says it all, and say what the exception means."""
    summary = traceback.TracebackException.from_exception(error)
    summary.stack = _from_the_script(summary.stack)
    place = _last_line_of_the_user(summary.stack)
    if isinstance(error, SyntaxError) and error.filename:
        place = Origin("script", error.filename, error.lineno)
    findings = [found for cause in _chain(error) for found in _findings_in(cause, place)]
    if findings:
        session.report(*findings)
        return Ending("refused")
    if not isinstance(error, SystemExit):  # as in Python; a traceback would bury what argparse has just said
        _print(summary.format())
    elif not isinstance(error.code, (int, type(None))):
        _print([f"{error.code}\n"])
    lack = _lack_behind(error)
    if lack:
        return Ending("lacking", f"needs the SDK itself: {lack}", _ADVICE_ON_LACKS, place.file, place.line)
    if error in session.failures:
        return Ending("refused")
    if isinstance(error, SystemExit):
        return Ending("cut short", f"exited with {error.code or 0!r}", _advice_on(error), place.file, place.line)
    headline = f"{type(error).__name__}: {str(error).strip().partition(os.linesep)[0][:300]}".rstrip(": ")
    return Ending("cut short", f"raised {headline}", _advice_on(error), place.file, place.line)


def _advice_on(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"install it for {sys.executable}, which runs the script"
    if _MISSING_LIBRARY.search(str(error)) and "shared object" not in str(error):  # which the system's loader says
        return "if that is a library of custom ops, make an empty file in its place: a trace does not load it"
    return confinement.advice_on(_chain(error))


def _chain(error: BaseException | None) -> list[BaseException]:
    """Return an exception and those that led to it. Hydra and `parse_args`, for two, turn a refusal into an exit."""
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def _findings_in(error: BaseException, place: Origin) -> list[Diagnostic]:
    """A builder's or an op's refusal carries its findings. An offline setter's carries only its rule."""
    if _is_of_the_sdk(error):
        error = absence_behind(error)
    elif not _is_ours(error):
        return []
    found = getattr(error, "diagnostics", [])
    if not found and hasattr(error, "rule"):
        found = [Diagnostic.at(getattr(error, "place", place), error.rule, ERROR, str(error))]
    return [_placed(one, place) for one in found]


def _placed(found: Diagnostic, place: Origin) -> Diagnostic:
    return found if found.file else found.replace(file=place.file, line=place.line)


def _is_ours(error: BaseException) -> bool:
    """The exceptions of other packages may have attributes of the same names."""
    frames = traceback.extract_tb(error.__traceback__)
    return bool(frames) and frames[-1].filename.startswith(_OURS)


def _is_of_the_sdk(error: BaseException) -> TypeGuard[ImportError]:
    """Say whether this is a failed import of one of the SDK's packages, or from one."""
    name = error.name if isinstance(error, ImportError) else None
    return name is not None and (importing.is_stand_in(name) or name in _OTHER_SDK_PACKAGES)


def _lack_behind(error: BaseException | None) -> str:
    while error is not None:
        absence = absence_behind(error) if _is_of_the_sdk(error) else error
        if isinstance(absence, NotInStandIn):
            return str(absence)
        error = error.__cause__
    return ""


def _from_the_script(stack: traceback.StackSummary) -> traceback.StackSummary:
    """Leave out the frames that started the script."""
    starters = [index for index, frame in enumerate(stack) if frame.name == run_as_main.__name__]
    frames = stack[starters[0] + 1 :] if starters else stack
    first = next((index for index, frame in enumerate(frames) if not is_a_starter(frame.filename)), len(frames))
    return traceback.StackSummary.from_list(frames[first:])


def _last_line_of_the_user(stack: traceback.StackSummary) -> Origin:
    in_files = (frame for frame in reversed(stack) if not frame.filename.startswith("<"))  # and not generated code
    return place_among((frame.filename, frame.lineno or 0) for frame in in_files)


def _print(lines: Iterable[str]) -> None:
    """The script may have replaced or closed `sys.stderr`."""
    with contextlib.suppress(OSError), open(2, "w", errors="backslashreplace", closefd=False) as stream:
        stream.writelines(map(confinement.as_the_user_sees, lines))
