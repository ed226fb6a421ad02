"""PopTorch's executor. Where that compiles the model, this traces it; where that runs it, this returns zeros."""

from __future__ import annotations

import copy
import datetime
import functools
import weakref
from collections import OrderedDict
from typing import Any, Callable, NoReturn

import torch
from torch.utils.hooks import RemovableHandle

from ipuopts.diagnostics import ERROR, INFERENCE, TRAIN, Diagnostic, Mode
from ipuopts.model.callers import user_place
from ipuopts.model.ops import Error
from ipuopts.model.ops.errors import refusal
from ipuopts.model.ops.structure import map_tensors
from ipuopts.offline import ConnectionType, MeanReductionStrategy, OutputMode
from ipuopts.sdk.settings import MEAN_STRATEGY
from ipuopts.standin import session
from ipuopts.standin.calls import describe_call, first_difference, signature_of
from ipuopts.standin.lacking import NotInStandIn, module_getattr
from ipuopts.standin.origins import Options
from ipuopts.standin.records import record_of
from ipuopts.standin.steps import step_output
from ipuopts.trace.facts import mistyped_value
from ipuopts.trace.verdict import check_compile

from . import optim
from ._device import DeviceMethods

_OPTIMIZERS = (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW, torch.optim.RMSprop, optim.LAMB)
_DEFAULT_RATE = 0.01
_EXECUTORS: weakref.WeakValueDictionary[int, PoplarExecutor] = weakref.WeakValueDictionary()  # by number


