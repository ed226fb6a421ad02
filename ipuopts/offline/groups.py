"""The groups of setters under an offline `Options`."""

from __future__ import annotations

import os
import warnings
from typing import Any

from ipuopts.offline.enums import HalfFloatCastingBehavior, MeanReductionStrategy, ReductionType, float16, float32
from ipuopts.offline.store import Freezable, Store, refusal, require, require_type
from ipuopts.sdk.settings import MEAN_STRATEGY, POPART_DEFAULTS, REDUCTION, is_io_tile_count


def _deprecated(setter: str) -> None:
    warnings.warn(f"{setter} has no effect since SDK 3.1", DeprecationWarning, stacklevel=3)


class PopartOptions(Freezable):
    """`opts._Popart`: raw PopART keys, which are taken unchecked, as PopTorch takes them."""

    def __init__(self) -> None:
        self.options: dict[str, Any] = dict(POPART_DEFAULTS)

    def set(self, key: str, value: object) -> PopartOptions:
        self.checkIsFrozen()
        self.options[key] = value
        return self

    def setEngineOptions(self, engine_options: dict[str, str]) -> PopartOptions:
        return self.set("engineOptions", engine_options)

    def setPatterns(self, patterns: dict[str, bool], level: int = 2) -> PopartOptions:
        require_type(level, int, "level")
        require_type(patterns, dict, "patterns")
        return self.set("patterns_level", level).set("patterns", patterns)

    def __repr__(self) -> str:
        return f"PopartOptions({self.options!r})"


class JitOptions(Store):
    """`opts.Jit`, which SDK 3.1 left with nothing to set."""

    def traceModel(self, trace_model: bool) -> JitOptions:
        if trace_model:
            message = "Jit.traceModel(True) is gone since SDK 3.1, where models are no longer traced"
            raise refusal(ValueError, message, "removed-setter")
        _deprecated("Jit.traceModel")
        return self


class PrecisionOptions(Store):
    """`opts.Precision`: rounding, partials and floating-point exceptions."""

    def __init__(self, popart: PopartOptions) -> None:
        super().__init__()
        self._popart = popart

    def halfFloatCasting(self, half_float_casting: HalfFloatCastingBehavior) -> PrecisionOptions:
        _deprecated("Precision.halfFloatCasting")
        return self

    def runningStatisticsAlwaysFloat(self, value: bool) -> PrecisionOptions:
        if not isinstance(value, bool):
            raise refusal(ValueError, "runningStatisticsAlwaysFloat takes True or False")
        _deprecated("Precision.runningStatisticsAlwaysFloat")
        return self

    def enableFloatingPointExceptions(self, enabled: bool) -> PrecisionOptions:
        require_type(enabled, bool, "enabled")
        self._popart.set("enableFloatingPointChecks", enabled)
        return self

    def enableStochasticRounding(self, enabled: bool) -> PrecisionOptions:
        self._popart.set("enableStochasticRounding", enabled)
        return self

    def setPartialsType(self, dtype: object) -> PrecisionOptions:
        partials = {str(known): known.value for known in (float16, float32)}.get(str(dtype))
        if partials is None or isinstance(dtype, str):
            message = f"setPartialsType takes torch.float16 or torch.float32, not {dtype!r}"
            raise refusal(ValueError, message, "partials-type-invalid")
        self._popart.set("partialsTypeMatMuls", partials).set("convolutionOptions", {"partialsType": partials})
        return self


