"""Memory and tensor locations"""

from __future__ import annotations

from typing import Any, Iterator, Mapping

from ipuopts.checker.effective import EffectiveSettings
from ipuopts.checker.rules.rule import Finding, Findings, rule
from ipuopts.config.internal import application_value
from ipuopts.diagnostics import ERROR, NOTE, TRAIN, WARNING
from ipuopts.fixes import advice, set_key
from ipuopts.options.memory import LOCATION_FIELDS
from ipuopts.sdk.hardware import TILES
from ipuopts.sdk.settings import LOCATIONS, is_io_tile_count
from ipuopts.wording import counted, listed, shown

_SHARES = "available_memory_proportion"


def _locations(settings: EffectiveSettings) -> Iterator[tuple[str, str, Mapping[str, Any]]]:
    for setting in LOCATIONS:
        if setting in settings.poptorch:
            yield setting, setting.partition("_")[2], settings.poptorch[setting]


def _field_key(settings: EffectiveSettings, setting: str, field: str) -> str:
    name = next((name for name, known in LOCATION_FIELDS.items() if known == field), field)
    return settings.plan.entries_written.get(f"{setting}.{field}", f"{setting.partition('_')[2]}_location.{name}")


@rule(
    "memory-proportion-key",
    ERROR,
    source="poptorch:python/options.py:1447",
    bad="available_memory_proportion: {first: 0.2}",
    good="available_memory_proportion: {IPU0: 0.2}",
)
def _proportion_key(settings: EffectiveSettings) -> Findings:
    """Memory proportions are keyed by IPU0, IPU1 and so on, counted within a replica."""
    for ipu in settings.poptorch[_SHARES]:
        if not isinstance(ipu, int) or ipu < 0:
            yield Finding(
                f"there is no IPU {shown(ipu)} to give a memory proportion", _SHARES, fix=advice("count IPUs from IPU0")
            )


@rule(
    "memory-proportion-range",
    ERROR,
    source="popart:willow/src/builder.cpp:1782",
    bad="available_memory_proportion: 20",
    good="available_memory_proportion: 0.2",
)
def _proportion_range(settings: EffectiveSettings) -> Findings:
    """A proportion is above 0 and at most 1. The setter does not check; the first matmul on that IPU does."""
    if not settings.has_untyped_values:
        return
    for ipu, share in settings.poptorch[_SHARES].items():
        is_unused = settings.layout.key is not None and ipu not in settings.layout.path
        if not isinstance(share, (int, float)) or not (0 < share <= 1 or is_unused):
            message = f"the memory proportion of IPU {ipu} must be above 0 and at most 1, not {shown(share)}"
            yield Finding(message, _SHARES, fix=set_key(_SHARES, 0.6))


@rule(
    "memory-proportion-unused-ipu",
    WARNING,
    source="poptorch:popart_compiler/source/Compiler.cpp:124",
    bad="ipus_per_replica: 1, available_memory_proportion: [0.1, 0.2]",
    good="available_memory_proportion: 0.1",
)
def _proportion_unused(settings: EffectiveSettings) -> Findings:
    """IPUs are counted within one replica. A proportion for any other is ignored."""
    shares = settings.poptorch[_SHARES]
    if shares and settings.knows_layout():
        unused = [ipu for ipu in shares if isinstance(ipu, int) and ipu >= settings.layout.ipus]
        if unused:
            ipus = counted(settings.layout.ipus, "IPU")
            message = f"a replica has {ipus}, so there is no IPU {listed(unused[:8], 'or')} to take a memory proportion"
            kept = [shares.get(ipu, 0.6) for ipu in range(settings.layout.ipus)]
            yield Finding(message, _SHARES, settings.layout.key, fix=set_key(_SHARES, kept))