class PoplarExecutor(DeviceMethods):
    """What `trainingModel` and `inferenceModel` return. Any attribute that it lacks is the model's."""

    _precompile_hooks: OrderedDict[int, Callable[[], object]] = OrderedDict()
    _postcompile_hooks: OrderedDict[int, Callable[[], object]] = OrderedDict()

    def __init__(self, model: Any, options: Options | None, mode: Mode, optimizer: Any = None) -> None:
        if not callable(model):
            raise TypeError(f"the model must be a module or a function, not {type(model).__name__}")
        if options is not None and not isinstance(options, Options):
            raise Error(f"'options' is of type {type(options)}, and must be a poptorch.Options")
        super().__init__()
        self._user_model, self._mode = model, mode
        # As in PopTorch, a later `model.eval()` reaches the layers, and not the `training` flag of the model itself.
        self._model = copy.copy(model)
        self._signature = signature_of(model)
        self._compiled_call: dict[str, str] = {}
        self._output: Any = None
        # The rules judge the options as the script gave them. PopTorch goes on to change a copy.
        given = options or Options()
        given._freeze()
        self._given, self._options = given.clone(), given.clone()
        if self._options.defaultOutputMode():
            self._options.outputMode(OutputMode.Final if mode == TRAIN else OutputMode.All)
        self._optimizer: Any = None
        if mode == TRAIN:
            self.setOptimizer(optimizer or optim.SGD(model.parameters(), lr=_DEFAULT_RATE))
        else:
            _refuse_accumulation(given)
        self._options._freeze()
        self._number = session.current().expect_compile(user_place())
        _EXECUTORS[self._number] = self

    @property
    def model(self) -> Any:
        return self._user_model

    @property
    def options(self) -> Options:
        return self._options  # type: ignore[return-value]

    def setOptimizer(self, optimizer: Any) -> None:
        """Take an optimizer, or new values of the one in use."""
        if not isinstance(optimizer, _OPTIMIZERS) or any(group.get("amsgrad") for group in optimizer.param_groups):
            name = "amsgrad" if isinstance(optimizer, _OPTIMIZERS) else type(optimizer).__name__
            kind = ValueError if name == "amsgrad" else AssertionError
            message = f"PopTorch has no {name}: it has SGD, Adam and AdamW without amsgrad, RMSprop and LAMB"
            raise _reported(refusal("optimizer-unsupported", message, kind=kind))
        if self.isCompiled() and (mistyped := mistyped_value(optimizer)):  # before that, the compile reports it
            raise _reported(refusal("optimizer-value-type", mistyped, kind=AssertionError))
        if optimizer is not self._optimizer:
            self._optimizer, self._optimizer_place = optimizer, getattr(optimizer, "_place", None) or user_place()
        is_half = getattr(optimizer, "accum_type", None) == torch.float16
        if is_half and not getattr(optimizer, "use_combined_accum", False):
            self._use_running_mean()

    def _use_running_mean(self) -> None:
        training = self._options.Training
        if self.isCompiled() and getattr(training, MEAN_STRATEGY) != MeanReductionStrategy.Running:
            message = "a float16 accumulator needs the running mean strategy, and the model is compiled without it"
            fix = "give this optimizer to trainingModel, before the compile"
            raise _reported(refusal("half-accumulator-after-compile", message, fix, ValueError))
        training._values[MEAN_STRATEGY] = MeanReductionStrategy.Running

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Trace the model with one step's inputs. Raises `poptorch.Error` for what the SDK would refuse."""
        if self.isCompiled():
            return
        trace = session.current()
        trace.start_compile(self._number)
        origins = dict(self._given._origins)
        if self._mode == TRAIN:
            origins["optimizer"] = self._optimizer_place
        for hook in self._precompile_hooks.values():
            hook()
        verdict = check_compile(
            self._model,
            args,
            kwargs,
            self._given,
            self._mode,
            optimizer=self._optimizer,
            origins=origins,
            config=self._given._config,
        )
        for hook in self._postcompile_hooks.values():
            hook()
        if verdict.trace is not None:
            verdict = verdict._replace(diagnostics=[one for one in verdict.diagnostics if not trace.ignores(one)])
        error = verdict.error() if verdict.refused else verdict.failure
        trace.end_compile(record_of(verdict, self._options, self._mode, user_place()), verdict.diagnostics, error)
        if error is not None:
            raise error
        self._output = verdict.output
        self._compiled_call = describe_call(self._signature, args, kwargs)
        self._start(is_attached=not self._is_offline)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._is_offline:
            message = "the model has an offline target (ConnectionType.Never), so it can be compiled but not called"
            raise _reported(refusal("offline-cannot-run", message, "call its compile method", AssertionError))
        self.compile(*args, **kwargs)
        session.current().count_call()
        difference = first_difference(self._compiled_call, describe_call(self._signature, args, kwargs))
        if difference:
            fix = (
                "give every call the same shapes, types and plain values: pad the samples, and drop a short last batch"
            )
            raise _reported(refusal("inputs-differ-from-compile", difference, fix))
        self._start(is_attached=True)
        return map_tensors(self._output, self._result_of_a_step)

    def _result_of_a_step(self, of_a_micro_batch: torch.Tensor) -> torch.Tensor:
        result = step_output(of_a_micro_batch, self._options)
        vars(result)["backward"] = _refuse_backward
        return result

    @property
    def _is_offline(self) -> bool:
        return bool(self._options.connection_type == ConnectionType.Never)

    def save(self, filename: str, export_model: bool = True, save_rng_state: bool = True) -> None:
        """Write nothing, since there is no executable."""
        self._require_compiled()
        if self._options.exists("use_model") and self._options.use_model:
            message = "an executable for the IPU Model cannot be saved"
            raise _reported(refusal("ipu-model-no-export", message, "compile for an offline target instead"))

    def compileAndExport(self, filename: str, *args: Any, export_model: bool = True, **kwargs: Any) -> None:
        """Trace the model, and write nothing."""
        self.compile(*args, **kwargs)
        self.save(filename, export_model)

    def destroy(self) -> None:
        """Forget the compile, and free the model for another training executor."""
        if self.isCompiled() and self._mode == TRAIN:
            session.current().wrapped_models.pop(self._user_model, None)
        self._stop()

    def getTensorNames(self) -> list[str]:
        """Return the weights' names. PopART's names for other tensors cannot be known without it."""
        self._require_compiled()
        return list(self._user_model.state_dict())

    def getAnchoredTensor(self, short_name: str) -> torch.Tensor:
        """Return zeros in the shape of the weight that the anchor's name ends with, or else one zero."""
        name = self._options.anchored_tensors[short_name][0]
        weights = (weight for key, weight in self._user_model.named_parameters() if name.endswith(key))
        return step_output(next(weights, torch.zeros(1)), self._options)

    def cycleCount(self) -> int:
        if not self._options._Popart.options.get("instrumentWithHardwareCycleCounter"):
            raise Error("cycleCount needs options with logCycleCount(True)")
        self._require_compiled()
        return 0

    def copyNamedBuffersToDevice(self) -> None:
        self._require_compiled()
        if "updatableNamedBuffers" not in self._options._Popart.options:
            raise Error("copyNamedBuffersToDevice needs options with updatableNamedBuffers")

    def compilationTime(self) -> datetime.timedelta:
        self._require_compiled()
        return datetime.timedelta()

    def __getattr__(self, name: str) -> Any:
        if name in ("loadExecutable", "_debugGetPopartIR", "_user_model"):
            raise NotInStandIn(f"PoplarExecutor.{name}")
        attribute = getattr(self._user_model, name)
        return _Groupable(self._model, name, attribute) if isinstance(attribute, torch.nn.Parameter) else attribute

    def __repr__(self) -> str:
        return repr(self._user_model)


