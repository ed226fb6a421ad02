"""What a job could change when its compile runs out of room. `diagnose` and the search share this one ranking."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Callable, Mapping

import yaml

from ipuopts.compile.proportion import first_step
from ipuopts.compile.results import OUT_OF_MEMORY, STREAM_TOO_LARGE, ModelFacts, Result
from ipuopts.config import Config
from ipuopts.options.memory import EXCHANGE_TARGET
from ipuopts.options.pipeline import CHECKPOINTS, LAYERS, PLACEMENT_KEYS, SPLITS, THE_LAYERS, divided_stages
from ipuopts.rules.assembling import job_of
from ipuopts.sdk.hardware import SYSTEMS
from ipuopts.sdk.settings import ALL, DEFAULT_PROPORTION, EVERY_N

Changes = Mapping[str, Any]  # by config key

PROPORTION, MICRO_BATCH = "available_memory_proportion", "micro_batch_size"
OF_THE_MODEL = (*PLACEMENT_KEYS, MICRO_BATCH, "precision")  # no `Options` can carry these
CHANGING_RESULTS = (MICRO_BATCH, "half_partial", "precision", "output_mode")
# Shares of a tile. They are judgements, and only order the advice: nothing was measured on a compiler.
_NEAR_MISS = 0.05
_SMALL_GAIN = 0.10
_HALF = 0.5
_CONVOLUTION_KEYS = ("convolution_options.", "convolution_dithering")


@dataclass(frozen=True)
class Lever:
    """One way to need less room."""

    key: str
    effect: str
    changes: Changes = field(default_factory=dict)
    """The key's new value, and what must change with it. Empty where only the user can say."""
    reach: float = math.inf
    """The largest overshoot that it can be expected to close alone, as a share of a tile."""
    is_drastic: bool = False
    """Whether it costs more than a near miss is worth."""
    changes_results: bool = False
    share: float = 0.0
    """Of a new proportion: the full IPU's."""

    @property
    def value(self) -> str:
        """The key's new value, as YAML."""
        return as_yaml(self.changes[self.key]) if self.key in self.changes else ""

    def __str__(self) -> str:
        return f"{self.key}: {self.value}" if self.value else self.key


def as_yaml(value: object) -> str:
    """Return a value on one line, as `--set` takes it."""
    return yaml.safe_dump([value], default_flow_style=True, width=2**16).strip()[1:-1]


class Shortage:
    """One mode of a config that ran out of room, and what is known of where."""

    def __init__(self, config: Config, result: Result) -> None:
        self.job = job_of(config, config.modes[0])
        self.config, self.result = self.job.config, result
        self.model = result.model or ModelFacts()
        self.layout = self.job.layout
        self.ipus = max(self.layout.ipus, len(self.model.ipu_bytes))
        self.is_spread = self.ipus > 1 or (self.layout.key is None and bool(result.ipu))
        # Replicas are alike, so a tile of a later one stands for the same tile of the first.
        self.ipu = result.ipu % self.ipus if result.ipu is not None and self.layout.key else result.ipu

    @property
    def proportion(self) -> float:
        """That of the full IPU, or the largest where the IPU is not known."""
        shares = self.job.poptorch[PROPORTION]
        return float(max(shares.get(ipu, DEFAULT_PROPORTION) for ipu in self._suspects))

    def proportion_lever(self, share: float) -> Lever:
        """Return the lever that gives the full IPU a proportion, and leaves the others theirs."""
        where = "" if self.ipu is None else f" on IPU {self.ipu}"
        effect = f"less temporary memory for matmuls{where}; lower is not always smaller"
        return Lever(PROPORTION, effect, self._with_proportion(share), reach=self.proportion, share=share)

    def _with_proportion(self, share: float) -> Changes:
        shares = {**self.job.poptorch[PROPORTION], **dict.fromkeys(self._suspects, share)}
        if list(shares) == [0] and not self.is_spread:
            return {PROPORTION: share}
        ipus = range(max(self.ipus, max(shares) + 1))
        if len(ipus) == 1 or self.layout.key is None:
            return {PROPORTION: {f"IPU{ipu}": shares[ipu] for ipu in sorted(shares)}}
        return {PROPORTION: [shares.get(ipu, DEFAULT_PROPORTION) for ipu in ipus]}

    @property
    def _suspects(self) -> list[int]:
        return list(range(self.ipus)) if self.ipu is None else [self.ipu]

    @property
    def layers(self) -> dict[int, int]:
        """The IPU of each count of `layers_per_ipu`, by its position. Empty unless the counts are all numbers."""
        counts = self.config.layers_per_ipu
        if len(counts) < 2 or "auto" in counts or self.config.pipeline_splits:
            return {}
        stages = divided_stages(self.config.given, self.layout.path, len(counts))
        return {position: self.layout.path[stage] for position, stage in enumerate(stages)}

    @property
    def layers_here(self) -> int | None:
        """How many repeated blocks the full IPU holds, where the config says."""
        if self.ipu is None or not self.layers:
            return None
        return sum(int(self.config.layers_per_ipu[at]) for at, ipu in self.layers.items() if ipu == self.ipu)

    @property
    def has_optimizer_state(self) -> bool:
        is_plain_sgd = str(self.config.given.get("optimizer")).startswith("sgd") and not self.config.momentum
        return self.job.training and not is_plain_sgd


