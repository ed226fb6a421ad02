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
            raise Error("Model has not been compiled or has been destroyed.")

    def isCompiled(self) -> bool:
        return self._executable is not None

    def isAttachedToDevice(self) -> bool:
        return self._is_attached

    def attachToDevice(self) -> None:
        self._require_compiled()
        if self._is_attached:
            raise Error("Device is already attached")
        self._is_attached = True

    def detachFromDevice(self) -> None:
        self._require_compiled()
        if not self._is_attached:
            raise Error("Device is not attached")
        self._is_attached = False

    copyWeightsToHost = copyWeightsToDevice = copyNamedBuffersToDevice = _require_compiled

    def copyWeightsToHostIfNeeded(self) -> bool:
        return False

    def cycleCount(self) -> int:
        self._require_compiled()
        return 0

    def getPerfCounters(self) -> dict[str, list[list[float]]]:
        return {event: [[]] for event in ("input", "input_complete", "output", "output_complete")}

    def getLatency(self) -> tuple[float, float, float]:
        return 0.0, 0.0, 0.0

    getHostIpuLatency = getComputeLatency = getIpuHostLatency = getLatency