class _Groupable:
    """A parameter, as an executor gives it."""

    def __init__(self, model: torch.nn.Module, name: str, parameter: torch.nn.Parameter) -> None:
        self._model, self._name, self._parameter = model, name, parameter

    def replicaGrouping(self, comm_group_type: object, shards: int, variable_retrieval_mode: object) -> None:
        """The parameter holds a row for each group of replicas, and `forward` sees one row."""
        row = torch.nn.Parameter(self._parameter.detach()[0], self._parameter.requires_grad)
        self._model._parameters = {**self._model._parameters, self._name: row}  # the user's model shares the old dict

    def __getattr__(self, name: str) -> Any:
        return getattr(self._parameter, name)


def _refuse_backward(*args: object, **kwargs: object) -> NoReturn:
    message = "backward() cannot be called on the result of a PopTorch model"
    fix = "remove the call: a trainingModel runs the backward pass and the optimizer's step itself"
    raise _reported(refusal("backward-on-result", message, fix))


def _tell_executor(number: int, method: str) -> Any:
    executor = _EXECUTORS.get(number)
    return None if executor is None else getattr(executor, method)()


def _reported(error: Exception) -> Exception:
    """A refusal counts even if the script catches it."""
    session.current().report(*vars(error)["diagnostics"])
    return error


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
        raise _reported(Error(message, [found.replace(mode=INFERENCE, details=details)]))


def trainingModel(model: Any, options: Options | None = None, optimizer: Any = None) -> PoplarExecutor:
    """Return an executor that trains the model."""
    model = model.model if isinstance(model, PoplarExecutor) else model
    wrapped = session.current().wrapped_models
    if wrapped.get(model):
        message = "another trainingModel holds this model"
        raise _reported(refusal("model-wrapped-twice", message, "call destroy() on the first executor", RuntimeError))
    executor = PoplarExecutor(model, options, TRAIN, optimizer)
    wrapped[model] = True
    for method in ("destroy", "copyWeightsToHostIfNeeded"):  # PopTorch gives them to the model, which stays picklable
        vars(model)[method] = functools.partial(_tell_executor, executor._number, method)
    return executor


def inferenceModel(model: Any, options: Options | None = None) -> PoplarExecutor:
    """Return an executor that runs the model's forward pass."""
    return PoplarExecutor(model.model if isinstance(model, PoplarExecutor) else model, options, INFERENCE)


def registerPreCompileHook(hook: Callable[[], object]) -> RemovableHandle:
    """Have a function called before each trace."""
    return _register(PoplarExecutor._precompile_hooks, hook)


def registerPostCompileHook(hook: Callable[[], object]) -> RemovableHandle:
    """Have a function called after each trace."""
    return _register(PoplarExecutor._postcompile_hooks, hook)


def _register(hooks: OrderedDict[int, Callable[[], object]], hook: Callable[[], object]) -> RemovableHandle:
    if not callable(hook):
        raise RuntimeError("A compile hook must be callable")
    handle = RemovableHandle(hooks)
    hooks[handle.id] = hook
    return handle


__getattr__ = module_getattr("poptorch._poplar_executor")