def _proportion(shortage: Shortage) -> Lever | None:
    share = first_step(shortage.proportion, shortage.result.overshoot)
    return None if share is None or shortage.result.is_ruled_out else shortage.proportion_lever(share)


def _sharding(shortage: Shortage) -> Lever | None:
    is_sharded = shortage.job.poptorch.get("location_optimizer", {}).get("useReplicatedTensorSharding")
    if not shortage.has_optimizer_state or shortage.job.replicas == 1 or is_sharded:
        return None
    return _switch("enable_optimizer_rts", True)


def _offloading(shortage: Shortage) -> Lever | None:
    job = shortage.job
    is_on_chip = job.poptorch.get("location_optimizer", {}).get("onChip", not job.phased)
    has_off_chip_memory = job.poptorch.get("ipu_version") != SYSTEMS["c600"][1]
    if not shortage.has_optimizer_state or not is_on_chip or not has_off_chip_memory:
        return None
    return _switch("offload_optimizer", True)


def _exchange(shortage: Shortage) -> Lever | None:
    if shortage.job.popart.get("engineOptions", {}).get(EXCHANGE_TARGET) == "memory":
        return None
    return _switch("exchange_memory_target", "memory", reach=_SMALL_GAIN)


def _dithering(shortage: Shortage) -> Lever | None:
    has_convolutions = shortage.model.has_convolutions
    if has_convolutions is None:
        given = shortage.config.given
        has_convolutions = given.get("disable_stable_batchnorm") or any(k.startswith(_CONVOLUTION_KEYS) for k in given)
    if not has_convolutions or shortage.job.popart.get("convolutionOptions", {}).get("enableConvDithering"):
        return None
    return _switch("convolution_dithering", True, reach=_SMALL_GAIN)


def _io_tiles(shortage: Shortage) -> Lever | None:
    if not shortage.job.io_tiles or shortage.job.overlap:
        return None
    return _switch("num_io_tiles", 0, reach=_SMALL_GAIN)


def _recomputation(shortage: Shortage) -> Lever | None:
    if not shortage.job.training or shortage.job.recomputation or shortage.is_spread:
        return None
    return _switch("recompute_mode", "auto")


def _checkpoints(shortage: Shortage) -> Lever | None:
    """A pipeline always recomputes, but a whole stage at once unless it has checkpoints."""
    job, config = shortage.job, shortage.config
    is_pipeline = job.training and job.pipelined and shortage.is_spread
    if not is_pipeline or config.checkpoint_modules or shortage.layers_here in (0, 1):
        return None
    return Lever(CHECKPOINTS, _EFFECTS[CHECKPOINTS], {CHECKPOINTS: [THE_LAYERS]} if config.layers_per_ipu else {})


