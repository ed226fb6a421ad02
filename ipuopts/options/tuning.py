"""What a mode adds to a config and takes from it. Tuning comes from the fixed choices of Graphcore's CNN trainer."""

from __future__ import annotations

from typing import Any, Mapping

from ipuopts.options import option_of
from ipuopts.options.memory import MERGE_FLAGS
from ipuopts.options.pipeline import layout_of
from ipuopts.options.schema.option import KEPT
from ipuopts.sdk.popart_keys import ENUMS
from ipuopts.sdk.settings import DEFAULTS, Settings

_SCHEDULE = "accumulateOuterFragmentSettings.schedule"
_SERIAL = ("Serial", ENUMS["AccumulateOuterFragmentSchedule"].index("Serial"))

EVERY_MODE = {"engine_options.target.deterministicWorkers": "portable"}
STABLE_NORM = {"disable_stable_batchnorm": False}
# These change what a script gets back, so only `tuning: reference` has them.
REFERENCE_ONLY = {"output_mode": "sum", "save_optimizer_state": False}
TRAINING = {
    **STABLE_NORM,
    **REFERENCE_ONLY,
    "merge_collectives": True,
    "popart.disableGradAccumulationTensorStreams": True,
    "popart.scheduleNonWeightUpdateGradientConsumersEarly": True,
    f"popart.{_SCHEDULE}": "OverlapMemoryOptimized",
}
WITH_IO_TILES = {"execution": "sharded", "buffering_depth": 3}
TUNED_KEYS = (*EVERY_MODE, *TRAINING, *WITH_IO_TILES)

# The settings behind each tuned key that is not a raw one.
_SETTINGS = {
    "disable_stable_batchnorm": ("enableStableNorm",),
    "output_mode": ("output_mode",),
    "save_optimizer_state": ("disableOptimizerStateTensorStreams",),
    "merge_collectives": MERGE_FLAGS,
    "execution": ("execution_mode", "auto_stage", "stages", "enablePipelining"),
    "buffering_depth": ("defaultBufferingDepth", "defaultPrefetchBufferingDepth"),
}

_RECOMPUTATION = ("recompute_mode", "popart.autoRecomputation", "popart.explicitRecomputation")
_RAW_TRAINING = (
    "popart.enableGradientAccumulation",
    "popart.enableStochasticRounding",
    "popart.automaticLossScalingSettings.",
    "popart.replicatedCollectivesSettings.",
)
# These need the recomputation to suit them, in inference too.
_NEED_RECOMPUTATION = ("popart.aliasZeroCopy", "popart.enableExplicitMainLoops", "popart.enablePipelining")


def tuned(values: Mapping[str, Any], training: bool) -> dict[str, Any]:
    """Return the values that the config's `tuning` offers one mode."""
    tuning = values.get("tuning", "standard")
    if tuning == "none":
        return {}
    offered: dict[str, Any] = {**EVERY_MODE, **(TRAINING if training else {})}
    if values.get("num_io_tiles"):
        offered.update(WITH_IO_TILES)
    if tuning == "reference":
        return offered
    if "mode" not in values:  # validation should compute norms as its training did
        offered.update(STABLE_NORM)
    left_out = set(REFERENCE_ONLY)
    if _may_be_a_pipeline(values):
        left_out.add("execution")
    if values.get(f"popart.{_SCHEDULE}") in _SERIAL or f"popart.{_SCHEDULE}" in values.get("unset", ()):
        left_out.add("merge_collectives")  # it fails under the Serial schedule, which is PopART's default
    offered = {key: value for key, value in offered.items() if key not in left_out}
    if training and values.get("overlap_io"):
        offered["output_mode"] = "all"  # overlapped IO refuses final, and sum would lose the outputs
    return offered


def _may_be_a_pipeline(values: Mapping[str, Any]) -> bool:
    """With no layout, the model's own code may make one. Overlapped IO rules that out, as it needs sharding."""
    layout = layout_of(values)
    return layout.is_spread if layout.key else not values.get("overlap_io")


def gives_way(key: str, held: Settings) -> bool:
    """Say whether a tuned key would replace, or clash with, what some options already hold."""
    group, _, entry = key.partition(".")
    if group == "engine_options":
        engine = held.popart.get("engineOptions")
        return isinstance(engine, dict) and entry in engine
    if key == "merge_collectives" and held.popart.get(_SCHEDULE) in _SERIAL:
        return True
    names = _SETTINGS.get(key, (entry,))
    return any(name in held.popart or held.poptorch.get(name) != DEFAULTS.get(name) for name in names)


def is_for_training(key: str, values: Mapping[str, Any]) -> bool:
    """Say whether inference drops this key from a config that serves both modes."""
    if key in _RECOMPUTATION:
        return not any(flag in values for flag in _NEED_RECOMPUTATION)
    return option_of(key).scope != KEPT or key.startswith(_RAW_TRAINING)
