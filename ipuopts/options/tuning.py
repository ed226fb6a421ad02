"""What a mode adds to a config and takes from it. Tuning is the fixed choices of Graphcore's CNN application."""

from __future__ import annotations

from typing import Any, Mapping

from ipuopts.options import option_of
from ipuopts.options.schema.option import KEPT

EVERY_MODE = {"engine_options.target.deterministicWorkers": "portable"}
# What changes the results that a script gets back, and so is left out of `tuning: standard`.
REFERENCE_ONLY = {"output_mode": "sum", "save_optimizer_state": False}
TRAINING = {
    "disable_stable_batchnorm": False,
    **REFERENCE_ONLY,
    "merge_collectives": True,
    "popart.disableGradAccumulationTensorStreams": True,
    "popart.scheduleNonWeightUpdateGradientConsumersEarly": True,
    "popart.accumulateOuterFragmentSettings.schedule": "OverlapMemoryOptimized",
}
WITH_IO_TILES = {"execution": "sharded", "buffering_depth": 3}
TUNED_KEYS = (*EVERY_MODE, *TRAINING, *WITH_IO_TILES)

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
    if values.get("tuning") == "none":
        return {}
    offered: dict[str, Any] = dict(EVERY_MODE)
    if training:
        offered.update(TRAINING)
    if values.get("num_io_tiles"):
        offered.update(WITH_IO_TILES)
    if values.get("tuning") == "standard":
        return {key: value for key, value in offered.items() if key not in REFERENCE_ONLY}
    return offered


def is_for_training(key: str, values: Mapping[str, Any]) -> bool:
    """Say whether inference drops this key from a config that serves both modes."""
    if key in _RECOMPUTATION:
        return not any(flag in values for flag in _NEED_RECOMPUTATION)
    return option_of(key).scope != KEPT or key.startswith(_RAW_TRAINING)