@rule(
    "memory-proportion-missing-ipu",
    WARNING,
    source="poptorch:popart_compiler/source/Compiler.cpp:126",
    bad="ipus_per_replica: 4, execution: sharded, available_memory_proportion: [0.1, 0.2]",
    good="available_memory_proportion: [0.1, 0.2, 0.2, 0.2]",
)
def _proportion_missing(settings: EffectiveSettings) -> Findings:
    """An IPU without a proportion keeps the default of 0.6. That is legal; a short list is likely a slip, and a
    map that names some IPUs is only noted."""
    shares = settings.poptorch[_SHARES]
    if shares and settings.knows_layout():
        missing = sorted({ipu for ipu in settings.layout.path if ipu not in shares})
        if missing:
            without = f"IPU {missing[0]} has" if len(missing) == 1 else f"IPUs {listed(missing[:8])} have"
            message = f"{without} no memory proportion, so the default of 0.6 applies there"
            fix = set_key(_SHARES, [shares.get(ipu, 0.6) for ipu in range(settings.layout.ipus)])
            yield Finding(
                message,
                _SHARES,
                settings.layout.key,
                fix=fix,
                severity=WARNING if isinstance(settings.given.get(_SHARES), tuple) else NOTE,
            )


@rule(
    "io-tiles-range",
    ERROR,
    source="poptorch:python/options.py:616",
    firm=True,
    bad="num_io_tiles: 16",
    good="num_io_tiles: 32",
)
def _io_tiles(settings: EffectiveSettings) -> Findings:
    """PopTorch's numIOTiles takes an even number from 32 to 192. With num_io_tiles: 0, it is not called."""
    tiles = settings.poptorch.get("numIOTiles")
    if tiles is not None and not is_io_tile_count(tiles):
        message = f"num_io_tiles must be 0 or an even number from 32 to 192, not {tiles}"
        yield Finding(message, "num_io_tiles", fix=set_key("num_io_tiles", min(192, max(32, tiles + tiles % 2))))


@rule(
    "io-tiles-raw-range",
    ERROR,
    source="popart:willow/src/popx/irlowering.cpp:2930",
    bad="sdk: 3.3, popart.numIOTiles: 256",
    good="sdk: 3.4",
)
def _raw_io_tiles(settings: EffectiveSettings) -> Findings:
    """PopART takes an even number of IO tiles from 32 up to one less than the chip has. Up to SDK 3.3 it also
    stops at 192. The small IPU Model has 4 tiles, and so takes none."""
    if settings.io_tiles and settings.ipu_model and settings.ipu_model_variable() == "POPTORCH_SMALL_IPU_MODEL":
        key = settings.key("numIOTiles")
        yield Finding(
            f"the small IPU Model has 4 tiles, too few for {settings.io_tiles} IO tiles", key, fix=set_key(key, 0)
        )
    tiles = settings.popart.get("numIOTiles")
    if tiles:
        release = (settings.context.installed_sdk or settings.fact("sdk") or "3.4") if tiles > 192 else "3.4"
        most = 192 if release < "3.4" else TILES.get(settings.poptorch.get("ipu_version", 2), TILES[2]) - 2
        if tiles % 2 or not 32 <= tiles <= most:
            message = f"numIOTiles must be an even number from 32 to {most}, not {tiles}"
            fix = set_key("popart.numIOTiles", min(most, max(32, tiles + tiles % 2)))
            yield Finding(message, "popart.numIOTiles", "sdk" if most == 192 else None, fix=fix)


@rule(
    "io-tile-location-without-tiles",
    WARNING,
    source="popart:willow/src/transforms/streamingmemoryopinserter.cpp:1500",
    bad="weight_location: {on_chip: false, io_tiles_to_load: true}",
    good="num_io_tiles: 32",
)
def _location_tiles(settings: EffectiveSettings) -> Findings:
    """Without IO tiles, loads and stores fall back to compute tiles."""
    for setting, name, location in _locations(settings):
        for field in ("useIOTilesToLoad", "useIOTilesToStore"):
            if location.get(field) and not settings.io_tiles:
                message = f"the {name} location asks for IO tiles, and there are none"
                yield Finding(
                    message, _field_key(settings, setting, field), "num_io_tiles", fix=set_key("num_io_tiles", 32)
                )


@rule(
    "sharding-without-replicas",
    WARNING,
    source="popart:willow/src/transforms/streamingmemoryopinserter.cpp:2480",
    mode=TRAIN,
    bad="enable_optimizer_rts: true",
    good="replicas: 2",
)
def _sharding(settings: EffectiveSettings) -> Findings:
    """Tensors are sharded over the replicas of one process. With one, sharding is off, and PopART warns for each
    tensor."""
    for setting, name, location in _locations(settings):
        if location.get("useReplicatedTensorSharding") and settings.replicas == 1 and name != "activation":
            key = _field_key(settings, setting, "useReplicatedTensorSharding")
            yield Finding(
                f"{name} sharding does nothing with 1 replica in a process", key, "replicas", fix=set_key(key, False)
            )


