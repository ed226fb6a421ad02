"""The executor's methods that deal with the device. There is none, so they keep its state and move nothing."""

from __future__ import annotations

from ipuopts.model.ops import Error


class DeviceMethods:
    """They refuse a call in the wrong state as PopTorch does. Times and counts are zero."""

    def __init__(self) -> None:
        self._executable: object | None = None  # Graphcore's applications test it, in place of isCompiled()
        self._is_attached = False
        self.rng_state = [0]

    def _start(self, is_attached: bool) -> None:
        self._executable, self._is_attached = self._executable or object(), is_attached

    def _stop(self) -> None:
        self._executable, self._is_attached = None, False

    def _require_compiled(self) -> None:
        if not self.isCompiled():
            raise Error("the model has no executable: compile or call it first")

    def isCompiled(self) -> bool:
        return self._executable is not None

    def isAttachedToDevice(self) -> bool:
        return self._is_attached

    def attachToDevice(self) -> None:
        self._require_compiled()
        if self._is_attached:
            raise Error("attachToDevice was called on a model that has its device")
        self._is_attached = True

    def detachFromDevice(self) -> None:
        self._require_compiled()
        if not self._is_attached:
            raise Error("detachFromDevice was called on a model that has no device")
        self._is_attached = False

    copyWeightsToHost = copyWeightsToDevice = _require_compiled

    def copyWeightsToHostIfNeeded(self) -> bool:
        return False

    def getPerfCounters(self) -> dict[str, list[list[float]]]:
        return {event: [[]] for event in ("input", "input_complete", "output", "output_complete")}

    def getLatency(self) -> tuple[float, float, float]:
        return 0.0, 0.0, 0.0

    getHostIpuLatency = getComputeLatency = getIpuHostLatency = getLatency
