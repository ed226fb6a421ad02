"""What a `poptorch.Options` holds, as plain data under the names that `toDict()` uses."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Iterable, Optional, Tuple

Stage = Tuple[Tuple[str, ...], Optional[int]]  # block names, IPU

FINAL, EVERY_N, ALL, SUM, DEFAULT_OUTPUT = range(5)
PIPELINED, SHARDED, PHASED = range(3)
NEVER_CONNECT = 2
GROUP_ALL, NO_GROUPING = 0, 3
RUNNING_MEAN, POST_AND_LOSS = 0, 2
SUM_REDUCTION = 0
DEFAULT_PROPORTION = 0.6  # PopLibs' own, on an IPU that is given no memory proportion
UNLIMITED_LOGS = 2**64 - 1
TEMPORARY_FILE = "<tempfile>"
MEAN_STRATEGY = "meanAccumulationAndReplicationReductionStrategy"
REDUCTION = "accumulation_and_replication_reduction_type"

# PopTorch's own settings in a new Options.
DEFAULTS: dict[str, Any] = {
    "execution_mode": PIPELINED,
    "replication_factor": 1,
    "input_group_size": 1,
    "input_cgt": 1,
    "broadcast_buffers": True,
    "device_iterations": 1,
    "log_dir": ".",
    "max_repeat_logs": 4,
    "auto_round_num_ipus": False,
    "anchored_tensors": {},
    "output_mode": DEFAULT_OUTPUT,
    "output_return_period": 1,
    "connection_type": 0,
    "sync_pattern": 0,
    "available_memory_proportion": {},
    "gradient_accumulation": 1,
    REDUCTION: 1,
    MEAN_STRATEGY: 1,
    "num_distributed_processes": 1,
    "distributed_process_id": 0,
    "ipuof_configs": {},
    # toDict() leaves the rest out.
    "auto_stage": 0,
    "stages": (),
    "phases": (),
    "_show_compilation_progress_bar": True,
    "_relax_optimizer_checks": False,
    "_module_namescope_enabled": True,
    "_source_location_excludes": ["install/poptorch", "site-packages/torch", "site-packages/poptorch"],
}
POPART_DEFAULTS = {"instrumentWithHardwareCycleCounter": False, "rearrangeAnchorsOnHost": False}
LOCATIONS = ("location_activation", "location_weight", "location_optimizer", "location_accumulator")

# The type of each of PopTorch's own settings, including those that exist only once they are set.
TYPES: dict[str, type] = {
    **{key: type(value) for key, value in DEFAULTS.items()},
    **dict.fromkeys(("ipu_id", "ipu_version", "random_seed", "numIOTiles", "tensors_liveness"), int),
    **dict.fromkeys(("use_model", "serial_phases_execution", "separate_backward_phase"), bool),
    **dict.fromkeys(LOCATIONS, dict),
    "model_name": str,
}
_ATTRIBUTES = [key for key in DEFAULTS if key.startswith("_")]


def is_io_tile_count(tiles: object) -> bool:
    """Say whether PopTorch's setter takes this count. The raw PopART key has other limits."""
    return isinstance(tiles, int) and 32 <= tiles <= 192 and tiles % 2 == 0


class Settings:
    """`poptorch` holds PopTorch's settings, and `popart` what it hands to PopART by key."""

    __slots__ = ("poptorch", "popart")

    def __init__(self, poptorch: Mapping[str, Any] = DEFAULTS, popart: Mapping[str, Any] = POPART_DEFAULTS) -> None:
        self.poptorch = dict(poptorch)
        self.popart = dict(popart)

    @classmethod
    def of(cls, options: Any) -> Settings:
        """Read real or offline options, or their `toDict()`. The object stays as it is, and may be frozen."""
        if isinstance(options, Mapping):
            return cls._of_dict(options)
        # toDict() refuses the default output mode and clashing keys, and leaves out the stages.
        strategy = options._execution_strategy
        poptorch = {**DEFAULTS, **strategy.backendOptions()}
        for group in (options, options.Training, options.Distributed, options.TensorLocations):
            poptorch.update(group._values)
        for name in _ATTRIBUTES:
            poptorch[name] = getattr(options, name)
        poptorch["_source_location_excludes"] = list(poptorch["_source_location_excludes"])
        poptorch["anchored_tensors"] = dict(poptorch["anchored_tensors"])
        if poptorch["execution_mode"] == PHASED:
            poptorch["phases"] = tuple(_stages(phase.stages) for phase in strategy._phases)
        elif strategy._block_map:
            poptorch["stages"] = _stages(dict.fromkeys(strategy._block_map.values()))
        else:
            poptorch["auto_stage"] = strategy._stages_manager._auto_stage
        return cls(poptorch, options._Popart.options)

    @classmethod
    def _of_dict(cls, options: Mapping[str, Any]) -> Settings:
        settings = cls()
        for key, value in options.items():
            if key == "compilation_progress_bar_fn":
                continue
            if key == "available_memory_proportion" and isinstance(value, Mapping):
                value = {int(ipu) if str(ipu).isdecimal() else ipu: share for ipu, share in value.items()}
            is_poptorchs = is_io_tile_count(value) if key == "numIOTiles" else key in TYPES
            held = settings.poptorch if is_poptorchs else settings.popart
            held[key] = value
        return settings


def is_options(source: object) -> bool:
    """Tell built options, or their `toDict()`, from a config."""
    if isinstance(source, Mapping):
        return "input_cgt" in source and "execution_mode" in source
    return hasattr(type(source), "_Popart")


def _stages(stages: Iterable[Any]) -> tuple[Stage, ...]:
    return tuple((tuple(stage.blocks), stage._ipu) for stage in stages)
