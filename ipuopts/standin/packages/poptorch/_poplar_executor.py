"""PopTorch's executor. Where that compiles the model, this traces it. Its executable then returns zeros or computes."""

from __future__ import annotations

import datetime
import functools
import time
from typing import Any, NoReturn

import torch

from ipuopts import optim
from ipuopts.diagnostics import ERROR, INFERENCE, TRAIN, Diagnostic, Mode
from ipuopts.model.callers import user_place
from ipuopts.model.ops import Error
from ipuopts.model.ops.errors import refusal
from ipuopts.model.ops.structure import map_tensors, tensors_in
from ipuopts.offline import MeanReductionStrategy, OutputMode
from ipuopts.sdk.settings import MEAN_STRATEGY
from ipuopts.standin import holding, saving, session
from ipuopts.standin.computing.executable import ComputingExecutable
from ipuopts.standin.computing.randomness import HostRandomness
from ipuopts.standin.executables import GRADIENT, UPDATED, Compiled, Executable
from ipuopts.standin.lacking import NotInStandIn, misspelt, module_getattr
from ipuopts.standin.origins import Options
from ipuopts.standin.records import record_of
from ipuopts.trace.verdict import Verdict, check_compile, finding_here

from . import _grouping, _saving
from ._args_parser import ArgsParser, first_difference
from ._device import DeviceMethods, Reservation, wrong_state
from ._hooks import _OverwriteContextManager, compile_hooks, substitutions  # noqa: F401 (PopTorch has the first here)

_DEFAULT_RATE = 0.01


