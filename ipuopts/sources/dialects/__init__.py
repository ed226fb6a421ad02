"""Other tools' formats. Each module has `read(content, origin, hints)`, and is imported only when it is needed.

`hints` holds what later layers say, for a format whose meaning depends on it.
"""

from __future__ import annotations

import os
from collections.abc import Mapping

from ipuopts.options import OPTIONS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from ipuopts.diagnostics import Origin
    from ipuopts.sources.layer import Layer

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


def _is_optimum(content: Mapping[Any, Any], file_name: str) -> bool:
    is_marked = not _ONLY_IN_OPTIMUM.isdisjoint(content)
    is_json = file_name.endswith(".json")
    is_named = is_json and "ipu_config" in file_name
    is_alike = is_json and "gradient_accumulation_steps" in content and "layers_per_ipu" in content
    return (is_marked or is_named or is_alike) and _ONLY_IN_NATIVE.isdisjoint(content)


def _is_graphium(content: Mapping[Any, Any], file_name: str) -> bool:
    sections = (content, content.get("accelerator"))
    return any(isinstance(part, Mapping) and isinstance(part.get("ipu_config"), list) for part in sections)


def _is_poptorch_json(content: Mapping[Any, Any], file_name: str) -> bool:
    names_setter = any(key in _SETTERS or (isinstance(key, str) and key.startswith(_SETTER_GROUPS)) for key in content)
    return names_setter and not any(key in OPTIONS for key in content)


_DETECTORS: dict[str, Callable[[Mapping[Any, Any], str], bool]] = {
    "graphium": _is_graphium,
    "poptorch_json": _is_poptorch_json,
    "optimum": _is_optimum,
}


def infer(content: Mapping[Any, Any], file: str | None) -> str:
    name = os.path.basename(file or "").lower()
    return next((dialect for dialect, is_it in _DETECTORS.items() if is_it(content, name)), "native")


def is_call_per_line(text: str, file: str) -> bool:
    """Say whether the first statement of a file is a call or an assignment, which no YAML config starts with."""
    lines = (line.strip() for line in text[:65536].split("\n"))
    first = next((line for line in lines if line and not line.startswith("#")), "")
    name, sign, _ = first.partition("(" if "(" in first.partition("=")[0] else "=")
    is_statement = bool(sign) and name.strip().replace(".", "_").isidentifier()
    return is_statement and (sign == "(" or not file.endswith((".yml", ".yaml", ".json")))


def read_dialect(dialect: str, content: Any, origin: Origin, hints: Mapping[str, Any]) -> Layer:
    module = __import__(f"{__name__}.{dialect}", fromlist=["read"])
    layer: Layer = module.read(content, origin, hints)
    return layer
