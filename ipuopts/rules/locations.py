"""Tensor locations and streams"""

from __future__ import annotations

from typing import Any, Iterator, Mapping

from ipuopts.config.internal import application_value
from ipuopts.diagnostics import ERROR, NOTE, TRAIN, WARNING
from ipuopts.fixes import set_key
from ipuopts.options.memory import LOCATION_FIELDS
from ipuopts.rules.job import Job
from ipuopts.rules.rule import Finding, Findings, rule
from ipuopts.sdk.settings import LOCATIONS


def _locations(job: Job) -> Iterator[tuple[str, str, Mapping[str, Any]]]:
    """Yield each location that is set: its setting, its kind of tensor, and its fields."""
    for setting in LOCATIONS:
        if setting in job.poptorch:
            yield setting, setting.partition("_")[2], job.poptorch[setting]


def _field_key(job: Job, setting: str, field: str) -> str:
    name = next((name for name, known in LOCATION_FIELDS.items() if known == field), field)
    return job.plan.entries_written.get(f"{setting}.{field}", f"{setting.partition('_')[2]}_location.{name}")


@rule(
    "io-tile-location-without-tiles",
    WARNING,
    source="popart:willow/src/transforms/streamingmemoryopinserter.cpp:1500",
    bad="weight_location: {on_chip: false, io_tiles_to_load: true}",
    good="num_io_tiles: 32",
)
def _location_tiles(job: Job) -> Findings:
    """Without IO tiles, loads and stores fall back to compute tiles."""
    for setting, name, location in _locations(job):
        for field in ("useIOTilesToLoad", "useIOTilesToStore"):
            if location.get(field) and not job.io_tiles:
                message = f"the {name} location asks for IO tiles, and there are none"
                yield Finding(message, _field_key(job, setting, field), "num_io_tiles", fix=set_key("num_io_tiles", 32))


@rule(
    "sharding-without-replicas",
    WARNING,
    source="popart:willow/src/transforms/streamingmemoryopinserter.cpp:2480",
    mode=TRAIN,
    bad="enable_optimizer_rts: true",
    good="replicas: 2",
)
def _sharding(job: Job) -> Findings:
    """Tensors are sharded over the replicas of one process. With one, sharding is off, and PopART warns for each
    tensor."""
    for setting, name, location in _locations(job):
        if location.get("useReplicatedTensorSharding") and job.replicas == 1 and name != "activation":
            key = _field_key(job, setting, "useReplicatedTensorSharding")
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
def _sharded_activations(job: Job) -> Findings:
    """Activations differ between replicas, so they are never sharded."""
    if job.poptorch.get("location_activation", {}).get("useReplicatedTensorSharding"):
        key = "activation_location.replicated_tensor_sharding"
        yield Finding("sharding is ignored for activations", key, fix=set_key(key, False))


@rule(
    "accumulator-thresholds-unread",
    WARNING,
    source="popart:willow/src/transforms/streamingmemoryopinserter.cpp:2421",
    bad="accumulator_location.min_elements_for_off_chip: 64",
    good="accumulator_location.min_elements_for_off_chip: null, accumulator_location.on_chip: false",
)
def _thresholds(job: Job) -> Findings:
    """PopART does not read the size thresholds of the accumulator location."""
    for field in job.poptorch.get("location_accumulator", ()):
        if str(field).startswith("minElements"):
            key = _field_key(job, "location_accumulator", field)
            yield Finding(f"{field} is ignored for accumulators", key, fix=job.drop(key))


@rule(
    "optimizer-location-combined-sgd",
    WARNING,
    source="popart:willow/src/transforms/streamingmemoryopinserter.cpp:2412",
    mode=TRAIN,
    bad="optimizer: sgd_combined, gradient_accumulation: 8, offload_optimizer: true",
    good="optimizer: sgd",
)
def _combined_sgd(job: Job) -> Findings:
    """Combined SGD keeps its state in the accumulator. While it accumulates, the accumulator's location decides."""
    location = job.poptorch.get("location_optimizer", {})
    accumulator = job.poptorch.get("location_accumulator", {})
    for field, asked, accumulator_key in (
        ("onChip", False, "accumulator_location.on_chip"),
        ("useReplicatedTensorSharding", True, "accumulator_location.replicated_tensor_sharding"),
    ):
        is_lost = location.get(field) == asked and accumulator.get(field) != asked and job.accumulation > 1
        if is_lost and job.fact("optimizer") == "sgd_combined":
            key = _field_key(job, "location_optimizer", field)
            message = f"{key} does nothing for sgd_combined with accumulation {job.accumulation}"
            yield Finding(message, key, "optimizer", fix=[set_key("optimizer", "sgd"), set_key(accumulator_key, asked)])