class PoplarExecutor(DeviceMethods):
    """What `trainingModel` and `inferenceModel` return. Any attribute that it lacks is the model's.

    `model` is the one that runs. It is a shallow copy, so a later `eval()` of the script's reaches only its layers.
    """

    def __init__(
        self,
        model: Any,
        options: Options | None,
        training: bool,
        poptorch_version: str = "",
        optimizer: Any = None,
        user_model: Any = None,
    ) -> None:
        if not callable(model):
            raise TypeError(f"the model must be a module or a function, not {type(model).__name__}")
        if options is not None and not isinstance(options, Options):
            raise Error(f"'options' is of type {type(options)}, and must be a poptorch.Options")
        super().__init__()
        self._model, self._original = model, model if user_model is None else user_model
        self._user_model = self._original if training else model
        self._training = training
        self._mode: Mode = TRAIN if training else INFERENCE
        self._args_parser = ArgsParser(model)
        self._executable_inputs: ArgsParser.Args | None = None
        self._anchor_memory: dict[str, torch.Tensor] = {}
        self.per_replica_params: dict[str, _grouping.Grouping] = {}
        # The rules judge the options as the script gave them. PopTorch goes on to change a copy.
        given = options or Options()
        given._freeze()
        self._given, self._options = given.clone(), given.clone()
        if self._options.defaultOutputMode():
            self._options.outputMode(OutputMode.Final if training else OutputMode.All)
        self._has_trained = False
        self._optimizer: Any = None
        self._updater: optim.Updater | None = None
        if training:
            self.setOptimizer(optimizer or optim.SGD(model.parameters(), lr=_DEFAULT_RATE))
            holding.hold(self._user_model, self)
        else:
            _refuse_accumulation(given)
        self._options._freeze()
        self._number = session.current().expect_compile(user_place())

    @property
    def model(self) -> Any:
        return self._user_model

    @property
    def options(self) -> Options:
        return self._options  # type: ignore[no-any-return]

    def setOptimizer(self, optimizer: Any) -> None:
        """Take an optimizer, or new values of the one in use. The device computes with no others."""
        if not self._training:
            raise wrong_state("an inferenceModel has no optimizer to set", kind=AttributeError)
        if optimizer is not self._optimizer:
            self._optimizer_place = getattr(optimizer, "_place", None) or user_place()
        with session.current().refusing():
            values = optim.values_of(optimizer, self._options)
            if values.types["accum_type"] == torch.float16 and values.kind != "sgd_combined":
                self._use_running_mean()
            if self._updater is not None:
                optim.refuse_replacement(self._updater.values, values)
        self._optimizer, self._optimizer_values = optimizer, values
        self._sends_changes = self.isCompiled()
        if self._updater is not None:
            self._updater.values = values
            self._link_optimizer()

    def _use_running_mean(self) -> None:
        training = self._options.Training
        if self.isCompiled() and getattr(training, MEAN_STRATEGY) != MeanReductionStrategy.Running:
            message = "a float16 accumulator needs the running mean strategy, and the model is already compiled"
            fix = "give this optimizer to trainingModel, before the compile"
            raise refusal("half-accumulator-after-compile", message, fix, ValueError)
        training._values[MEAN_STRATEGY] = MeanReductionStrategy.Running

    def _link_optimizer(self) -> None:
        if self._updater is not None and not self._is_offline:
            self._updater.attach(self._optimizer)

    def _advise_on_unsent_change(self) -> None:
        """A script that calls `setOptimizer` at all chooses its moments. It may first do so after the first step."""
        if self._sends_changes or not self._has_trained:
            return
        try:
            now = optim.values_of(self._optimizer, self._options)
        except (AssertionError, ValueError):  # PopTorch would refuse the values only in setOptimizer
            return
        for sent, group in zip(self._optimizer_values.groups, now.groups):
            for name in sorted(name for name, value in sent.values.items() if group[name] != value):
                message = (
                    f"the optimizer's {name} has changed from {sent[name]} to {group[name]}, "
                    f"and the IPU was never told, so it goes on with {sent[name]}"
                )
                fix = "call the model's setOptimizer(optimizer) after each change, such as a scheduler's step"
                session.current().advise(finding_here("optimizer-change-not-sent", message, fix), self._ignore)
                self._sends_changes = True  # once is enough
                return

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Trace the model with one step's inputs. Raises `poptorch.Error` for what the SDK would refuse."""
        if self.isCompiled():
            return
        current, started = session.current(), time.monotonic()
        current.start_compile(self._number)
        rows = _grouping.rows_of(self._model, self.per_replica_params, self._options)
        host_randomness = HostRandomness()
        with _grouping.one_row_each(self._model, rows):
            verdict = self._check(args, kwargs)
        host_randomness.note_end_of_trace()
        error = verdict.error() if verdict.refused else verdict.failure
        config = saving.config_of(verdict, self._model, self._optimizer) if current.saves_configs else None
        record = functools.partial(record_of, verdict, self._options, self._mode, user_place(), config)
        current.end_compile(record, verdict.diagnostics, error)
        if error is not None:
            raise error
        assert verdict.trace is not None
        compiled = Compiled(
            self._model, self._original, self._options, self._training, verdict.trace, verdict.output, rows
        )
        device = current.device
        self._executable = (
            Executable(compiled) if device is None else ComputingExecutable(compiled, device, host_randomness)
        )
        self._executable_inputs = self._args_parser(*map_tensors((args, kwargs), _without_values))
        if self._training:
            parameters, weights = dict(self._model.named_parameters()), self._executable.parameters
            self._updater = optim.Updater(
                self._optimizer, self._optimizer_values, parameters, self._options, weights, rows
            )
            self._link_optimizer()
        if not self._is_offline:
            self._attach()
        self._compilation_time = datetime.timedelta(seconds=time.monotonic() - started)

    def _check(self, args: Any, kwargs: Any) -> Verdict:
        origins = dict(self._given._origins)
        if self._training:
            origins["optimizer"] = self._optimizer_place
        with substitutions(), compile_hooks():
            verdict = check_compile(
                self._model, args, kwargs, self._given, self._mode, self._optimizer, origins, self._given._config
            )
        if verdict.trace is None:
            return verdict
        self._reservation = Reservation.of(verdict.job)
        found = [one for one in verdict.diagnostics if not session.current().ignores(one)]
        return verdict._replace(diagnostics=found + self._shortage_of_ipus())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        current = session.current()
        if self._is_offline:
            message = "the model has an offline target (ConnectionType.Never), so it can be compiled but not called"
            raise current.refuse(refusal("offline-cannot-run", message, "call its compile method", AssertionError))
        self.compile(*args, **kwargs)
        current.count_call()
        if not self._is_attached:
            self.attachToDevice()
        assert self._executable_inputs is not None
        if difference := first_difference(self._executable_inputs, self._args_parser(args, kwargs)):
            fix = (
                "give every call the same shapes, types and plain values: pad the samples, and drop a short last batch"
            )
            raise current.refuse(
                refusal("inputs-differ-from-compile", f"this call differs from the compiled one. {difference}", fix)
            )
        if self._training:
            self._advise_on_unsent_change()
            self._link_optimizer()
        elif holding.is_held(self._model):
            self._follow_training()
        try:
            with substitutions():
                results = self._compiled().run(args, kwargs, self._updater)
        finally:  # a call that is interrupted has trained too
            if self._training:
                self._has_trained = True
                self._note_training()
        for result in tensors_in(results):
            vars(result)["backward"] = _refuse_backward
        return results

    def _follow_training(self) -> None:
        """Only a model that a training executor held before this one was made is followed, as in PopTorch."""
        self._model.copyWeightsToHostIfNeeded()
        version = self._model._host_weights_version
        if version != self._host_weights_version:
            self.copyWeightsToDevice()
            self._host_weights_version = version

    def destroy(self) -> None:
        """Forget the compile, and free the model for another training executor."""
        if not self.isCompiled():
            return
        self._detach()
        if self._updater is not None:
            self._updater.detach()
        self._executable = self._updater = None
        if self._training and not holding.is_held(self._user_model):
            fix = "make a new trainingModel after destroy(), and do not call the old one"
            raise wrong_state("destroy() was called on an executor that no longer holds its model", fix)
        if self._training:
            holding.release(self._user_model)

    def save(self, filename: str, export_model: bool = True, save_rng_state: bool = True) -> None:
        """Write a file for `poptorch.load` and `loadExecutable`. It is the stand-in's, and no IPU can run it."""
        self._compiled()
        _saving.save(self, filename, export_model, save_rng_state)

    def compileAndExport(self, filename: str, *args: Any, export_model: bool = True, **kwargs: Any) -> None:
        self.compile(*args, **kwargs)
        self.save(filename, export_model)

    def loadExecutable(self, filename: str) -> None:
        """Compile for the inputs that the file was saved with."""
        inputs = _saving.read(filename).inputs
        self.compile(*inputs.args, **inputs.kwargs)

    def compilationTime(self) -> datetime.timedelta:
        """Return how long the trace took."""
        self._compiled()
        if not self._options._show_compilation_progress_bar:
            raise wrong_state("compilationTime needs options with showCompilationProgressBar(True)")
        return self._compilation_time

    def getTensorNames(self) -> list[str]:
        """Return the names that can be anchored here. PopART's names for other tensors cannot be known without it."""
        weights = self._compiled(AssertionError).compiled.trace.weights
        trained = self._updater.trained if self._updater else []
        return [str(one.name) for one in weights] + [
            prefix + name for prefix in (GRADIENT, UPDATED) for name in trained
        ]

    def getAnchoredTensor(self, short_name: str) -> torch.Tensor:
        if short_name not in self._options.anchored_tensors:
            fix = "name it in options.anchorTensor"
            raise wrong_state(f"the model has no anchor called {short_name!r}", fix, AssertionError)
        self._anchor_memory[short_name] = self._compiled(AssertionError).anchored(short_name)
        return self._anchor_memory[short_name]

    def __getattr__(self, name: str) -> Any:
        if name in ("_debugGetPopartIR", "_user_model"):
            raise NotInStandIn(f"PoplarExecutor.{name}")
        if not hasattr(self._user_model, name):
            raise misspelt("PoplarExecutor", name, dir(PoplarExecutor) + dir(self._user_model))
        attribute = getattr(self._user_model, name)
        if isinstance(attribute, torch.nn.Parameter):
            return _grouping.Groupable(self.per_replica_params, name, attribute)
        return attribute

    def __repr__(self) -> str:
        return repr(self._user_model)


def _without_values(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


def _refuse_backward(*args: object, **kwargs: object) -> NoReturn:
    message = "backward() cannot be called on the result of a PopTorch model"
    fix = "remove the call: a trainingModel runs the backward pass and the optimizer's step itself"
    raise session.current().refuse(refusal("backward-on-result", message, fix))


def _refuse_accumulation(options: Options) -> None:
    accumulation = options.Training.gradient_accumulation
    if accumulation != 1:
        key = "gradient_accumulation"
        place = options._origins.get(key) or (options._config and options._config.origin(key))
        message = f"inference needs gradient_accumulation of 1, not {accumulation}"
        fix = "give inferenceModel options of its own, with no accumulation"
        place = place if place and place.file else user_place()
        found = Diagnostic.at(place, "inference-with-accumulation", ERROR, message, key, fix)
        details = (f"the options go to inferenceModel at {user_place()}",)
        raise session.current().refuse(Error(message, [found.replace(mode=INFERENCE, details=details)]))


__getattr__ = module_getattr("poptorch._poplar_executor")
