"""The compiles of an unchanged script, inside its own confined process."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import os
import sys
import tempfile
import time
import traceback
from operator import attrgetter
from types import ModuleType
from typing import Any, Callable, NoReturn

from ipuopts import building
from ipuopts.compile import failures, survey, target
from ipuopts.compile.attempt import Attempt, said_by, traceback_of
from ipuopts.compile.executors import Wrapped, on_meta, take_over
from ipuopts.compile.results import (
    BETWEEN_COMPILES,
    COMPILED,
    COMPILING,
    CRASHED,
    ENDED,
    FINISHED,
    OUT_OF_MEMORY,
    UNSUPPORTED_OP,
    ModelFacts,
    Result,
    ScriptWork,
)
from ipuopts.config import Config
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import TRAIN, ConfigError
from ipuopts.model.inputs import micro_batches_per_step
from ipuopts.model.ops.structure import map_tensors
from ipuopts.processes import confinement
from ipuopts.processes.main import from_the_script, run_as_main
from ipuopts.sdk.hardware import SYSTEMS
from ipuopts.sdk.popart_keys import KEYS
from ipuopts.sdk.settings import NEVER_CONNECT
from ipuopts.standin.steps import Returned, zeros
from ipuopts.trace.verdict import Verdict, check_compile
from ipuopts.wording import counted

# Epochs are whole at first, since scripts count their steps. Once this share of a budget is spent, each is one step.
_SHARE_FOR_WHOLE_EPOCHS = 0.1
_NEW_EACH_TIME = ("compilation_progress_bar_fn", "saveInitializersToFile")
# PopART takes its key before it reads the values of constants (ir.cpp:1334), such as a threshold fitted to results.
_AFTER_ZEROS = (
    "the cache was not filled: the script has had zeros as results, and may have made constants of them; "
    "to fill it, call this model's compile() before the first step of any model"
)


@dataclasses.dataclass
class _Prepared:
    """What was made of one executor's options."""

    for_hardware: Any
    """The script's own, with a search's changes."""
    own_settings: dict[str, Any]
    """Without those changes, and without what differs each time that a script builds the same options."""
    version: int
    notes: list[str]
    calls: list[str]
    cache: tuple[str, str] | None
    """The folder that PopART writes to, and the real one."""
    output: Any = None
    """What forward returns for one micro batch, as meta tensors."""


