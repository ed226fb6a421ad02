"""What a config could still change when its compile runs out of room."""

from __future__ import annotations

from typing import Iterator, NamedTuple

from ipuopts.checker.effective import EffectiveSettings
from ipuopts.checker.examine import examine
from ipuopts.compile.results import OUT_OF_MEMORY, STREAM_TOO_LARGE
from ipuopts.config import Config
from ipuopts.options.memory import EXCHANGE_TARGET
from ipuopts.sdk.hardware import SYSTEMS
from ipuopts.sdk.settings import ALL, EVERY_N

_DEFAULT_PROPORTION = 0.6  # PopLibs' own


class Lever(NamedTuple):
    """`value` is YAML text, or empty where only the model's author can choose it."""

    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}: {self.value}" if self.value else self.key


def levers_for(outcome: str, config: Config) -> list[Lever]:
    """Return the levers not yet used, by a named option or a raw key, with the least disruptive first."""
    find = {OUT_OF_MEMORY: _for_tiles, STREAM_TOO_LARGE: _for_streams}.get(outcome)
    return list(find(examine(config, config.modes[0]).settings)) if find else []


def _for_tiles(settings: EffectiveSettings) -> Iterator[Lever]:
    proportions = settings.poptorch["available_memory_proportion"].values()
    if min(proportions, default=_DEFAULT_PROPORTION) >= _DEFAULT_PROPORTION:
        yield Lever("available_memory_proportion", "0.2", "less temporary memory for matmuls and convolutions")
    if settings.popart.get("partialsTypeMatMuls") != "half" and settings.config.precision != "32.32":
        yield Lever("half_partial", "true", "partial sums take half the room, in a float16 model")
    if settings.training:
        yield from _for_training(settings)
    if settings.popart.get("engineOptions", {}).get(EXCHANGE_TARGET) != "memory":
        yield Lever("exchange_memory_target", "memory", "smaller, slower exchange code")
    if not settings.popart.get("convolutionOptions", {}).get("enableConvDithering"):
        yield Lever("convolution_dithering", "true", "spreads convolutions over different tiles")
    if settings.io_tiles:
        yield Lever("num_io_tiles", "0", "gives the IO tiles back to the model; IO no longer overlaps compute")
    yield from _smaller_batch(settings, "fewer live activations")
    if settings.config.precision in ("16.32", "32.32"):
        yield Lever("precision", "16.16", "halves the weights, if the model function follows it")
    yield Lever(
        settings.layout.key or "pipeline_splits", "", "spread a replica over more IPUs, or move layers between them"
    )


def _for_training(settings: EffectiveSettings) -> Iterator[Lever]:
    if not settings.recomputation and not settings.layout.is_spread:
        yield Lever("recompute_mode", "auto", "recomputes activations instead of keeping them")
    location = settings.poptorch.get("location_optimizer", {})
    has_off_chip_memory = settings.poptorch.get("ipu_version") != SYSTEMS["c600"][1]
    if location.get("onChip", not settings.phased) and has_off_chip_memory:
        yield Lever("offload_optimizer", "true", "keeps optimizer state off the chip")
    if settings.replicas > 1 and not location.get("useReplicatedTensorSharding"):
        yield Lever("enable_optimizer_rts", "true", f"shards optimizer state over {settings.replicas} replicas")
    if not settings.popart.get("disableOptimizerStateTensorStreams"):
        yield Lever("save_optimizer_state", "false", "drops the state's streams; checkpoints then lack momentum")


def _for_streams(settings: EffectiveSettings) -> Iterator[Lever]:
    if settings.output_mode in (ALL, EVERY_N) and settings.iterations * settings.accumulation > 1:
        yield Lever("output_mode", "final", "returns only the last batch's outputs")
    if settings.popart.get("defaultBufferingDepth", 1) > 1:
        yield Lever("buffering_depth", "1", "each stream holds one batch")
    yield from _smaller_batch(settings, "each transfer is smaller")


def _smaller_batch(settings: EffectiveSettings, effect: str) -> Iterator[Lever]:
    if settings.config.micro_batch_size > 1:
        yield Lever("micro_batch_size", str(settings.config.micro_batch_size // 2), effect)