@rule(
    "sharding-activations",
    WARNING,
    source="popart:willow/src/transforms/streamingmemoryopinserter.cpp:2457",
    bad="replicas: 2, activation_location.replicated_tensor_sharding: true",
    good="activation_location.replicated_tensor_sharding: false",
)
def _sharded_activations(settings: EffectiveSettings) -> Findings:
    """Activations differ between replicas, so they are never sharded."""
    if "location_activation" in settings.poptorch and settings.poptorch["location_activation"].get(
        "useReplicatedTensorSharding"
    ):
        key = "activation_location.replicated_tensor_sharding"
        yield Finding("sharding is ignored for activations", key, fix=set_key(key, False))


@rule(
    "accumulator-thresholds-unread",
    WARNING,
    source="popart:willow/src/transforms/streamingmemoryopinserter.cpp:2421",
    bad="accumulator_location.min_elements_for_off_chip: 64",
    good="accumulator_location.min_elements_for_off_chip: null, accumulator_location.on_chip: false",
)
def _thresholds(settings: EffectiveSettings) -> Findings:
    """PopART does not read the size thresholds of the accumulator location."""
    for field in settings.poptorch.get("location_accumulator", ()):
        if str(field).startswith("minElements"):
            key = _field_key(settings, "location_accumulator", field)
            yield Finding(f"{field} is ignored for accumulators", key, fix=settings.drop(key))


@rule(
    "optimizer-location-combined-sgd",
    WARNING,
    source="popart:willow/src/transforms/streamingmemoryopinserter.cpp:2412",
    mode=TRAIN,
    bad="optimizer: sgd_combined, gradient_accumulation: 8, offload_optimizer: true",
    good="optimizer: sgd",
)
def _combined_sgd(settings: EffectiveSettings) -> Findings:
    """Combined SGD keeps its state in the accumulator. While it accumulates, the accumulator's location decides."""
    location, accumulator = (
        settings.poptorch.get("location_optimizer", {}),
        settings.poptorch.get("location_accumulator", {}),
    )
    for field, asked, accumulator_key in (
        ("onChip", False, "accumulator_location.on_chip"),
        ("useReplicatedTensorSharding", True, "accumulator_location.replicated_tensor_sharding"),
    ):
        is_lost = location.get(field) == asked and accumulator.get(field) != asked and settings.accumulation > 1
        if is_lost and settings.fact("optimizer") == "sgd_combined":
            key = _field_key(settings, "location_optimizer", field)
            message = f"{key} does nothing for sgd_combined with accumulation {settings.accumulation}"
            yield Finding(message, key, "optimizer", fix=[set_key("optimizer", "sgd"), set_key(accumulator_key, asked)])


@rule(
    "phased-location-stays-on-chip",
    WARNING,
    source="poptorch:popart_compiler/source/Compiler.cpp:626",
    bad="execution: serial_phased, execution_phases: [a, b], weight_location.min_elements_for_off_chip: 8",
    good="weight_location.on_chip: false",
)
def _phased_location(settings: EffectiveSettings) -> Findings:
    """Phased execution keeps tensors off chip by default. Any field of a location takes that default away."""
    if not settings.phased:
        return
    for setting, name, location in _locations(settings):
        if location and "onChip" not in location:
            message = f"the {name} location is given without on_chip, so it loses phased execution's off-chip default"
            yield Finding(
                message,
                _field_key(settings, setting, next(iter(location))),
                fix=set_key(f"{name}_location.on_chip", False),
            )


@rule("no-off-chip-memory", WARNING, bad="system: c600, offload_optimizer: true", good="offload_optimizer: false")
def _off_chip(settings: EffectiveSettings) -> Findings:
    """A C600 card has no memory off the chip."""
    if settings.given.get("system") != "c600":
        return
    for setting, name, location in _locations(settings):
        if location.get("onChip") == 0:
            key = _field_key(settings, setting, "onChip")
            yield Finding(
                f"{key} puts {name} tensors off chip, where a c600 has no memory", key, "system", fix=settings.drop(key)
            )