class Session:
    """The host of the script's executors."""

    def __init__(self, work: ScriptWork, attempt: Attempt, poptorch: ModuleType) -> None:
        self._work, self._attempt, self._send, self._poptorch = work, attempt, attempt.send, poptorch
        self._prepared: dict[int, _Prepared] = {}  # by the executor's number
        self._outputs: dict[str, Any] = {}  # by what was compiled
        self._system_chip: int | None = None
        self._calls, self._compiled_at = 0, 0.0
        self._has_given_zeros = False

    def run(self) -> NoReturn:
        """Run the script until a compile fails or it has no more."""
        take_over(self._poptorch, self)
        building.listeners.append(self._note_system)
        try:
            run_as_main(self._work.script)
        except BaseException as error:
            if not isinstance(error, SystemExit) or error.code not in (0, None):
                self._stop(self._ending_by(error))
        self._stop(Result(ENDED, FINISHED))

    def _ending_by(self, error: BaseException) -> Result:
        error = error.with_traceback(from_the_script(error.__traceback__))
        traceback.print_exception(type(error), error, error.__traceback__)
        cause = error.__cause__ or error.__context__  # `parse_args` and Hydra turn a refusal into an exit
        result = self._attempt.failure(cause if isinstance(cause, ConfigError) else error)
        result.notes += filter(None, [confinement.advice_on([error, *filter(None, [cause])])])
        if result.outcome == UNSUPPORTED_OP:  # outside a compile, those words are torch's own, about the host
            result = Result(CRASHED, result.message, traceback_of(error), notes=result.notes)
        if result.outcome != CRASHED or not self._outputs:
            return result
        return Result(ENDED, f"raised {failures.headline(said_by(error))}, with zeros as results", notes=result.notes)

    def _stop(self, result: Result) -> NoReturn:
        """No exception would do: the script could catch it, and go on."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        self._send(result=dataclasses.replace(result, files_read=self._attempt.files_read()))
        os._exit(0)

    def _note_system(self, options: Any, config: Config, written: list[str]) -> None:
        if config.system:
            _, self._system_chip = SYSTEMS[config.system]

    def target_version(self) -> int:
        return self._work.ipu_version or self._system_chip or 2

    def options_for(self, wrapped: Wrapped) -> Any:
        self._send(wrapped=(wrapped.number, wrapped.mode, str(wrapped.place)))
        if not isinstance(wrapped.options, self._poptorch.Options):
            return wrapped.options  # for PopTorch to refuse
        wanted, calls = wrapped.options.clone(), []
        if wanted.defaultOutputMode():  # as the executor would
            modes = self._poptorch.OutputMode
            wanted.outputMode(modes.Final if wrapped.mode == TRAIN else modes.All)
        own = {key: value for key, value in wanted.toDict().items() if key not in _NEW_EACH_TIME}
        if self._work.changes and wrapped.number not in (self._work.settled or ()):
            config = Loader().load({**self._work.changes, "tuning": "none"})
            build = building.prepare_build(config, wrapped.mode, wanted, only=list(self._work.changes))
            wanted, calls = build.apply(), list(map(str, build.calls()))
        options, held = wanted.clone(), wanted.toDict()
        stated = held.get("ipu_version") if held["connection_type"] == NEVER_CONNECT else None
        version = self._work.ipu_version or stated or self.target_version()
        notes = target.make_offline(options, version)
        cache, lent = _cache_of(held), None
        if calls or held.get("instrumentWithHardwareCycleCounter"):
            # The real run would take this executable for its own: PopART's cache key misses some of the difference.
            target.leave_cache_alone(options)
            notes += [target.CACHE_LEFT_ALONE] if cache and not calls else []
        elif cache:
            lent = self._lend_cache(options, os.path.abspath(cache), wrapped.number)
        self._prepared[wrapped.number] = _Prepared(wanted, own, version, notes, calls, lent)
        return options

    def _lend_cache(self, options: Any, cache: str, number: int) -> tuple[str, str] | None:
        """The script's writes are not real. So PopART writes to a folder where they are, and the command takes over."""
        if cache.startswith(os.path.join(tempfile.gettempdir(), "")):
            return None
        lent = os.path.join(self._work.handover, str(number))
        os.mkdir(lent)
        for name in os.listdir(cache) if os.path.isdir(cache) else ():
            if name.endswith(".popef"):
                os.symlink(os.path.join(cache, name), os.path.join(lent, name))
        options.enableExecutableCaching(lent)
        return lent, cache

    def compile(self, wrapped: Wrapped, compile: Callable[[], None], args: Any, kwargs: Any) -> None:
        confinement.seal()
        self._send(reached=wrapped.number)
        prepared = self._prepared[wrapped.number]
        shapes = map_tensors((args, kwargs), on_meta)
        # A script may wrap its validation model anew in each epoch.
        gist = repr((str(wrapped.place), wrapped.mode, prepared.own_settings, shapes, wrapped.outline()))
        if gist not in self._outputs:
            self._outputs[gist] = self._first_compile(wrapped, compile, args, kwargs)
            if len(self._outputs) == self._work.compiles:
                self._stop(Result(ENDED, "was stopped, as --compiles asks"))
            self._calls, self._compiled_at = 0, time.monotonic()
            self._attempt.enter(BETWEEN_COMPILES)
        prepared.output = self._outputs[gist]

    def _first_compile(self, wrapped: Wrapped, compile: Callable[[], None], args: Any, kwargs: Any) -> Any:
        """Report a compile, and return its output. A search wants one compile alone, so that ends the script."""
        prepared, is_search = self._prepared[wrapped.number], self._work.settled is not None
        self._attempt.enter(COMPILING)
        self._attempt.ipu_version = prepared.version

        def trace() -> Verdict:
            return check_compile(wrapped.model, args, kwargs, prepared.for_hardware, wrapped.mode, wrapped.optimizer)

        if wrapped.number in (self._work.settled or ()):
            traced = trace()
            return traced.output if traced.trace is not None else _output_of(wrapped, compile)
        if prepared.cache and self._has_given_zeros:
            prepared.notes.append(_AFTER_ZEROS)
        elif prepared.cache:
            self._send(cache=prepared.cache)
        self._send(compiling=(wrapped.number, None))
        config, refusals = survey.aside(lambda: attrgetter("config", "refusals")(trace())) or (None, [])
        config = config and target.offline_config(config.for_mode(wrapped.mode), prepared.version)
        self._send(compiling=(wrapped.number, config))

        def look() -> ModelFacts | None:
            inputs = _micro_batch(wrapped.model, prepared.for_hardware, args, kwargs)
            return None if config is None else survey.survey(wrapped.model, inputs, config)

        facts, output = look() if is_search else None, None
        result = survey.ruled_out(facts, prepared.version) if facts else None
        if result is None:
            try:
                output, result = _output_of(wrapped, compile), Result(COMPILED)
            except Exception as error:
                traceback.print_exc()
                result = self._attempt.failure(error)
        if facts is None and result.outcome == OUT_OF_MEMORY:
            facts = look()
        result = self._completed(survey.explained(result, refusals), prepared, facts)
        if is_search or result.outcome != COMPILED:
            self._stop(result)
        self._send(compiled=result)
        return output

    def _completed(self, result: Result, prepared: _Prepared, model: ModelFacts | None) -> Result:
        notes, facts = list(prepared.notes), {**result.facts, "ipu_version": prepared.version}
        if facts.get("profile") and not self._work.confinement.writable:
            notes.append("the script's writes are not real; to keep the profile, give its folder to --write")
        # No other compile sees this one's poptorch_error.log.
        return dataclasses.replace(
            result, facts=facts, notes=notes, model=model, calls=prepared.calls, read_error_log_at=None
        )

    def call(self, wrapped: Wrapped) -> Any:
        self._calls, self._has_given_zeros = self._calls + 1, True
        if self._calls > self._work.budget_calls:
            self._stop(Result(ENDED, f"was stopped after {counted(self._work.budget_calls, 'call')} (--budget-calls)"))
        prepared = self._prepared[wrapped.number]
        returned = Returned.of(prepared.for_hardware)
        return map_tensors(prepared.output, lambda result: zeros(returned.shape(result.shape), result.dtype))

    def ends_epochs_early(self) -> bool:
        seconds = time.monotonic() - self._compiled_at
        spent = max(self._calls / self._work.budget_calls, seconds / self._work.budget_seconds)
        return bool(self._outputs) and spent > _SHARE_FOR_WHOLE_EPOCHS


def _cache_of(settings: dict[str, Any]) -> str | None:
    """Return the folder of the executable cache, if it is on. PopART's variables give the defaults."""
    default = os.environ.get("POPXL_CACHE_DIR") or os.environ.get("POPART_CACHE_DIR")
    is_on = settings.get("enableEngineCaching", default)
    return str(settings.get("cachePath", default or KEYS["cachePath"].default)) if is_on else None


def _output_of(wrapped: Wrapped, compile: Callable[[], None]) -> Any:
    """Compile, and return what forward gave. PopTorch's shallow copy of the model shares its hooks."""
    outputs = [None]
    with wrapped.model.register_forward_hook(lambda module, inputs, output: outputs.append(output)):
        compile()
    return map_tensors(outputs[-1], on_meta)


def _micro_batch(model: Any, options: Any, args: Any, kwargs: Any) -> object:
    """Return the first micro batch of a step, in the form that a model function gives."""
    count = micro_batches_per_step(options.toDict())
    args, kwargs = map_tensors(
        (args, kwargs), lambda tensor: tensor[: len(tensor) // count] if tensor.dim() else tensor
    )
    return {**dict(zip(inspect.signature(model.forward).parameters, args)), **kwargs} if kwargs else args