class TrainingOptions(Store):
    """`opts.Training`: accumulation, its reduction, and loss scaling."""

    def __init__(self, popart: PopartOptions) -> None:
        super().__init__(
            gradient_accumulation=1, **{REDUCTION: ReductionType.Mean, MEAN_STRATEGY: MeanReductionStrategy.Post}
        )
        self._popart = popart

    def gradientAccumulation(self, gradient_accumulation: int) -> TrainingOptions:
        self.set(gradient_accumulation=gradient_accumulation)
        return self

    def accumulationAndReplicationReductionType(self, reduction_type: ReductionType) -> TrainingOptions:
        if reduction_type is not ReductionType.Sum and reduction_type is not ReductionType.Mean:
            message = "the reduction type must be ReductionType.Mean or ReductionType.Sum"
            raise refusal(ValueError, message, "reduction-type-invalid")
        self.set(**{REDUCTION: reduction_type})
        return self

    def setMeanAccumulationAndReplicationReductionStrategy(
        self, mean_reduction_strategy: MeanReductionStrategy
    ) -> TrainingOptions:
        self.set(**{MEAN_STRATEGY: mean_reduction_strategy})
        return self

    def setAutomaticLossScaling(self, enabled: bool) -> TrainingOptions:
        self._popart.set("automaticLossScalingSettings.enabled", enabled)
        return self

    def setConvolutionDithering(self, enabled: bool) -> TrainingOptions:
        self._popart.set("convolutionOptions", {"enableConvDithering": enabled})
        return self


class DistributedOptions(Store):
    """`opts.Distributed`: this process's place among those of a job."""

    def __init__(self) -> None:
        super().__init__(num_distributed_processes=1, distributed_process_id=0, ipuof_configs={})

    def configureProcessId(self, process_id: int, num_processes: int) -> DistributedOptions:
        self.set(distributed_process_id=process_id, num_distributed_processes=num_processes)
        return self

    def disable(self) -> DistributedOptions:
        return self.configureProcessId(0, 1)

    def setEnvVarNames(self, var_num_processes: str, var_process_id: str) -> DistributedOptions:
        return self.configureProcessId(int(os.getenv(var_process_id, 0)), int(os.getenv(var_num_processes, 1)))

    @property
    def processId(self) -> int:
        return int(self.distributed_process_id)

    @property
    def numProcesses(self) -> int:
        return int(self.num_distributed_processes)


class TensorLocationSettings(Store):
    """Where one kind of tensor is kept, and whether it is sharded over the replicas."""

    def _put(self, field: str, value: int, kind: type) -> TensorLocationSettings:
        require_type(value, kind, field)
        self.createOrSet(**{field: int(value) if kind is bool else value})
        return self

    def minElementsForOffChip(self, min_elements: int) -> TensorLocationSettings:
        return self._put("minElementsForOffChip", min_elements, int)

    def minElementsForReplicatedTensorSharding(self, min_elements: int) -> TensorLocationSettings:
        return self._put("minElementsForReplicatedTensorSharding", min_elements, int)

    def useOnChipStorage(self, use: bool | None = True) -> TensorLocationSettings:
        if use is not None:
            return self._put("onChip", use, bool)
        self.deleteIfExists("onChip")
        return self

    def useReplicatedTensorSharding(self, use: bool = True) -> TensorLocationSettings:
        return self._put("useReplicatedTensorSharding", use, bool)

    def useIOTilesToLoad(self, use: bool = True) -> TensorLocationSettings:
        return self._put("useIOTilesToLoad", use, bool)

    def useIOTilesToStore(self, use: bool = True) -> TensorLocationSettings:
        return self._put("useIOTilesToStore", use, bool)


class TensorLocationOptions(Store):
    """`opts.TensorLocations`: the IO tiles, and a location for each kind of tensor."""

    def numIOTiles(self, num_tiles: int) -> TensorLocationOptions:
        message = f"numIOTiles must be an even number from 32 to 192, not {num_tiles!r}"
        require(is_io_tile_count(num_tiles), message, "io-tiles-range")
        self.createOrSet(numIOTiles=num_tiles)
        return self

    def _place(self, tensors: str, location: TensorLocationSettings) -> TensorLocationOptions:
        require_type(location, TensorLocationSettings, "location")
        self.createOrSet(**{f"location_{tensors}": location.toDict()})
        return self

    def setActivationLocation(self, location: TensorLocationSettings) -> TensorLocationOptions:
        return self._place("activation", location)

    def setWeightLocation(self, location: TensorLocationSettings) -> TensorLocationOptions:
        return self._place("weight", location)

    def setOptimizerLocation(self, location: TensorLocationSettings) -> TensorLocationOptions:
        return self._place("optimizer", location)

    def setAccumulatorLocation(self, location: TensorLocationSettings) -> TensorLocationOptions:
        return self._place("accumulator", location)
