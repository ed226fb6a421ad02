"""Which of PopTorch's setters writes each setting."""

from __future__ import annotations

from typing import Any, Collection, Iterable, Iterator

from ipuopts.sdk.calls import Call, Name, TemporaryFile
from ipuopts.sdk.settings import (
    EVERY_N,
    MEAN_STRATEGY,
    NEVER_CONNECT,
    PHASED,
    REDUCTION,
    TEMPORARY_FILE,
    Settings,
    Stage,
)

# PopTorch's enums, with members in the order of their numbers.
ENUMS = {
    "AutoStage": ("SameAsIpu", "AutoIncrement"),
    "CommGroupType": ("All", "Consecutive", "Orthogonal", "NoGrouping"),
    "ConnectionType": ("Always", "OnDemand", "Never"),
    "Liveness": ("AlwaysLive", "OffChipAfterFwd", "OffChipAfterFwdNoOverlap", "OffChipAfterEachPhase"),
    "MeanReductionStrategy": ("Running", "Post", "PostAndLoss"),
    "OutputMode": ("Final", "EveryN", "All", "Sum", "Default"),
    "ReductionType": ("Sum", "Mean", "NoReduction"),
    "SyncPattern": ("Full", "SinglePipeline", "ReplicaAndLadder"),
}

# Setters of one argument, and its enum if it is one. Replicas come first, since input groups are tested against them.
_POPTORCH = {
    "replication_factor": ("replicationFactor", ""),
    "device_iterations": ("deviceIterations", ""),
    "gradient_accumulation": ("Training.gradientAccumulation", ""),
    REDUCTION: ("Training.accumulationAndReplicationReductionType", "ReductionType"),
    MEAN_STRATEGY: ("Training.setMeanAccumulationAndReplicationReductionStrategy", "MeanReductionStrategy"),
    "broadcast_buffers": ("broadcastBuffers", ""),
    "auto_round_num_ipus": ("autoRoundNumIPUs", ""),
    "use_model": ("useIpuModel", ""),
    "ipu_id": ("useIpuId", ""),
    "random_seed": ("randomSeed", ""),
    "sync_pattern": ("syncPattern", "SyncPattern"),
    "numIOTiles": ("TensorLocations.numIOTiles", ""),
    "log_dir": ("logDir", ""),
    "max_repeat_logs": ("maxRepeatLogs", ""),
    "model_name": ("modelName", ""),
    "_show_compilation_progress_bar": ("showCompilationProgressBar", ""),
    "_relax_optimizer_checks": ("relaxOptimizerAttributesChecks", ""),
    "_source_location_excludes": ("sourceLocationExcludes", ""),
}
# setPartialsType and setConvolutionDithering are absent: each replaces the whole convolution map.
_POPART = {
    "enableStochasticRounding": "Precision.enableStochasticRounding",
    "enableFloatingPointChecks": "Precision.enableFloatingPointExceptions",
    "automaticLossScalingSettings.enabled": "Training.setAutomaticLossScaling",
    "enableStableNorm": "enableStableNorm",
    "instrumentWithHardwareCycleCounter": "logCycleCount",
    "updatableNamedBuffers": "updatableNamedBuffers",
}
_LOCATIONS = {
    "location_activation": "setActivationLocation",
    "location_weight": "setWeightLocation",
    "location_optimizer": "setOptimizerLocation",
    "location_accumulator": "setAccumulatorLocation",
}
_STRATEGY = {"execution_mode", "auto_stage", "stages", "phases", "separate_backward_phase", "tensors_liveness"}


def calls_for(settings: Settings, poptorch: Collection[str], popart: Collection[str]) -> list[Call]:
    """Return the calls that give an Options the `poptorch` and `popart` settings named."""
    return [*_poptorch_calls(settings.poptorch, set(poptorch)), *_popart_calls(settings.popart, popart)]


def _member(enum: str, number: int) -> Name:
    return Name(f"{enum}.{ENUMS[enum][number]}")