@rule(
    "optimizer-state-not-saved",
    NOTE,
    source="popart:willow/src/ir.cpp:2754",
    mode=TRAIN,
    on="disableOptimizerStateTensorStreams",
    bad="replicas: 1, checkpoint_output_dir: out",
    good="save_optimizer_state: true",
)
def _state_not_saved(settings: EffectiveSettings) -> Findings:
    """To save memory, the default tuning drops the streams that copy the optimizer's state to the host. state_dict()
    then leaves that state out in silence, and a resumed run starts without momentum. This is a warning if the config
    has checkpoint_output_dir, and is not reported once it states save_optimizer_state or tuning: standard."""
    key = settings.key("disableOptimizerStateTensorStreams")
    is_chosen = key == "save_optimizer_state" and key in settings.given and not settings.is_tuned(key)
    if not settings.popart["disableOptimizerStateTensorStreams"] or is_chosen:
        return
    message = "the optimizer's state is never copied to the host, so checkpoints lack momentum"
    fixes = [set_key(key, key == "save_optimizer_state")]
    if settings.is_tuned(key):
        message = "the reference tuning keeps the optimizer's state on the IPU, so checkpoints lack momentum"
        if settings.is_tuned("output_mode"):
            message += "; it also sums the outputs of a step"
        fixes.append(set_key("tuning", "standard"))
    if application_value(settings.config, "checkpoint_output_dir"):
        yield Finding(message, key, "checkpoint_output_dir", fix=fixes, severity=WARNING)
    else:
        yield Finding(message, key, fix=fixes)


@rule(
    "buffering-depth-zero",
    ERROR,
    source="popart:willow/src/sessionoptions.cpp:223",
    bad="popart.defaultBufferingDepth: 0",
    good="popart.defaultBufferingDepth: 1",
)
def _depth_zero(settings: EffectiveSettings) -> Findings:
    """The buffering depth is how many batches each input and output stream holds, so it is at least 1."""
    setting = _depth_setting(settings)
    if settings.popart.get(setting) == 0:
        yield Finding(
            f"{setting} must be at least 1, not 0", settings.key(setting), fix=set_key(settings.key(setting), 1)
        )


def _depth_setting(settings: EffectiveSettings) -> str:
    return (
        "defaultPrefetchBufferingDepth"
        if "defaultPrefetchBufferingDepth" in settings.popart
        else "defaultBufferingDepth"
    )


@rule(
    "buffering-depth-deprecated",
    WARNING,
    source="popart:willow/src/sessionoptions.cpp:197",
    on="defaultPrefetchBufferingDepth",
    bad="popart.defaultPrefetchBufferingDepth: 3",
    good="popart.defaultPrefetchBufferingDepth: null, buffering_depth: 3",
)
def _depth_deprecated(settings: EffectiveSettings) -> Findings:
    """defaultPrefetchBufferingDepth still works, but PopART warns of it, and it overrides buffering_depth."""
    key = settings.key("defaultPrefetchBufferingDepth")
    message = "defaultPrefetchBufferingDepth is deprecated, and overrides defaultBufferingDepth"
    yield Finding(
        message,
        key,
        fix=set_key("buffering_depth", settings.popart["defaultPrefetchBufferingDepth"] or 1) + settings.drop(key),
    )


@rule(
    "buffering-depth-host-rearrange",
    WARNING,
    source="popart:willow/src/sessionoptions.cpp:217",
    bad="buffering_depth: 3, popart.rearrangeStreamsOnHost: true",
    good="popart.rearrangeStreamsOnHost: false",
)
def _depth_rearranged(settings: EffectiveSettings) -> Findings:
    """A stream that the host rearranges gets one buffer, whatever the depth."""
    for flag, streams in (("rearrangeStreamsOnHost", "inputs"), ("rearrangeAnchorsOnHost", "outputs")):
        if settings.popart.get(flag) and settings.popart.get(_depth_setting(settings), 1) > 1:
            message = (
                f"{flag} cuts the buffering depth of {streams} from {settings.popart[_depth_setting(settings)]} to 1"
            )
            yield Finding(
                message,
                settings.key(flag),
                settings.key(_depth_setting(settings)),
                fix=set_key(f"popart.{flag}", False),
            )
