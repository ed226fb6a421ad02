"""The settings behind each config key, by which a finding on a script is traced back to the setter that it called."""

from __future__ import annotations

from ipuopts.options import OPTIONS

# The options that reach their settings through an `add_to_plan`, and not through `sets`.
_PLANNED = {
    "replicas": "replication_factor",
    "global_batch_size": "gradient_accumulation",
    "distributed_processes": "num_distributed_processes",
    "execution": "execution_mode serial_phases_execution",
    "execution_stages": "stages",
    "execution_phases": "phases",
    "stage_ipus": "auto_stage",
    "half_partial": "partialsTypeMatMuls convolutionOptions",
    "disable_stable_batchnorm": "enableStableNorm",
    "convolution_dithering": "convolutionOptions",
    "recompute_mode": "autoRecomputation explicitRecomputation",
    "offload_optimizer": "location_optimizer",
    "enable_optimizer_rts": "location_optimizer",
    "optimizer_location": "location_optimizer",
    "activation_location": "location_activation",
    "weight_location": "location_weight",
    "accumulator_location": "location_accumulator",
    "exchange_memory_target": "engineOptions",
    "num_io_tiles": "numIOTiles",
    "merge_collectives": "replicatedCollectivesSettings.mergeAllReduceCollectives "
    "replicatedCollectivesSettings.prepareScheduleForMergingCollectives",
    "save_optimizer_state": "disableOptimizerStateTensorStreams",
    "compile_only": "connection_type",
    "offline_target_ipu_version": "ipu_version",
    "model_cache_path": "cachePath enableEngineCaching",
    "data": "syntheticDataMode",
    "synthetic_data": "syntheticDataMode",
    "profile": "engineOptions",
    "profile_dir": "engineOptions",
    "engine_options": "engineOptions",
    "convolution_options": "convolutionOptions",
    "matmul_options": "matmulOptions",
    "patterns": "patterns_level",
    "patterns_level": "patterns",
}


def settings_of(key: str) -> list[str]:
    """Return the names in `toDict()` that a flat key may set. Most options are named as their setting is."""
    name, _, entry = key.partition(".")
    if name == "popart":
        return [entry, entry.partition(".")[0]]
    sets = OPTIONS[name].sets if name in OPTIONS else None
    return [sets or name, *_PLANNED.get(name, "").split()]
