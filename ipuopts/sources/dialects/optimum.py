"""Hugging Face's `ipu_config.json`, with the defaults and fixed settings of optimum-graphcore."""

from __future__ import annotations

from typing import Any, Mapping

from ipuopts.diagnostics import ERROR, Diagnostic, Origin
from ipuopts.options import SPELLINGS
from ipuopts.options.schema.nodes import is_null, to_python
from ipuopts.sdk.settings import TEMPORARY_FILE
from ipuopts.sources.layer import SECTION, Layer
from ipuopts.sources.native import read_native
from ipuopts.wording import listed, shown

_DEFAULTS = Origin("optimum's default")
_PROPORTION = 0.2
_FIXED = {
    "tuning": "none",
    "auto_round_ipus": True,
    "auto_stage": "auto_increment",
    "half_partial": True,
    "enable_stochastic_rounding": True,
    "available_memory_proportion": _PROPORTION,
    "offload_optimizer": False,
    "enable_optimizer_rts": False,
    "output_mode": "final",
    "popart": {
        "saveInitializersToFile": TEMPORARY_FILE,
        "disableGradAccumulationTensorStreams": True,
        "accumulateOuterFragmentSettings.schedule": "OverlapMemoryOptimized",
        "accumulateOuterFragmentSettings.excludedVirtualGraphs": [0],
        "outlineThreshold": 10.0,
        "subgraphCopyingStrategy": "JustInTime",
        "scheduleNonWeightUpdateGradientConsumersEarly": True,
    },
    "patterns": {"TiedGather": True, "TiedGatherAccumulate": True, "UpdateInplacePrioritiesForIpu": True},
    "engine_options": {"opt.useAutoloader": True, "target.syncReplicasIndependently": True},
    "inference": {"execution": "sharded", "replicas": 1, "device_iterations": 1},
}


def read(content: Mapping[str, object], origin: Origin, hints: Mapping[str, Any]) -> Layer:
    """Put the file's keys over optimum's defaults. The `system` and `replicas` of later layers count."""
    layer = read_native(_FIXED, _DEFAULTS)
    own = read_native({"system": content.get("system")}, origin)
    system = hints.get("system") or own.values.get("system")
    native: dict[str, object] = {}
    for key, raw in content.items():
        value = _for_system(key, raw, system, origin, layer)
        name = str(key)
        mode, _, option = name.partition("_")
        if mode == "inference" and option in SPELLINGS:
            key = SECTION + option
        elif mode == "training" and option in SPELLINGS:
            key = option
        elif name == "explicit_ir_inference" and to_python(value) is True:
            key = SECTION + "popart.enableExplicitIR"
        elif name == "decompose_grad_sum":
            key = "popart.decomposeGradSum"
        if name.endswith("layers_per_ipu") and isinstance(value, list) and any(str(item) == "-1" for item in value):
            value = ["auto" if str(item) == "-1" else item for item in value]
        if not is_null(value) and not (name == "executable_cache_dir" and value == "disabled"):
            native[key] = value
    layer.add(read_native(native, origin))
    _complete(layer, hints)
    return layer


def _for_system(key: str, raw: object, system: str | None, origin: Origin, layer: Layer) -> object:
    """Pick from a per-pod map such as {"pod4": 1, "pod16": 4, "default": 1}."""
    if not (isinstance(raw, Mapping) and raw and all(pod == "default" or str(pod).startswith("pod") for pod in raw)):
        return raw
    for pod in (system, "default"):
        if pod in raw:
            return raw[pod]
    pods = listed([shown(pod) for pod in raw], "or")
    message = f"{key} has values for {pods}, " + (f"but none for {system}" if system else "and no default")
    layer.report(Diagnostic.at(origin.at(raw), "invalid-value", ERROR, message, str(key), f"set system to {pods}"))
    return None


def _complete(layer: Layer, hints: Mapping[str, Any]) -> None:
    """Fill in what optimum derives from other keys."""
    values = layer.values
    layers, inference_layers = values.get("layers_per_ipu", ()), values.get(SECTION + "layers_per_ipu", ())
    if not layers and "ipus_per_replica" not in values:
        layer.put("ipus_per_replica", 1, _DEFAULTS)
    ipus = values.get("ipus_per_replica") or len(layers)
    if inference_layers and (inference_layers != ("auto",) or ipus == max(len(layers), 1)):
        if SECTION + "ipus_per_replica" not in values:
            layer.put(SECTION + "ipus_per_replica", len(inference_layers), layer.origins[SECTION + "layers_per_ipu"])
    inference_ipus = values.get(SECTION + "ipus_per_replica", ipus)
    if inference_ipus != ipus and not inference_layers and len(layers) > 1:
        layer.put(SECTION + "layers_per_ipu", ("auto",), _DEFAULTS)
    key = "available_memory_proportion"
    if len(values.get(key, (1,))) not in (1, inference_ipus) and SECTION + key not in values:
        layer.put(SECTION + key, (_PROPORTION,), _DEFAULTS)
    # Both modes carry the optimizer's location, and sharding only where there are replicas to shard over.
    sharded, origin = values.get("enable_optimizer_rts", False), layer.origins.get("enable_optimizer_rts", _DEFAULTS)
    if "offload_optimizer" in values:
        layer.put(SECTION + "offload_optimizer", values["offload_optimizer"], layer.origins["offload_optimizer"])
    for prefix in ("", SECTION):
        replicas = hints.get("replicas") or values.get(prefix + "replicas", 1)
        layer.put(prefix + "enable_optimizer_rts", sharded and replicas > 1, origin)