def _poptorch_calls(poptorch: dict[str, Any], written: set[str]) -> Iterator[Call]:
    for setting, (setter, enum) in _POPTORCH.items():
        if setting in written:
            yield Call(setter, (_member(enum, poptorch[setting]) if enum else poptorch[setting],))
    if written & {"input_group_size", "input_cgt"}:
        yield Call(
            "inputReplicaGrouping", (poptorch["input_group_size"], _member("CommGroupType", poptorch["input_cgt"]))
        )
    if "num_distributed_processes" in written:
        yield Call(
            "Distributed.configureProcessId",
            (poptorch["distributed_process_id"], poptorch["num_distributed_processes"]),
        )
    if written & {"output_mode", "output_return_period"}:
        has_period = poptorch["output_mode"] == EVERY_N or poptorch["output_return_period"] != 1
        period = (poptorch["output_return_period"],) if has_period else ()
        yield Call("outputMode", (_member("OutputMode", poptorch["output_mode"]), *period))
    if "anchored_tensors" in written:
        for name, (tensor, _, mode, every) in poptorch["anchored_tensors"].items():
            how = () if mode is None else (_member("OutputMode", mode), every)
            yield Call("anchorTensor", (name, tensor, *how))
    if written & _STRATEGY:
        yield Call("setExecutionStrategy", (_strategy(poptorch),))
    if "available_memory_proportion" in written:
        shares = {f"IPU{ipu}": share for ipu, share in poptorch["available_memory_proportion"].items()}
        yield Call("setAvailableMemoryProportion", (shares,))
    for setting, setter in _LOCATIONS.items():
        if setting in written:
            yield Call(f"TensorLocations.{setter}", (_location(poptorch[setting]),))
    if "ipu_version" in written and poptorch["connection_type"] == NEVER_CONNECT:
        yield Call("useOfflineIpuTarget", (poptorch["ipu_version"],))
    elif "connection_type" in written:
        yield Call("connectionType", (_member("ConnectionType", poptorch["connection_type"]),))
    if "_module_namescope_enabled" in written and not poptorch["_module_namescope_enabled"]:
        yield Call("disableModuleNamescope")


def _popart_calls(popart: dict[str, Any], written: Collection[str]) -> Iterator[Call]:
    caches = "cachePath" in written and "enableEngineCaching" in written and popart["enableEngineCaching"]
    for setting in written:
        value = popart[setting]
        if setting == "patterns_level" or (setting == "enableEngineCaching" and caches):
            continue
        if setting == "cachePath" and caches:
            yield Call("enableExecutableCaching", (value,))
        elif setting == "syntheticDataMode" and value in (0, 2):
            yield Call("enableSyntheticData", (value == 2,))
        elif setting in _POPART:
            yield Call(_POPART[setting], (value,))
        elif setting != "patterns":
            is_temporary = setting == "saveInitializersToFile" and value == TEMPORARY_FILE
            yield Call("_Popart.set", (setting, TemporaryFile if is_temporary else value))
    if "patterns" in written or "patterns_level" in written:
        yield Call("_Popart.setPatterns", (popart["patterns"], popart["patterns_level"]))


def _location(fields: dict[str, int]) -> Call:
    calls = []
    for name, value in fields.items():
        setter = "useOnChipStorage" if name == "onChip" else name
        is_count = name.startswith("minElements")
        calls.append(Call(setter, (value if is_count else bool(value),)))
    return Call("TensorLocationSettings", then=tuple(calls))


def _stages(stages: Iterable[Stage]) -> tuple[Call, ...]:
    calls = []
    for blocks, ipu in stages:
        placement = () if ipu is None else (Call("ipu", (ipu,)),)
        calls.append(Call("Stage", blocks, then=placement))
    return tuple(calls)


def _strategy(poptorch: dict[str, Any]) -> Call:
    if poptorch["execution_mode"] != PHASED:
        name = ("PipelinedExecution", "ShardedExecution")[poptorch["execution_mode"]]
        return Call(name, _stages(poptorch["stages"]) or (_member("AutoStage", poptorch["auto_stage"]),))
    serial, liveness = poptorch["serial_phases_execution"], poptorch.get("tensors_liveness", 0)
    then = [Call("useSeparateBackwardPhase", (True,))] if poptorch.get("separate_backward_phase") else []
    if liveness and serial:
        then.append(Call("setTensorsLiveness", (_member("Liveness", liveness),)))
    elif liveness:
        then.append(Call("sendTensorsOffChipAfterFwd", (True,)))
    phases = tuple(Call("Phase", _stages(phase)) for phase in poptorch["phases"])
    return Call("SerialPhasedExecution" if serial else "ParallelPhasedExecution", phases, then=tuple(then))