def _split(shortage: Shortage) -> Lever | None:
    if shortage.layers_here == 0:
        effect = (
            f"IPU {shortage.ipu} holds no layers, only what lies around them: pin some of that to another IPU, "
            "or divide its largest matmul with poptorch.serializedMatMul"
        )
        return Lever("pinned_modules", effect, is_drastic=True)
    key = LAYERS if shortage.config.layers_per_ipu and not shortage.config.pipeline_splits else SPLITS
    changes = shortage.model.best_split if shortage.result.is_ruled_out else None
    if changes and all(shortage.config.to_dict().get(name) == value for name, value in changes.items()):
        changes = None  # it is the config's own
    changes = changes or _one_layer_moved(shortage) or _one_split_moved(shortage)
    if changes:
        return Lever(key, f"moves work off IPU {shortage.ipu}", changes, is_drastic=True)
    return Lever(key, _EFFECTS[SPLITS] if shortage.is_spread else "spread the model over more IPUs", is_drastic=True)


def _one_layer_moved(shortage: Shortage) -> Changes:
    counts, loads = list(shortage.config.layers_per_ipu), shortage.model.ipu_bytes
    givers = [at for at, ipu in shortage.layers.items() if ipu == shortage.ipu and counts[at]]
    takers = [at for at, ipu in shortage.layers.items() if ipu != shortage.ipu]
    if not givers or not takers:
        return {}

    def fullness(at: int) -> tuple[int, bool, int]:
        ipu = shortage.layers[at]  # without a bound, IPU 0 counts as full: the embeddings are there
        return loads[ipu] if ipu < len(loads) else 0, ipu == 0, int(counts[at])

    giver, taker = givers[-1], min(takers, key=fullness)
    counts[giver], counts[taker] = int(counts[giver]) - 1, int(counts[taker]) + 1
    return {LAYERS: counts}


def _one_split_moved(shortage: Shortage) -> Changes:
    """Hand the full stage's first or last block to the emptier of its neighbours."""
    splits, path, loads = list(shortage.config.pipeline_splits), shortage.layout.path, shortage.model.ipu_bytes
    if shortage.ipu not in path or len(path) != len(splits) + 1 or len(loads) <= max(path):
        return {}
    stage, moves = path.index(shortage.ipu), []
    for at, step, neighbour in ((stage - 1, 1, stage - 1), (stage, -1, stage + 1)):
        name = shortage.model.block_beside(splits[at], step) if 0 <= at < len(splits) else None
        if name is not None and name not in splits:
            moves.append((loads[path[neighbour]], [*splits[:at], name, *splits[at + 1 :]]))
    return {SPLITS: min(moves)[1]} if moves else {}


