"""Other tools' formats, and how each is recognised. Its reader is the module of that name in `sources/dialects`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Callable, Iterable, Iterator, NamedTuple

_PER_MODE = """replication_factor device_iterations layers_per_ipu ipus_per_replica matmul_proportion parallelize_kwargs
embedding_serialization_factor projection_serialization_factor serialized_embedding_splits_per_ipu
serialized_projection_splits_per_ipu""".split()
_FOR_BOTH_MODES = """gradient_accumulation_steps optimizer_state_offchip replicated_tensor_sharding enable_half_partials
recompute_checkpoint_every_layer output_mode seed auto_loss_scaling executable_cache_dir explicit_ir_inference
decompose_grad_sum sharded_execution_for_inference execute_encoder_on_cpu_for_generation""".split()
_CHOOSE_THE_IPUS = ("pod_type", "n_ipu", "ipu_config_overrides")
_BATCH_SIZES = ("per_device_train_batch_size", "per_device_eval_batch_size")
# The keys of optimum-graphcore's IPUConfig, and the trainer's arguments that change one.
OPTIMUM_KEYS = frozenset(
    (*_PER_MODE, *(f"inference_{key}" for key in _PER_MODE), *_FOR_BOTH_MODES, *_CHOOSE_THE_IPUS, *_BATCH_SIZES)
)
_ONLY_IN_OPTIMUM = frozenset(
    """optimum_version inference_device_iterations inference_replication_factor inference_layers_per_ipu
    inference_ipus_per_replica inference_matmul_proportion sharded_execution_for_inference""".split()
)
_ONLY_IN_NATIVE = frozenset(("extends", "replicas", "gradient_accumulation", "micro_batch_size", "tuning", "popart"))
_SETTER_GROUPS = ("Training.", "Precision.", "Distributed.", "TensorLocations.", "Jit.", "_Popart.")
_SETTERS = frozenset(
    """deviceIterations replicationFactor inputReplicaGrouping broadcastBuffers updatableNamedBuffers outputMode
    anchorMode anchorTensor setAvailableMemoryProportion autoRoundNumIPUs useIpuModel useIpuId useOfflineIpuTarget
    connectionType syncPattern randomSeed enableStableNorm enableSyntheticData enableExecutableCaching enableProfiling
    logCycleCount logDir maxRepeatLogs modelName showCompilationProgressBar relaxOptimizerAttributesChecks
    disableModuleNamescope sourceLocationExcludes appendToLocationExcludes""".split()
)
# What `key_map: {derive: NAME}` takes. `sources/dialects/applications.py` has a function for each.
APPLICATIONS = tuple(
    "bert clip cnns conformer dino frozen-in-time hydronet mae mini-dalle nbfnet swin vit yolo-v4".split()
)


class Dialect(NamedTuple):
    """Another tool's way to write options."""

    recognises: Callable[[Mapping[str, object], str], bool]
    """Says whether a map is in this dialect, given the map and the lower-case name of its file."""
    aliases: tuple[str, ...] = ()
    """Other values of the `dialect` key that choose it."""


def _is_optimum(content: Mapping[str, object], file_name: str) -> bool:
    is_marked = not _ONLY_IN_OPTIMUM.isdisjoint(content)
    is_json = file_name.endswith(".json")
    is_named = is_json and "ipu_config" in file_name
    is_alike = is_json and "gradient_accumulation_steps" in content and "layers_per_ipu" in content
    return (is_marked or is_named or is_alike) and _ONLY_IN_NATIVE.isdisjoint(content)


def _is_optimum_trainer(content: Mapping[str, object], file_name: str) -> bool:
    if not _ONLY_IN_NATIVE.isdisjoint(content):
        return False
    if content.get("ipu_config_name"):
        return True
    is_alike = any(key in content for key in _CHOOSE_THE_IPUS) and any(key in content for key in _BATCH_SIZES)
    return is_alike and bool(file_name) and not _is_optimum(content, file_name)


def _is_graphium(content: Mapping[str, object], file_name: str) -> bool:
    constants = content.get("constants")
    if isinstance(constants, Mapping) and isinstance(constants.get("config_override"), str):
        return True
    accelerator = content.get("accelerator")
    if isinstance(accelerator, Mapping) and accelerator.get("type") == "ipu" and "config_override" in accelerator:
        return True
    sections = (content, accelerator)
    return any(isinstance(part, Mapping) and isinstance(part.get("ipu_config"), list) for part in sections)


def _is_poptorch_json(content: Mapping[str, object], file_name: str) -> bool:
    if any(isinstance(key, str) and key.islower() and "." not in key and key != "dialect" for key in content):
        return False
    return any(key in _SETTERS or (isinstance(key, str) and key.startswith(_SETTER_GROUPS)) for key in content)


DIALECTS = {
    "graphium": Dialect(_is_graphium),
    "poptorch_json": Dialect(_is_poptorch_json),
    "optimum_trainer": Dialect(_is_optimum_trainer),
    "optimum": Dialect(_is_optimum, ("huggingface",)),
    # Its files hold no map, and are known by their text.
    "poptorch_calls": Dialect(lambda content, file_name: False, ("calls", "poptorch")),
}


def split_assignments(text: str) -> list[tuple[str, str]]:
    """Return the keys and values of optimum's overrides, as in "device_iterations=4,layers_per_ipu=[0 4 4 4]"."""
    parts = [part.partition("=") for part in re.split(r",(?=\s*\w+=)", text)]
    return [(key.strip(), value) for key, _, value in parts]


def split_overrides(overrides: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Take apart each `--set` that joins several overrides with commas, if it starts with one of optimum's keys."""
    for key, text in overrides:
        if key in OPTIMUM_KEYS and key != "ipu_config_overrides" and not text.startswith(("'", '"', "{")):
            yield from split_assignments(f"{key}={text}")
        else:
            yield key, text