@rule(
    "phased-location-stays-on-chip",
    WARNING,
    source="poptorch:popart_compiler/source/Compiler.cpp:626",
    bad="execution: serial_phased, execution_phases: [a, b], weight_location.min_elements_for_off_chip: 8",
    good="weight_location.on_chip: false",
)
def _phased_location(job: Job) -> Findings:
    """Phased execution keeps tensors off chip by default. Any field of a location takes that default away."""
    if not job.phased:
        return
    for setting, name, location in _locations(job):
        if location and "onChip" not in location:
            message = f"the {name} location is given without on_chip, so it loses phased execution's off-chip default"
            yield Finding(
                message,
                _field_key(job, setting, next(iter(location))),
                fix=set_key(f"{name}_location.on_chip", False),
            )


@rule("no-off-chip-memory", WARNING, bad="system: c600, offload_optimizer: true", good="offload_optimizer: false")
def _off_chip(job: Job) -> Findings:
    """A C600 card has no memory off the chip."""
    if job.given.get("system") != "c600":
        return
    for setting, name, location in _locations(job):
        if location.get("onChip") == 0:
            key = _field_key(job, setting, "onChip")
            yield Finding(
                f"{key} puts {name} tensors off chip, where a c600 has no memory", key, "system", fix=job.drop(key)
            )


@rule(
    "optimizer-state-not-saved",
    NOTE,
    source="popart:willow/src/ir.cpp:2754",
    mode=TRAIN,
    on="disableOptimizerStateTensorStreams",
    bad="tuning: reference, checkpoint_output_dir: out",
    good="save_optimizer_state: true",
)
def _state_not_saved(job: Job) -> Findings:
    """To save memory, tuning: reference drops the streams that copy the optimizer's state to the host. state_dict()
    then leaves that state out in silence, and a resumed run starts without momentum. This is a warning if the config
    has checkpoint_output_dir, and is not reported once it states save_optimizer_state."""
    key = job.key("disableOptimizerStateTensorStreams")
    is_chosen = key == "save_optimizer_state" and key in job.given and not job.is_tuned(key)
    if not job.popart["disableOptimizerStateTensorStreams"] or is_chosen:
        return
    message = "the optimizer's state is never copied to the host, so checkpoints lack momentum"
    fixes = [set_key(key, key == "save_optimizer_state")]  # the raw key says the opposite, so it must be false
    if job.is_tuned(key):
        message = "the reference tuning keeps the optimizer's state on the IPU, so checkpoints lack momentum"
        if job.is_tuned("output_mode"):
            message += "; it also sums the outputs of a step"
        fixes.append(set_key("tuning", "standard"))
    if application_value(job.config, "checkpoint_output_dir"):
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
def _depth_zero(job: Job) -> Findings:
    """The buffering depth is how many batches each input and output stream holds, so it is at least 1."""
    setting = _depth_setting(job)
    if job.popart.get(setting) == 0:
        yield Finding(f"{setting} must be at least 1, not 0", job.key(setting), fix=set_key(job.key(setting), 1))


def _depth_setting(job: Job) -> str:
    """The deprecated key wins, where it is set."""
    deprecated = "defaultPrefetchBufferingDepth"
    return deprecated if deprecated in job.popart else "defaultBufferingDepth"


@rule(
    "buffering-depth-deprecated",
    WARNING,
    source="popart:willow/src/sessionoptions.cpp:197",
    on="defaultPrefetchBufferingDepth",
    bad="popart.defaultPrefetchBufferingDepth: 3",
    good="popart.defaultPrefetchBufferingDepth: null, buffering_depth: 3",
)
def _depth_deprecated(job: Job) -> Findings:
    """defaultPrefetchBufferingDepth still works, but PopART warns of it, and it overrides buffering_depth."""
    key = job.key("defaultPrefetchBufferingDepth")
    message = "defaultPrefetchBufferingDepth is deprecated, and overrides defaultBufferingDepth"
    yield Finding(
        message,
        key,
        fix=set_key("buffering_depth", job.popart["defaultPrefetchBufferingDepth"] or 1) + job.drop(key),
    )


@rule(
    "buffering-depth-host-rearrange",
    WARNING,
    source="popart:willow/src/sessionoptions.cpp:217",
    bad="buffering_depth: 3, popart.rearrangeStreamsOnHost: true",
    good="popart.rearrangeStreamsOnHost: false",
)
def _depth_rearranged(job: Job) -> Findings:
    """A stream that the host rearranges gets one buffer, whatever the depth."""
    for flag, streams in (("rearrangeStreamsOnHost", "inputs"), ("rearrangeAnchorsOnHost", "outputs")):
        if job.popart.get(flag) and job.popart.get(_depth_setting(job), 1) > 1:
            message = f"{flag} cuts the buffering depth of {streams} from {job.popart[_depth_setting(job)]} to 1"
            yield Finding(
                message,
                job.key(flag),
                job.key(_depth_setting(job)),
                fix=set_key(f"popart.{flag}", False),
            )
