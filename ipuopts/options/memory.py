"""Memory"""

from __future__ import annotations

from typing import Any

from ipuopts.options.schema.kinds import BOOL, Choice, Int
from ipuopts.options.schema.maps import Fields
from ipuopts.options.schema.option import TRAINING_ONLY, Alias, Option
from ipuopts.options.schema.plan import Plan
from ipuopts.options.schema.structures import Proportions
from ipuopts.sdk.popart_keys import ENUMS
from ipuopts.sdk.settings import LOCATIONS, Settings

EXCHANGE_TARGET = "opt.internalExchangeOptimisationTarget"
MERGE_FLAGS = (
    "replicatedCollectivesSettings.prepareScheduleForMergingCollectives",
    "replicatedCollectivesSettings.mergeAllReduceCollectives",
)
LOCATION_FIELDS = {
    "on_chip": "onChip",
    "replicated_tensor_sharding": "useReplicatedTensorSharding",
    "min_elements_for_off_chip": "minElementsForOffChip",
    "min_elements_for_sharding": "minElementsForReplicatedTensorSharding",
    "io_tiles_to_load": "useIOTilesToLoad",
    "io_tiles_to_store": "useIOTilesToStore",
}
_LOCATION = Fields(**{name: Int() if name.startswith("min") else BOOL for name in LOCATION_FIELDS})
_LOCATION_OPTIONS = {setting: setting.partition("_")[2] + "_location" for setting in LOCATIONS}
_EXCHANGE_TARGETS = Choice("cycles", "balanced", "memory")

available_memory_proportion = Option(
    Proportions(),
    "The share of tile memory that matmuls and convolutions may use for temporary values. One value serves every "
    "IPU of a replica.",
    default=(),
    aliases=("matmul_proportion",),
)
recompute_mode = Option(
    Choice("none", "auto", "manual", also={"off": "none", "false": "none"}),
    "Recompute activations on one IPU: at points that PopART picks, or between the model's own checkpoints. "
    "A pipeline always recomputes.",
    default="none",
    scope=TRAINING_ONLY,
    replaces=("popart.autoRecomputation", "popart.explicitRecomputation"),
)
offload_optimizer = Option(
    BOOL,
    "Keep optimizer state in off-chip memory.",
    default=False,
    scope=TRAINING_ONLY,
    aliases=("optimizer_state_offchip", Alias("state_onchip", lambda raw: not BOOL.parse(raw))),
    replaces=("optimizer_location.on_chip",),
)
enable_optimizer_rts = Option(
    BOOL,
    "Shard optimizer state over the replicas of one process (replicated tensor sharding).",
    default=False,
    scope=TRAINING_ONLY,
    aliases=("replicated_tensor_sharding", "enable_rts", Alias("rts", weak=True)),
    replaces=("optimizer_location.replicated_tensor_sharding",),
)
exchange_memory_target = Option(
    _EXCHANGE_TARGETS,
    "What Poplar optimises its exchange code for.",
    replaces=(f"engine_options.{EXCHANGE_TARGET}",),
)
num_io_tiles = Option(
    Int(rule="io-tiles-range", expected="0, or an even number from 32 to 192"),
    "Tiles that are set aside to move data while the others compute. With any, tuning chooses buffering depth 3, "
    "and sharded execution where that ends no pipeline.",
    default=0,
    replaces=("popart.numIOTiles",),
)
buffering_depth = Option(
    Int(min=1, max=2**32 - 1, rule="buffering-depth-zero"),
    "Batches that each stream fetches ahead.",
    default=1,
    sets="defaultBufferingDepth",
    aliases=(Alias("prefetch_depth", weak=True),),
    replaces=("popart.defaultPrefetchBufferingDepth",),
)
merge_collectives = Option(
    BOOL,
    "Merge the gradient all-reduces into fewer, larger ones. Tuning turns it on.",
    scope=TRAINING_ONLY,
    replaces=tuple(f"popart.{flag}" for flag in MERGE_FLAGS),
)
save_optimizer_state = Option(
    BOOL,
    "Keep the streams that copy optimizer state to the host. false saves memory, and checkpoints then lack momentum.",
    scope=TRAINING_ONLY,
    replaces=("popart.disableOptimizerStateTensorStreams",),
)
activation_location = Option(_LOCATION, "Where activations are stored.")
weight_location = Option(_LOCATION, "Where weights are stored.")
optimizer_location = Option(
    _LOCATION,
    "Where optimizer state is stored; offload_optimizer and enable_optimizer_rts are short for two of its fields.",
    scope=TRAINING_ONLY,
)
accumulator_location = Option(_LOCATION, "Where gradient accumulators are stored.", scope=TRAINING_ONLY)


