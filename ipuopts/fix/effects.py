"""What a fix changes about the training. A fix that changes any of it is unsafe, and is applied only on request."""

from __future__ import annotations

from typing import Iterator, Mapping

from ipuopts.diagnostics import INFERENCE, Mode
from ipuopts.options.optimizer import TAKES
from ipuopts.options.schema.structures import OUTPUT_MODE
from ipuopts.rules.job import Job
from ipuopts.sdk.popart_keys import KEYS
from ipuopts.sdk.settings import EVERY_N, NO_GROUPING, REDUCTION, SUM_REDUCTION
from ipuopts.wording import shown

# The PopART keys that change results, by the name under which a change is reported.
_NUMERICS = {
    "stochastic rounding": "enableStochasticRounding",
    "the stable norm": "enableStableNorm",
    "group norm's strided grouping": "groupNormStridedChannelGrouping",
    "floating-point exceptions": "enableFloatingPointChecks",
    "automatic loss scaling": "automaticLossScalingSettings.enabled",
}
_LOSS_SCALING_KEYS = [key for key in KEYS if key.startswith("automaticLossScalingSettings.")]
# Options that say how the job runs, or what machine it is for, and are compared as they are given.
_AS_GIVEN = ("precision", "seed", "synthetic_data", "broadcast_buffers", "overlap_io", "system", "sdk", "ipu_id")


def changes_between(old: Mapping[Mode, Job], new: Mapping[Mode, Job]) -> list[str]:
    """Describe each difference in the batch, the replicas, the strategy, the numerics or the target."""
    if old.keys() != new.keys():
        return [f"modes {shown(list(old))} -> {shown(list(new))}"]
    changes: list[str] = []
    for mode in old:
        before, after = dict(_traits(old[mode])), dict(_traits(new[mode]))
        for name in {**before, **after}:
            change = f"{name} {shown(before.get(name))} -> {shown(after.get(name))}"
            if before.get(name) != after.get(name) and change not in changes:
                changes.append(f"{change} in inference" if mode == INFERENCE and len(old) > 1 else change)
    return changes


def _traits(settings: Job) -> Iterator[tuple[str, object]]:
    """Yield what the SDK would really do, so that a change to a setting that it ignores counts for nothing."""
    config, poptorch = settings.config, settings.poptorch
    if settings.training:
        yield "global batch", config.micro_batch_size * settings.accumulation * settings.total_replicas
    yield "accumulation", settings.accumulation
    yield "micro batch", config.micro_batch_size
    yield "replicas", settings.total_replicas
    yield "device iterations", settings.iterations
    yield "input group size", 1 if poptorch["input_cgt"] == NO_GROUPING else poptorch["input_group_size"]
    yield "output mode", OUTPUT_MODE.from_sdk(settings.output_mode)
    if settings.output_mode == EVERY_N:
        yield "output period", poptorch["output_return_period"]
    yield from _strategy(settings)
    yield from _numerics(settings)
    yield "offline target", poptorch.get("ipu_version", "unnamed") if settings.offline else None
    yield "the IPU Model", settings.ipu_model
    for key in _AS_GIVEN:
        yield key, getattr(config, key)


def _strategy(settings: Job) -> Iterator[tuple[str, object]]:
    yield "strategy", settings.config.execution
    yield "the stages' IPUs", settings.layout.path
    yield "IPUs in a replica", settings.layout.ipus
    yield "layers on each stage", settings.config.layers_per_ipu
    yield "the modules that start a stage", settings.config.pipeline_splits
    yield "stage numbering", settings.config.auto_stage
    yield "pipelining", bool(settings.pipelining)
    yield "phases", settings.phases


def _numerics(settings: Job) -> Iterator[tuple[str, object]]:
    popart, given = settings.popart, settings.given
    yield "matmul partials", str(popart.get("partialsTypeMatMuls") or "float").lower()
    yield "convolution partials", str(popart.get("convolutionOptions", {}).get("partialsType", "float")).lower()
    yield "deterministic workers", popart.get("engineOptions", {}).get("target.deterministicWorkers")
    for name, key in _NUMERICS.items():
        yield name, settings.popart_or_default(key)
    if not settings.training:
        return
    if popart.get(_NUMERICS["automatic loss scaling"]):
        yield from ((key, popart[key]) for key in _LOSS_SCALING_KEYS if key in popart and not key.endswith(".enabled"))
    yield "gradient reduction", settings.config.reduction_type
    if settings.poptorch[REDUCTION] != SUM_REDUCTION:
        yield "mean strategy", settings.config.mean_reduction_strategy
    yield "optimizer", given.get("optimizer")
    # With no optimizer named, the script's own may take any of the keys.
    taken = TAKES[given["optimizer"]] if "optimizer" in given else [key for keys in TAKES.values() for key in keys]
    for key in (*taken, "max_grad_norm", "decay_biases_and_norms"):
        yield key, given.get(key)
