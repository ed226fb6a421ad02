"""One compile, inside its own process.

Every PopTorch name used here is the same from SDK 3.1 to 3.4: `Error`, `trainingModel(model, options, optimizer)`,
`inferenceModel(model, options)`, the executor's `compile`, `Options.toDict` and `poptorch_core._validateOptions`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import glob
import importlib
import os
import sys
import time
import traceback
from types import ModuleType
from typing import Any, Callable, Iterator

from ipuopts import backends
from ipuopts.building import prepare_build
from ipuopts.compile import failures, target
from ipuopts.compile.failures import ERROR_LOG, ERROR_LOG_POINTER
from ipuopts.compile.results import BAD_MODEL, COMPILED, CRASHED, INVALID_OPTIONS, NO_SDK, SKIPPED, Result
from ipuopts.config import Config
from ipuopts.diagnostics import TRAIN, ConfigError, report
from ipuopts.model.function import ModelError, load_function, make_model
from ipuopts.options.optimizer import forces_running_mean
from ipuopts.sdk.settings import MEAN_STRATEGY, RUNNING_MEAN
from ipuopts.training.optimizers import build_optimizer
from ipuopts.wording import listed

IMPORTING = "importing PopTorch"
_LOADING = "importing the model function"
_OPTIONS = "building the options"
_MODEL = "building the model"
_COMPILING = "compiling"

# How a model function fails on a base entry that lacks one of the application's keys.
_MISSING_KEY = (LookupError, AttributeError, TypeError)


class Worker:
    """Compiles one config, and reports each stage and the result through `send`."""

    def __init__(self, config: Config, model: str, may_be_incomplete: bool, send: Callable[..., None]) -> None:
        self._config, self._model, self._may_be_incomplete, self._send = config, model, may_be_incomplete, send
        self._stage = IMPORTING
        self._notes: list[str] = []
        self._old_error_log: tuple[int, int] | None = None

    def run(self) -> None:
        """Send a result, whatever the model or the SDK raises."""
        self._old_error_log = _error_log_stamp()
        try:
            self._compile()
            result = Result(COMPILED)
        except BaseException as error:  # a model that calls sys.exit(0) has not compiled
            result = self._failure(error)
            traceback.print_exc()
        self._send(result=dataclasses.replace(result, notes=self._notes))

    def _enter(self, stage: str) -> None:
        self._stage = stage
        self._send(stage=stage)
        target.clean(os.environ)  # the user's code may have set some again

    def _compile(self) -> None:
        self._enter(IMPORTING)
        poptorch = _import_poptorch()
        self._enter(_LOADING)
        function = load_function(self._model)
        self._enter(_OPTIONS)
        options = self._offline_options(poptorch)
        settings = options.toDict()
        self._enter(_MODEL)
        model, example = make_model(function, self._config)
        self._enter(_COMPILING)
        args, kwargs = self._full_step(example, settings)
        if self._config.mode == TRAIN:
            executor = poptorch.trainingModel(model, options=options, optimizer=build_optimizer(model, self._config))
        else:
            executor = poptorch.inferenceModel(model, options=options)
        with _no_lock_left(settings):
            executor.compile(*args, **kwargs)

    def _offline_options(self, poptorch: ModuleType) -> Any:
        build = prepare_build(self._config, self._config.modes[0], poptorch.Options())
        report(build.diagnostics)
        options = build.apply()
        hazards = target.hazards(options.toDict(), self._config)
        if hazards:
            raise ValueError(f"the built options are not for an offline target, since {listed(hazards)}")
        validate = getattr(getattr(poptorch, "poptorch_core", None), "_validateOptions", None)
        if validate is not None:
            is_replaced = self._config.mode == TRAIN and forces_running_mean(self._config.given)
            validate({**options.toDict(), MEAN_STRATEGY: RUNNING_MEAN} if is_replaced else options.toDict())
        return options

    def _full_step(self, example: object, settings: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        from ipuopts.model import inputs  # it needs torch, which a machine with no SDK may lack

        sizes, expected = inputs.first_dimensions(example), self._config.given.get("micro_batch_size")
        if sizes and expected and expected not in sizes:
            found = listed(sorted(sizes), "or")
            self._notes.append(f"micro_batch_size is {expected}, but the example inputs hold {found} samples")
        parser_of = getattr(sys.modules.get("poptorch._utils"), "getCustomParser", None)
        return inputs.full_step(example, inputs.micro_batches_per_step(settings), parser_of)

    def _failure(self, error: BaseException) -> Result:
        said = f"{type(error).__name__}: {error}".rstrip(": ")
        if self._stage == IMPORTING:
            return Result(NO_SDK, failures.headline(str(error)), _causes(error))
        if isinstance(error, ModelError):
            return Result(BAD_MODEL, str(error), _traceback(error.__cause__) if error.__cause__ else "")
        if self._stage == _MODEL and self._may_be_incomplete and isinstance(error, _MISSING_KEY):
            return Result(SKIPPED, f"a base entry, for which the model function raised {failures.headline(said)}")
        text, read_at = self._with_error_log(str(error))
        is_sdk_error = isinstance(error, getattr(sys.modules["poptorch"], "Error", ()))
        if isinstance(error, ConfigError):
            result = Result(INVALID_OPTIONS, error.diagnostics[0].message, text)
        elif self._stage == _OPTIONS:
            result = Result(INVALID_OPTIONS, failures.headline(text or said), text)
        else:
            result = failures.classify(text, is_sdk_error, self._config.offline_target_ipu_version)
        if result.outcome == CRASHED and not is_sdk_error:
            whole = _traceback(error).replace(str(error), text)
            result = Result(CRASHED, f"{failures.headline(said)} (while {self._stage})", whole)
        return dataclasses.replace(result, read_error_log_at=read_at)

    def _with_error_log(self, text: str) -> tuple[str, float | None]:
        """Return the text with its moved message put back, and when that was read."""
        if ERROR_LOG_POINTER in text and _error_log_stamp() != self._old_error_log:
            with contextlib.suppress(OSError), open(ERROR_LOG, encoding="utf-8", errors="replace") as file:
                moved = file.read()
                print(f"{ERROR_LOG}:\n{moved}", file=sys.stderr)
                return text.replace(ERROR_LOG_POINTER, moved), time.time()
        return text, None


def _import_poptorch() -> ModuleType:
    if not backends.is_installed("poptorch"):
        raise ImportError("PopTorch is not installed; it comes with the Poplar SDK")
    try:
        poptorch = importlib.import_module("poptorch")
    except (Exception, SystemExit) as error:
        raise ImportError(f"PopTorch is installed but fails to import: {error}") from error
    if not hasattr(poptorch, "trainingModel") and not hasattr(poptorch, "inferenceModel"):
        raise ImportError(f"the poptorch at {poptorch.__file__} has no compiler")
    return poptorch


def _causes(error: BaseException) -> str:
    """PopTorch's own import error hides the library that is missing in its cause."""
    lines: list[str] = []
    cause = error.__cause__
    while cause is not None and len(lines) < 10:
        lines.append(f"{type(cause).__name__}: {cause}")
        cause = cause.__cause__
    return "\n".join(lines)


def _traceback(error: BaseException) -> str:
    return "".join(traceback.format_exception(type(error), error, error.__traceback__))


def _error_log_stamp() -> tuple[int, int] | None:
    try:
        status = os.stat(ERROR_LOG)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


@contextlib.contextmanager
def _no_lock_left(settings: dict[str, Any]) -> Iterator[None]:
    """PopTorch counts a job's instances in a lock file, which the last deletes. Here, no other instance comes."""
    cache = settings.get("cachePath") if settings["num_distributed_processes"] > 1 else None

    def locks() -> set[str]:
        return set(glob.glob(os.path.join(glob.escape(cache), "*.lock"))) if cache else set()

    before = locks()
    try:
        yield
    finally:
        for path in locks() - before:
            with contextlib.suppress(OSError):
                os.remove(path)