def add_to_plan(plan: Plan) -> None:
    values = plan.values
    shares = values.get("available_memory_proportion")
    if shares:
        if isinstance(shares, tuple):
            by_ipu = dict(enumerate(shares * plan.layout.ipus if len(shares) == 1 else shares))
        else:
            by_ipu = {int(ipu[3:]): share for ipu, share in shares.items()}
        plan.put("available_memory_proportion", "available_memory_proportion", by_ipu)
    if values.get("recompute_mode", "none") != "none" and not plan.layout.is_spread:
        method = "Standard" if values["recompute_mode"] == "auto" else "RecomputeAll"
        plan.put("recompute_mode", "explicitRecomputation", True)
        plan.put("recompute_mode", "autoRecomputation", ENUMS["RecomputationType"].index(method))
    if "exchange_memory_target" in values:
        plan.merge("exchange_memory_target", "engineOptions", EXCHANGE_TARGET, values["exchange_memory_target"])
    if values.get("num_io_tiles"):
        plan.put("num_io_tiles", "numIOTiles", values["num_io_tiles"])
    if "merge_collectives" in values:
        for flag in MERGE_FLAGS:
            plan.put("merge_collectives", flag, values["merge_collectives"])
    if "save_optimizer_state" in values:
        plan.put("save_optimizer_state", "disableOptimizerStateTensorStreams", not values["save_optimizer_state"])
    _plan_locations(plan)


def _plan_locations(plan: Plan) -> None:
    values = plan.values
    if "offload_optimizer" in values:
        plan.merge("offload_optimizer", "location_optimizer", "onChip", int(not values["offload_optimizer"]))
    if "enable_optimizer_rts" in values:
        sharded = int(values["enable_optimizer_rts"])
        plan.merge("enable_optimizer_rts", "location_optimizer", "useReplicatedTensorSharding", sharded)
    for setting, name in _LOCATION_OPTIONS.items():
        for key, field, value in plan.under(name):
            plan.merge(key, setting, LOCATION_FIELDS[field], int(value))


def recover(left: Settings, values: dict[str, Any]) -> None:
    shares = left.poptorch.get("available_memory_proportion")
    if shares:
        # A list of one would be repeated over the layout, so only a longer one is exact.
        is_list = len(shares) > 1 and set(shares) == set(range(len(shares)))
        values["available_memory_proportion"] = [shares[ipu] for ipu in sorted(shares)] if is_list else shares
    if "numIOTiles" in left.poptorch:
        values["num_io_tiles"] = left.poptorch["numIOTiles"]
    engine = dict(left.popart.get("engineOptions", {}))
    if engine.get(EXCHANGE_TARGET) in _EXCHANGE_TARGETS.names:
        values["exchange_memory_target"] = engine.pop(EXCHANGE_TARGET)
        left.popart["engineOptions"] = engine
    if all(left.popart.get(flag) is True for flag in MERGE_FLAGS):
        values["merge_collectives"] = True
        left.popart = {key: value for key, value in left.popart.items() if key not in MERGE_FLAGS}
    if isinstance(left.popart.get("disableOptimizerStateTensorStreams"), bool):
        values["save_optimizer_state"] = not left.popart.pop("disableOptimizerStateTensorStreams")
    for setting, name in _LOCATION_OPTIONS.items():
        location = left.poptorch.get(setting, {})
        values.update({f"{name}.{field}": location[key] for field, key in LOCATION_FIELDS.items() if key in location})
    if "optimizer_location.on_chip" in values:
        values["offload_optimizer"] = not values.pop("optimizer_location.on_chip")
    if "optimizer_location.replicated_tensor_sharding" in values:
        values["enable_optimizer_rts"] = values.pop("optimizer_location.replicated_tensor_sharding")
