"""The executor's methods that deal with its device: attaching to it, and moving the weights to and from it."""

from __future__ import annotations

import gc
from typing import Any, Mapping, NamedTuple

from ipuopts.diagnostics import ERROR, TRAIN, Diagnostic, Mode, Origin
from ipuopts.model.callers import user_place
from ipuopts.model.ops import Error
from ipuopts.model.ops.errors import refusal
from ipuopts.offline import ConnectionType
from ipuopts.rules.job import Job
from ipuopts.sdk.hardware import SYSTEMS, rounded_up
from ipuopts.standin import session
from ipuopts.standin.executables import Executable
from ipuopts.standin.holding import StaleWeights

_EVENTS = ("input", "input_complete", "output", "output_complete")


class Reservation(NamedTuple):
    """The IPUs that a compiled model takes while it is attached."""

    mode: Mode
    ipus: int
    system: str | None  # if its config names one
    place: Origin  # the line that compiled it

    @classmethod
    def of(cls, job: Job) -> Reservation:
        ipus = 0 if job.offline or job.ipu_model else job.processes * rounded_up(job.ipus)
        return cls(job.mode, ipus, job.given.get("system"), user_place())


def wrong_state(message: str, fix: str = "", kind: type[Exception] = Error) -> Exception:
    """Return the refusal of a call that comes too early or too late. A script may try it, and catch that."""
    return refusal("executor-wrong-state", message, fix, kind)


class DeviceMethods:
    """The base of `PoplarExecutor`. It refuses a call in the wrong state as PopTorch does."""

    _user_model: Any
    _options: Any
    _reservation: Reservation

    def __init__(self) -> None:
        self._executable: Executable | None = None  # Graphcore's applications test it, in place of isCompiled()
        self._is_attached = False
        self._stale: StaleWeights | None = None
        self._host_weights_version = 0  # counts the copies to the host, so that an inference model can follow them

    def _compiled(self, kind: type[Exception] = Error) -> Executable:
        if self._executable is None:
            raise wrong_state("the model has no executable", "compile or call it first", kind)
        return self._executable

    def isCompiled(self) -> bool:
        return self._executable is not None

    def isAttachedToDevice(self) -> bool:
        return self._is_attached

    @property
    def _is_offline(self) -> bool:
        return bool(self._options.connection_type == ConnectionType.Never)

    def attachToDevice(self) -> None:
        """Take the device, and give it the host's weights."""
        self._compiled()
        if self._is_offline:
            message = "the model has an offline target (ConnectionType.Never), so it has no device to attach to"
            raise session.current().refuse(refusal("offline-cannot-run", message, kind=AssertionError))
        if self._is_attached:
            raise wrong_state("attachToDevice was called on a model that has its device")
        for shortage in self._shortage_of_ipus():
            raise session.current().refuse(Error(shortage.message, [shortage]))
        self.copyWeightsToDevice()
        self._attach()

    def _attach(self) -> None:
        self._is_attached = True
        session.current().attached[self] = self._reservation

    def _shortage_of_ipus(self) -> list[Diagnostic]:
        """Return a finding if the system cannot hold this model beside those that are attached."""
        if _too_many(self._reservation) is not None:
            gc.collect()  # an executor that the script has dropped holds nothing
        found = _too_many(self._reservation)
        return [] if found is None or session.current().ignores(found, self._ignore) else [found]

    @property
    def _ignore(self) -> tuple[str, ...]:
        """The rules that the options' config ignores."""
        return () if self._options._config is None else tuple(self._options._config.ignore)

    def detachFromDevice(self) -> None:
        self._compiled()
        if not self._is_attached:
            raise wrong_state("detachFromDevice was called on a model that has no device")
        self._detach()

    def _detach(self) -> None:
        self.copyWeightsToHostIfNeeded()
        self._is_attached = False
        session.current().attached.pop(self, None)

    @property
    def _dirty_host_weights(self) -> bool:
        return self._stale is not None

    def _note_training(self) -> None:
        if self._stale is None:
            self._stale = StaleWeights(self._compiled().host_weights(), self.copyWeightsToHostIfNeeded)

    def _forget_training(self) -> None:
        stale, self._stale = self._stale, None
        if stale is not None:
            stale.forget()

    def copyWeightsToHostIfNeeded(self) -> bool:
        """Say whether the host's weights were behind."""
        is_behind = self._dirty_host_weights
        if is_behind:
            self.copyWeightsToHost()
        return is_behind

    def copyWeightsToHost(self) -> None:
        self._forget_training()
        self._compiled().copy_to_host()
        self._host_weights_version += 1

    def copyWeightsToDevice(self) -> None:
        """As in PopTorch, this undoes any training whose weights the host has not read."""
        self._forget_training()
        self._compiled().copy_from_host()

    def copyNamedBuffersToDevice(self) -> None:
        executable, names = self._compiled(), self._options._Popart.options.get("updatableNamedBuffers")
        if names is None:
            raise wrong_state("copyNamedBuffersToDevice needs options with updatableNamedBuffers")
        self._forget_training()
        executable.copy_from_host(names)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> Any:
        """Load the model's weights, on the host and on the device."""
        result = self._user_model.load_state_dict(state_dict, strict)
        if self._is_attached:
            self.copyWeightsToDevice()
        return result

    @property
    def rng_state(self) -> list[int]:
        """The seed and the state of the device's random numbers."""
        return self._compiled().rng_state

    @rng_state.setter
    def rng_state(self, state: list[int]) -> None:
        self._compiled().set_rng_state(state)

    def cycleCount(self) -> int:
        if not self._options._Popart.options.get("instrumentWithHardwareCycleCounter"):
            raise wrong_state("cycleCount needs options with logCycleCount(True)")
        self._compiled()
        _require_trace("cycles")
        return 0

    def getPerfCounters(self) -> dict[str, list[list[float]]]:
        if self.isCompiled():
            _require_trace("timestamps")
        return {event: [[]] for event in _EVENTS}

    def getLatency(self) -> tuple[float, float, float]:
        self.getPerfCounters()
        return 0.0, 0.0, 0.0

    getHostIpuLatency = getComputeLatency = getIpuHostLatency = getLatency


def _require_trace(figures: str) -> None:
    """Under `trace` every result is zero. Among real numbers, a zero would pass for a measurement."""
    if session.current().computes:
        raise NotImplementedError(f"ipuopts' stand-in has no IPU, so it has no {figures} of one to report")


def _too_many(wanted: Reservation) -> Diagnostic | None:
    held: list[Reservation] = [one for one in session.current().attached.values() if one.ipus]
    system = next((one.system for one in (wanted, *held) if one.system), None)
    if system is None or not wanted.ipus:
        return None
    available, needed = SYSTEMS[system][0], wanted.ipus + sum(one.ipus for one in held)
    if available is None or needed <= available or wanted.ipus > available:  # another rule reports the last
        return None
    is_pair = len(held) == 1 and (held[0].mode == TRAIN) != (wanted.mode == TRAIN)
    models = "training and validation" if is_pair else f"{len(held) + 1} models"
    message = f"{models} together need {needed} IPUs, and a {system.capitalize()} has {available}"
    fix = "detach one before you call the other, with detachFromDevice()"
    found = Diagnostic.at(user_place(), "ipus-still-attached", ERROR, message, fix=fix)
    return found.replace(details=tuple(f"the model that was compiled at {one.place} holds {one.ipus}" for one in held))
