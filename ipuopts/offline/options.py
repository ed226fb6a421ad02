"""The offline `Options`. It follows SDK 3.4."""

from __future__ import annotations

import copy
import json
import os
import sys
from typing import Any, Mapping

from ipuopts.offline import groups, statements
from ipuopts.offline.enums import CommGroupType, ConnectionType, OutputMode, SyncPattern
from ipuopts.offline.store import Freezable, Store, refusal, require, require_type
from ipuopts.offline.strategies import ExecutionStrategy, PipelinedExecution
from ipuopts.sdk.popart_keys import ENUMS
from ipuopts.sdk.settings import DEFAULTS, UNLIMITED_LOGS

_HELD_HERE = """replication_factor input_group_size broadcast_buffers device_iterations log_dir max_repeat_logs
auto_round_num_ipus anchored_tensors output_mode output_return_period connection_type sync_pattern
available_memory_proportion""".split()


class Options(Store):
    """A stand-in for `poptorch.Options` that needs neither the SDK nor torch, and cannot compile."""

    def __init__(self) -> None:
        self._reset()
        self.Distributed.setEnvVarNames("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK")
        if os.getenv("POPTORCH_CACHE_DIR"):
            self.enableExecutableCaching(os.environ["POPTORCH_CACHE_DIR"])
        if "POPTORCH_DEFAULT_OPTIONS" in os.environ:
            self.from_json(os.environ["POPTORCH_DEFAULT_OPTIONS"])

    @classmethod
    def _without_environment(cls) -> Options:
        options = cls.__new__(cls)
        options._reset()
        return options

    def _reset(self) -> None:
        super().__init__(input_cgt=CommGroupType.Consecutive, **{key: copy.copy(DEFAULTS[key]) for key in _HELD_HERE})
        self._popart = groups.PopartOptions()
        self._jit = groups.JitOptions()
        self._precision = groups.PrecisionOptions(self._popart)
        self._training = groups.TrainingOptions(self._popart)
        self._distributed = groups.DistributedOptions()
        self._tensor_locations = groups.TensorLocationOptions()
        self._execution_strategy: ExecutionStrategy = PipelinedExecution()
        vars(self).update({key: copy.copy(value) for key, value in DEFAULTS.items() if key.startswith("_")})

    @property
    def _Popart(self) -> groups.PopartOptions:
        return self._popart

    @property
    def Jit(self) -> groups.JitOptions:
        return self._jit

    @property
    def Precision(self) -> groups.PrecisionOptions:
        return self._precision

    @property
    def Training(self) -> groups.TrainingOptions:
        return self._training

    @property
    def Distributed(self) -> groups.DistributedOptions:
        return self._distributed

    @property
    def TensorLocations(self) -> groups.TensorLocationOptions:
        return self._tensor_locations

    def _with(self, **values: object) -> Options:
        for name, value in values.items():
            if name.startswith("_"):
                setattr(self, name, value)
            else:
                self.createOrSet(**{name: value})
        return self

    def _with_raw(self, **values: object) -> Options:
        for key, value in values.items():
            self._popart.set(key, value)
        return self

    def deviceIterations(self, device_iterations: int) -> Options:
        return self._with(device_iterations=device_iterations)

    def replicationFactor(self, replication_factor: int) -> Options:
        return self._with(replication_factor=replication_factor)

    def inputReplicaGrouping(self, input_group_size: int, input_group_type: CommGroupType) -> Options:
        if input_group_type == CommGroupType.All:
            raise refusal(ValueError, "an input group cannot be of type All", "input-group-all")
        ungrouped = input_group_type == CommGroupType.NoGrouping
        size, kind = (1, CommGroupType.Consecutive) if ungrouped else (input_group_size, input_group_type)
        if size > self.replication_factor or self.replication_factor % size:
            message = f"an input group of {size} does not divide the {self.replication_factor} replicas set so far"
            raise refusal(ValueError, message, "input-group-not-a-factor")
        return self._with(input_group_size=size, input_cgt=kind)

    def broadcastBuffers(self, broadcast_buffers: bool = True) -> Options:
        return self._with(broadcast_buffers=broadcast_buffers)

    def updatableNamedBuffers(self, buffers: list[str]) -> Options:
        return self._with_raw(updatableNamedBuffers=buffers)

    def outputMode(self, output_mode: OutputMode, output_return_period: int | None = None) -> Options:
        require_type(output_mode, OutputMode, "output_mode")
        if output_mode == OutputMode.EveryN:
            require((output_return_period or 0) > 0, "OutputMode.EveryN needs a period above 0", "every-n-needs-period")
        return self._with(output_mode=int(output_mode), output_return_period=output_return_period or 1)

    def defaultOutputMode(self) -> bool:
        return bool(self.output_mode == OutputMode.Default)

    def anchorTensor(
        self,
        short_name: str,
        long_name: str,
        output_mode: OutputMode | None = None,
        output_return_period: int | None = 1,
    ) -> None:
        period = output_return_period if output_mode == OutputMode.EveryN else 1
        self.anchored_tensors[short_name] = [long_name, output_mode is None, output_mode, period]

    def setExecutionStrategy(self, strategy: ExecutionStrategy) -> Options:
        require_type(strategy, ExecutionStrategy, "strategy")
        return self._with(_execution_strategy=strategy)

    def setAvailableMemoryProportion(self, available_memory_proportion: Mapping[str, float]) -> Options:
        shares = {_ipu_number(key): share for key, share in available_memory_proportion.items()}
        return self._with(available_memory_proportion=shares)

    def autoRoundNumIPUs(self, auto_round_num_ipus: bool = True) -> Options:
        return self._with(auto_round_num_ipus=auto_round_num_ipus)

    def useIpuModel(self, use_model: bool) -> Options:
        return self._with(use_model=use_model)

    def useIpuId(self, ipu_id: int) -> Options:
        require_type(ipu_id, int, "ipu_id")
        return self._with(ipu_id=ipu_id)

    def useOfflineIpuTarget(self, ipu_version: int = 2) -> Options:
        return self._with(connection_type=int(ConnectionType.Never), ipu_version=ipu_version)

    def connectionType(self, connection_type: ConnectionType) -> Options:
        require_type(connection_type, ConnectionType, "connection_type")
        return self._with(connection_type=int(connection_type))

    def syncPattern(self, sync_pattern: SyncPattern) -> Options:
        require_type(sync_pattern, SyncPattern, "sync_pattern")
        return self._with(sync_pattern=int(sync_pattern))

    def randomSeed(self, random_seed: int) -> Options:
        """Set the device's seed. Like PopTorch this seeds torch too, but it never imports it."""
        require_type(random_seed, int, "random_seed")
        if not -(2**63) <= random_seed < 2**64:
            raise refusal(RuntimeError, "a seed must fit in 64 bits", "seed-range")
        torch = sys.modules.get("torch")
        if torch is not None:
            torch.manual_seed(random_seed)
        return self._with(random_seed=random_seed)

    def enableStableNorm(self, enabled: bool) -> Options:
        return self._with_raw(enableStableNorm=enabled)

    def enableSyntheticData(self, enabled: bool) -> Options:
        mode = "RandomNormal" if enabled else "Off"
        return self._with_raw(syntheticDataMode=ENUMS["SyntheticDataMode"].index(mode))

    def enableExecutableCaching(self, path: str | None) -> Options:
        return self._with_raw(**({} if path is None else {"cachePath": path}), enableEngineCaching=path is not None)

    def enableProfiling(self, profile_dir: str | None = None) -> Options:
        engine = self._popart.options.get("engineOptions", {})
        for key, value in (
            ("debug.allowOutOfMemory", "true"),
            ("autoReport.directory", profile_dir or "."),
            ("autoReport.all", "true"),
        ):
            engine[key] = value
        return self._with_raw(engineOptions=engine)

    def logCycleCount(self, log_cycle_count: bool) -> Options:
        return self._with_raw(instrumentWithHardwareCycleCounter=log_cycle_count)

    def logDir(self, log_dir: str) -> Options:
        return self._with(log_dir=log_dir)

    def maxRepeatLogs(self, max_lines: int | None) -> Options:
        return self._with(max_repeat_logs=UNLIMITED_LOGS if max_lines is None else max_lines)

    def modelName(self, name: str) -> Options:
        return self._with(model_name=name)

    def showCompilationProgressBar(self, show: bool = True) -> Options:
        return self._with(_show_compilation_progress_bar=show)

    def relaxOptimizerAttributesChecks(self, relax: bool = True) -> Options:
        return self._with(_relax_optimizer_checks=relax)

    def disableModuleNamescope(self) -> Options:
        return self._with(_module_namescope_enabled=False)

    def sourceLocationExcludes(self, excludes: list[str]) -> Options:
        return self._with(_source_location_excludes=excludes)

    def appendToLocationExcludes(self, *excludes: str) -> Options:
        self._source_location_excludes += excludes
        return self

    def from_json(self, string: str) -> Options:
        """Call the setters that a JSON object names, as `POPTORCH_DEFAULT_OPTIONS` does."""
        for setter, value in json.loads(string).items():
            statements.run(statements.from_json(setter, value, self), self)
        return self

    def loadFromFile(self, filepath: str) -> Options:
        """Apply a call-per-line file. PopTorch executes such a file; this only parses it."""
        with open(filepath, encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                try:
                    call = statements.from_line(line, self)
                except statements.ConfigFileError as error:
                    raise statements.ConfigFileError(f"{filepath}:{number}: {error}") from None
                if call is not None:
                    statements.run(call, self)
        return self

    def toDict(self) -> dict[str, Any]:
        require(not self.defaultOutputMode(), "toDict() needs an output mode: call outputMode() first")
        merged = {**self._execution_strategy.backendOptions(), **self._popart.options}
        for group in (self, self._training, self._distributed, self._tensor_locations):
            group.update(merged)
        return merged

    def clone(self) -> Options:
        return copy.deepcopy(self)

    def _freeze(self, frozen: bool = True) -> None:
        for part in [self, *vars(self).values()]:
            if isinstance(part, Freezable):
                part._is_frozen = frozen

    def _unfreeze(self) -> None:
        self._freeze(False)

    def __repr__(self) -> str:
        nested = {name: getattr(self, name) for name in ("Training", "Distributed", "TensorLocations", "_Popart")}
        private = {name: getattr(self, name) for name in DEFAULTS if name.startswith("_")}
        shown = {**self._values, **private, "execution_strategy": self._execution_strategy, **nested}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in shown.items())})"


def _ipu_number(key: str) -> int:
    message = f"memory proportions take keys such as IPU0, not {key!r}"
    require(key.startswith("IPU"), message, "memory-proportion-key")
    try:
        return int(key[3:])
    except ValueError:
        raise refusal(ValueError, message, "memory-proportion-key") from None
