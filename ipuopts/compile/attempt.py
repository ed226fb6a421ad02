"""What a compile's own process needs, whether it runs a model function or a script: PopTorch, and its failures."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import os
import sys
import sysconfig
import time
import traceback
from types import ModuleType
from typing import Any, Callable

from ipuopts import backends
from ipuopts.compile import failures
from ipuopts.compile.failures import ERROR_LOG, ERROR_LOG_POINTER
from ipuopts.compile.results import CRASHED, IMPORTING, INVALID_OPTIONS, NO_SDK, Result, stamp_of
from ipuopts.diagnostics import ConfigError
from ipuopts.model.callers import lines_of, place_among

_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml")


class Attempt:
    """Tells the command how far a compile is, and what its exception means."""

    def __init__(self, send: Callable[..., None], ipu_version: int | None) -> None:
        self.send, self.ipu_version = send, ipu_version
        self.stage = IMPORTING
        self._old_error_log = stamp_of(ERROR_LOG)
        self._configs_read: set[str] = set()
        sys.addaudithook(self._note_config_file)

    def enter(self, stage: str) -> None:
        self.stage = stage
        self.send(stage=stage)

    def import_poptorch(self) -> ModuleType:
        """Return a PopTorch that can compile, or raise `ImportError`."""
        self.enter(IMPORTING)
        if not backends.is_installed("poptorch"):
            raise ImportError("PopTorch is not installed; it comes with the Poplar SDK")
        try:
            poptorch = importlib.import_module("poptorch")
        except (Exception, SystemExit) as error:
            raise ImportError(f"PopTorch is installed but fails to import: {error}") from error
        if not hasattr(poptorch, "trainingModel") and not hasattr(poptorch, "inferenceModel"):
            raise ImportError(f"the poptorch at {poptorch.__file__} has no compiler")
        return poptorch

    def failure(self, error: BaseException) -> Result:
        """Return the result that an exception of the user's code or of the SDK comes to."""
        if self.stage == IMPORTING:
            return Result(NO_SDK, failures.headline(str(error)), _causes(error))
        text, read_at = self._with_error_log(str(error))
        is_sdk_error = isinstance(error, getattr(sys.modules["poptorch"], "Error", ()))
        if isinstance(error, ConfigError):
            first = error.diagnostics[0]
            return Result(INVALID_OPTIONS, first.message, text, finding=first)
        result = failures.classify(text if is_sdk_error else said_by(error, text), is_sdk_error, self.ipu_version)
        if result.finding is not None:
            place = place_among(lines_of(error))
            result.finding = result.finding.replace(file=place.file, line=place.line)
        if result.outcome == CRASHED and not is_sdk_error:
            result.message += f" (while {self.stage})"
            result.error = traceback_of(error).replace(str(error), text)
        return dataclasses.replace(result, read_error_log_at=read_at)

    def files_read(self) -> dict[str, str | None]:
        """Return the stamps of the user's code and configs, and of the SDK: a saved result holds while they do."""
        modules = [vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is ModuleType]
        installed = (*{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")}, _OURS)
        files = [os.path.abspath(file) for file in (*modules, *self._configs_read) if isinstance(file, str)]
        own = [file for file in files if not file.startswith(installed) and "-packages" + os.sep not in file]
        sdk = getattr(sys.modules.get("poptorch"), "__file__", None)
        return {file: stamp_of(file) for file in (*own, *filter(None, [sdk])) if _was_not_made_here(file)}

    def _note_config_file(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and str(arguments[0]).endswith(_CONFIG_SUFFIXES):
            path, _, flags = arguments
            if not flags & (os.O_WRONLY | os.O_RDWR):
                self._configs_read.add(os.path.abspath(str(path)))

    def _with_error_log(self, text: str) -> tuple[str, float | None]:
        """Return the text with its moved message put back, and when that was read."""
        if ERROR_LOG_POINTER in text and stamp_of(ERROR_LOG) != self._old_error_log:
            with contextlib.suppress(OSError), open(ERROR_LOG, encoding="utf-8", errors="replace") as file:
                moved = file.read()
                print(f"{ERROR_LOG}:\n{moved}", file=sys.stderr)
                return text.replace(ERROR_LOG_POINTER, moved), time.time()
        return text, None


_OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_STARTED = time.time()


def _was_not_made_here(file: str) -> bool:
    """A file that the script has written itself is no input, and will be gone."""
    return os.path.isfile(file) and os.path.getmtime(file) < _STARTED


def said_by(error: BaseException, text: str | None = None) -> str:
    """Return an exception as the last line of a traceback has it."""
    return f"{type(error).__name__}: {error if text is None else text}".rstrip(": ")


def traceback_of(error: BaseException) -> str:
    return "".join(traceback.format_exception(type(error), error, error.__traceback__))


def _causes(error: BaseException) -> str:
    """PopTorch's own import error hides the library that is missing in its cause."""
    lines: list[str] = []
    cause = error.__cause__
    while cause is not None and len(lines) < 10:
        lines.append(said_by(cause))
        cause = cause.__cause__
    return "\n".join(lines)
