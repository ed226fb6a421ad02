"""What a config could still change when its compile runs out of room."""

from __future__ import annotations

from typing import Iterator, NamedTuple

from ipuopts.compile.results import OUT_OF_MEMORY, STREAM_TOO_LARGE
from ipuopts.config import Config
from ipuopts.options.memory import EXCHANGE_TARGET
from ipuopts.rules.job import Job
from ipuopts.rules.run import examine
from ipuopts.sdk.hardware import SYSTEMS
from ipuopts.sdk.settings import ALL, DEFAULT_PROPORTION, EVERY_N


class Lever(NamedTuple):
    """`value` is YAML text, or empty where it depends on the model or on a config that is not known."""

    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}: {self.value}" if self.value else self.key


# By outcome, with the least disruptive first.
LEVERS: dict[str, tuple[Lever, ...]] = {
    OUT_OF_MEMORY: (
        Lever("available_memory_proportion", "0.2", "less temporary memory for matmuls and convolutions"),
        Lever("half_partial", "true", "partial sums take half the room, in a float16 model"),
        Lever("recompute_mode", "auto", "recomputes activations instead of keeping them"),
        Lever("offload_optimizer", "true", "keeps optimizer state off the chip"),
        Lever("enable_optimizer_rts", "true", "shards optimizer state over the replicas"),
        Lever("save_optimizer_state", "false", "drops the state's streams; checkpoints then lack momentum"),
        Lever("exchange_memory_target", "memory", "smaller, slower exchange code"),
        Lever("convolution_dithering", "true", "spreads convolutions over different tiles"),
        Lever("num_io_tiles", "0", "gives the IO tiles back to the model; IO no longer overlaps compute"),
        Lever("micro_batch_size", "", "a smaller one has fewer live activations"),
        Lever("precision", "16.16", "halves the weights, if the model function follows it"),
        Lever("pipeline_splits", "", "spread a replica over more IPUs, or move layers between them"),
    ),
    STREAM_TOO_LARGE: (
        Lever("output_mode", "final", "returns only the last batch's outputs"),
        Lever("buffering_depth", "1", "each stream holds one batch"),
        Lever("micro_batch_size", "", "a smaller one makes each transfer smaller"),
    ),
}


def levers_for(outcome: str, config: Config | None) -> list[Lever]:
    """Return the levers that a config has not used, by a named option or a raw key. With no config, all of them."""
    levers = LEVERS.get(outcome, ())
    if config is None or not levers:
        return list(levers)
    settings = examine(config, config.modes[0]).job
    unused = set(_unused(settings))
    return [_for_config(lever, settings) for lever in levers if lever.key in unused]


def _for_config(lever: Lever, settings: Job) -> Lever:
    if lever.key == "micro_batch_size":
        return lever._replace(value=str(settings.config.micro_batch_size // 2))
    if lever.key == "pipeline_splits":
        return lever._replace(key=settings.layout.key or lever.key)
    return lever


def _unused(settings: Job) -> Iterator[str]:
    """Yield the key of each lever that could still help."""
    proportions = settings.poptorch["available_memory_proportion"].values()
    if min(proportions, default=DEFAULT_PROPORTION) >= DEFAULT_PROPORTION:
        yield "available_memory_proportion"
    if settings.popart.get("partialsTypeMatMuls") != "half" and settings.config.precision != "32.32":
        yield "half_partial"
    if settings.training:
        yield from _unused_in_training(settings)
    if settings.popart.get("engineOptions", {}).get(EXCHANGE_TARGET) != "memory":
        yield "exchange_memory_target"
    if not settings.popart.get("convolutionOptions", {}).get("enableConvDithering"):
        yield "convolution_dithering"
    if settings.io_tiles:
        yield "num_io_tiles"
    if settings.config.micro_batch_size > 1:
        yield "micro_batch_size"
    if settings.config.precision in ("16.32", "32.32"):
        yield "precision"
    if settings.output_mode in (ALL, EVERY_N) and settings.iterations * settings.accumulation > 1:
        yield "output_mode"
    if settings.popart.get("defaultBufferingDepth", 1) > 1:
        yield "buffering_depth"
    yield "pipeline_splits"


def _unused_in_training(settings: Job) -> Iterator[str]:
    if not settings.recomputation and not settings.layout.is_spread:
        yield "recompute_mode"
    location = settings.poptorch.get("location_optimizer", {})
    has_off_chip_memory = settings.poptorch.get("ipu_version") != SYSTEMS["c600"][1]
    if location.get("onChip", not settings.phased) and has_off_chip_memory:
        yield "offload_optimizer"
    if settings.replicas > 1 and not location.get("useReplicatedTensorSharding"):
        yield "enable_optimizer_rts"
    if not settings.popart.get("disableOptimizerStateTensorStreams"):
        yield "save_optimizer_state"
