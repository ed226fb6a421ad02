"""Where a compile's own process starts, and the compile of one config with a model function.

Every PopTorch name used here is the same from SDK 3.1 to 3.4: `Error`, `trainingModel(model, options, optimizer)`,
`inferenceModel(model, options)`, the executor's `compile`, `Options.toDict` and `poptorch_core._validateOptions`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import glob
import os
import sys
import traceback
from types import ModuleType
from typing import Any, Callable, Iterator

from ipuopts.building import prepare_build
from ipuopts.compile import failures, target
from ipuopts.compile.attempt import Attempt, said_by, traceback_of
from ipuopts.compile.results import (
    BAD_MODEL,
    COMPILED,
    COMPILING,
    CRASHED,
    INVALID_OPTIONS,
    OUT_OF_MEMORY,
    SKIPPED,
    UNSUPPORTED_OP,
    ModelWork,
    Result,
    ScriptWork,
)
from ipuopts.diagnostics import TRAIN
from ipuopts.model.function import ModelError, load_function, make_model
from ipuopts.options.optimizer import forces_running_mean
from ipuopts.reporting import report
from ipuopts.sdk.settings import MEAN_STRATEGY, RUNNING_MEAN
from ipuopts.training.optimizers import build_optimizer
from ipuopts.wording import listed

_LOADING = "importing the model function"
_OPTIONS = "building the options"
_MODEL = "building the model"

# How a model function fails on a base entry that lacks one of the application's keys.
_MISSING_KEY = (LookupError, AttributeError, TypeError)


def run_script(send: Callable[..., None], work: ScriptWork) -> None:
    """Send a result for each of the script's compiles, and one for how it ends."""
    attempt = Attempt(send, work.ipu_version)
    try:
        poptorch = attempt.import_poptorch()
    except ImportError as error:
        return send(result=attempt.failure(error))
    attempt.enter("running the script")
    from ipuopts.compile.script import Session  # it needs torch, which a machine with no SDK may lack

    Session(work, attempt, poptorch).run()


def run_model(send: Callable[..., None], work: ModelWork) -> None:
    """Send a result, whatever the model or the SDK raises."""
    attempt = Attempt(send, work.config.offline_target_ipu_version)
    result = _Worker(work, attempt).result()
    send(result=dataclasses.replace(result, files_read=attempt.files_read()))


class _Worker:
    def __init__(self, work: ModelWork, attempt: Attempt) -> None:
        self._work, self._config, self._attempt = work, work.config, attempt
        self._notes: list[str] = []

    def result(self) -> Result:
        try:
            result = self._build_and_compile()
        except BaseException as error:  # a model that calls sys.exit(0) has not compiled
            result = self._failure(error)
        return dataclasses.replace(result, notes=self._notes)

    def _enter(self, stage: str) -> None:
        self._attempt.enter(stage)
        target.clean(os.environ)  # the user's code may have set some again

    def _build_and_compile(self) -> Result:
        poptorch = self._attempt.import_poptorch()
        self._enter(_LOADING)
        function = load_function(self._work.model)
        self._enter(_OPTIONS)
        options = self._offline_options(poptorch)
        self._enter(_MODEL)
        model, example = make_model(function, self._config)
        from ipuopts.compile import survey  # it needs torch, which a machine with no SDK may lack

        facts = survey.survey(model, example, self._config) if self._work.asks_bound else None
        result = facts and survey.ruled_out(facts, self._config.offline_target_ipu_version)
        result = result or self._compile(poptorch, model, example, options)
        if facts is None and result.outcome == OUT_OF_MEMORY:
            facts = survey.survey(model, example, self._config)
        if result.outcome in (CRASHED, UNSUPPORTED_OP):
            result = survey.explained(result, survey.refusals_of(model, example, options, self._config))
        return dataclasses.replace(result, model=facts)

    def _compile(self, poptorch: ModuleType, model: Any, example: object, options: Any) -> Result:
        self._enter(COMPILING)
        settings = options.toDict()
        try:
            args, kwargs = self._full_step(example, settings)
            if self._config.mode == TRAIN:
                optimizer = build_optimizer(model, self._config)
                executor = poptorch.trainingModel(model, options=options, optimizer=optimizer)
            else:
                executor = poptorch.inferenceModel(model, options=options)
            with _no_lock_left(settings):
                executor.compile(*args, **kwargs)
        except Exception as error:
            return self._failure(error)
        return Result(COMPILED)

    def _offline_options(self, poptorch: ModuleType) -> Any:
        build = prepare_build(self._config, self._config.modes[0], poptorch.Options())
        report(build.diagnostics)
        options = build.apply()
        if not self._work.fills_cache:
            target.leave_cache_alone(options)
        processes = self._config.distributed_processes or 1
        hazards = target.hazards(options.toDict(), self._config.offline_target_ipu_version, processes)
        if hazards:
            raise ValueError(f"the built options are not for an offline target, since {listed(hazards)}")
        validate = getattr(getattr(poptorch, "poptorch_core", None), "_validateOptions", None)
        if validate is not None:
            is_replaced = self._config.mode == TRAIN and forces_running_mean(self._config.given)
            validate({**options.toDict(), MEAN_STRATEGY: RUNNING_MEAN} if is_replaced else options.toDict())
        return options

    def _full_step(self, example: object, settings: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        from ipuopts.model import inputs

        sizes, expected = inputs.first_dimensions(example), self._config.given.get("micro_batch_size")
        if sizes and expected and expected not in sizes:
            found = listed(sorted(sizes), "or")
            self._notes.append(f"micro_batch_size is {expected}, but the example inputs hold {found} samples")
        parser_of = getattr(sys.modules.get("poptorch._utils"), "getCustomParser", None)
        return inputs.full_step(example, inputs.micro_batches_per_step(settings), parser_of)

    def _failure(self, error: BaseException) -> Result:
        traceback.print_exc()
        stage = self._attempt.stage
        if isinstance(error, ModelError):
            return Result(BAD_MODEL, str(error), traceback_of(error.__cause__) if error.__cause__ else "")
        if stage == _MODEL and self._work.may_be_incomplete and isinstance(error, _MISSING_KEY):
            said = failures.headline(said_by(error))
            return Result(SKIPPED, f"a base entry, for which the model function raised {said}")
        result = self._attempt.failure(error)
        if stage == _OPTIONS and result.outcome == CRASHED:
            return Result(INVALID_OPTIONS, failures.headline(str(error) or said_by(error)), str(error))
        return result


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