def _micro_batch(shortage: Shortage) -> Lever | None:
    job, size = shortage.job, shortage.config.micro_batch_size
    if size == 1:
        return None
    key, count = ("gradient_accumulation", job.accumulation)
    if not job.training:
        key, count = "device_iterations", job.iterations
    overshoot = shortage.result.overshoot
    largest = size - 1 if overshoot is not None and overshoot <= _NEAR_MISS else size // 2
    smaller = next(one for one in range(largest, 0, -1) if size * count % one == 0)
    changes = {MICRO_BATCH: smaller, key: size * count // smaller}
    effect = f"{_EFFECTS[MICRO_BATCH]}; with {key}: {changes[key]}, the batch stays"
    # Batch norm takes its statistics from a micro batch, and a sum grows with the number of them.
    is_felt = job.training and (shortage.model.has_batch_norm or shortage.config.reduction_type == "sum")
    return Lever(MICRO_BATCH, effect, changes, is_drastic=True, changes_results=is_felt)


def _half_partials(shortage: Shortage) -> Lever | None:
    if shortage.job.popart.get("partialsTypeMatMuls") == "half" or shortage.config.precision == "32.32":
        return None
    return None if shortage.result.is_ruled_out else _switch("half_partial", True, reach=_HALF, changes_results=True)


def _precision(shortage: Shortage) -> Lever | None:
    if shortage.config.precision not in ("16.32", "32.32"):
        return None
    return _switch("precision", "16.16", is_drastic=True, changes_results=True)


def _buffering(shortage: Shortage) -> Lever | None:
    return _switch("buffering_depth", 1) if shortage.job.popart.get("defaultBufferingDepth", 1) > 1 else None


def _outputs(shortage: Shortage) -> Lever | None:
    job = shortage.job
    if job.output_mode not in (ALL, EVERY_N) or job.iterations * job.accumulation == 1:
        return None
    return _switch("output_mode", "final", changes_results=True)


def _switch(key: str, value: object, **traits: Any) -> Lever:
    return Lever(key, _EFFECTS[key], {key: value}, **traits)


_EFFECTS = {
    PROPORTION: "less temporary memory for matmuls; lower is not always smaller",
    "enable_optimizer_rts": "shards optimizer state over the replicas",
    "offload_optimizer": "keeps optimizer state off the chip",
    "exchange_memory_target": "smaller, slower exchange code",
    "convolution_dithering": "spreads convolutions over different tiles",
    "num_io_tiles": "gives the IO tiles back to the model",
    "recompute_mode": "recomputes activations instead of keeping them",
    CHECKPOINTS: "a stage recomputes one layer at a time, and not all at once",
    SPLITS: "move layers off the full IPU, or spread a replica over more IPUs",
    MICRO_BATCH: "fewer samples at once",
    "half_partial": "partial sums take half the room, in a float16 model",
    "precision": "halves the weights, if the model follows it",
    "buffering_depth": "each stream holds one batch",
    "output_mode": "returns only the last batch's outputs",
}
# What costs the least speed comes first, and what changes the results last.
_RANKING: dict[str, dict[str, Callable[[Shortage], Lever | None]]] = {
    OUT_OF_MEMORY: {
        PROPORTION: _proportion,
        "enable_optimizer_rts": _sharding,
        "offload_optimizer": _offloading,
        "exchange_memory_target": _exchange,
        "convolution_dithering": _dithering,
        "num_io_tiles": _io_tiles,
        "recompute_mode": _recomputation,
        CHECKPOINTS: _checkpoints,
        SPLITS: _split,
        MICRO_BATCH: _micro_batch,
        "half_partial": _half_partials,
        "precision": _precision,
    },
    STREAM_TOO_LARGE: {"buffering_depth": _buffering, MICRO_BATCH: _micro_batch, "output_mode": _outputs},
}


def every_lever(outcome: str) -> list[Lever]:
    """Return what can help with an outcome, in order, where nothing is known of the job."""
    return [Lever(key, _EFFECTS[key]) for key in _RANKING.get(outcome, ())]


def levers_left(shortage: Shortage) -> list[Lever]:
    """Return the levers that suit the job and that it has not used, by a named option or a raw key, in order."""
    levers = (lever(shortage) for lever in _RANKING.get(shortage.result.outcome, {}).values())
    return [lever for lever in levers if lever is not None]


def advice(config: Config | None, result: Result) -> list[Lever]:
    """Return the levers that are worth a compile: none too weak for the overshoot, and none too dear for it."""
    if config is None or result.outcome not in _RANKING:
        return every_lever(result.outcome)
    levers, overshoot = levers_left(Shortage(config, result)), result.overshoot
    if overshoot is None:
        return levers
    levers = [lever for lever in levers if lever.reach >= overshoot]
    mild = [lever for lever in levers if not lever.is_drastic and not lever.changes_results]
    return mild if overshoot <= _NEAR_MISS and mild else levers
