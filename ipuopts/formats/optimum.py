"""Hugging Face's `ipu_config.json`, with the defaults and fixed settings of optimum-graphcore.

optimum takes a config in three steps, and so does `read_sheets`: it derives the inference layout from the file's
keys, it turns a trainer's `n_ipu` into replicas, and it applies `ipu_config_overrides`, which derive nothing.
"""

from __future__ import annotations

import re
from typing import Any, Iterable, Iterator, Mapping, NamedTuple, Sequence

from ipuopts.diagnostics import ERROR, ConfigError, Diagnostic, Origin
from ipuopts.fixes import rename_key
from ipuopts.options import SPELLINGS
from ipuopts.options.names import near_miss
from ipuopts.options.pipeline import layout_of
from ipuopts.options.schema.kinds import Choice, Unreadable
from ipuopts.options.schema.nodes import is_null, to_python
from ipuopts.sdk.settings import TEMPORARY_FILE
from ipuopts.sources.files import Sheet
from ipuopts.sources.guesses import TYPO
from ipuopts.sources.layer import SECTION, Layer
from ipuopts.sources.native import leave_to_application, read_native
from ipuopts.sources.unread import MOST_KEYS_GUESSED
from ipuopts.sources.yaml_tree import parse_value
from ipuopts.wording import counted, listed, shown

DEFAULTS = Origin("optimum's default")
LINK = "ipu_config_name"
_PROPORTION = "available_memory_proportion"
_OVERRIDES = "ipu_config_overrides"
_SHARDING = "replicated_tensor_sharding"
_PER_MODE = """replication_factor device_iterations layers_per_ipu ipus_per_replica matmul_proportion parallelize_kwargs
embedding_serialization_factor projection_serialization_factor serialized_embedding_splits_per_ipu
serialized_projection_splits_per_ipu""".split()
_FOR_BOTH_MODES = """gradient_accumulation_steps optimizer_state_offchip replicated_tensor_sharding enable_half_partials
recompute_checkpoint_every_layer output_mode seed auto_loss_scaling executable_cache_dir explicit_ir_inference
decompose_grad_sum sharded_execution_for_inference execute_encoder_on_cpu_for_generation""".split()
CHOOSE_THE_IPUS = ("pod_type", "n_ipu", _OVERRIDES)
BATCH_SIZES = ("per_device_train_batch_size", "per_device_eval_batch_size")
# The keys of optimum-graphcore's IPUConfig, and the trainer's arguments that change one.
_KEYS = frozenset(
    (*_PER_MODE, *(f"inference_{key}" for key in _PER_MODE), *_FOR_BOTH_MODES, *CHOOSE_THE_IPUS, *BATCH_SIZES)
)
_ONLY_IN_OPTIMUM = frozenset(
    ("optimum_version", "sharded_execution_for_inference", *(f"inference_{key}" for key in _PER_MODE[:5]))
)
ONLY_IN_NATIVE = frozenset(("extends", "replicas", "gradient_accumulation", "micro_batch_size", "tuning", "popart"))
_DEPRECATED = ("enable_half_first_order_momentum", "sharded_execution_for_inference")
_FIXED = {
    "tuning": "none",
    "auto_round_ipus": True,
    "auto_stage": "auto_increment",
    "leftover_layers": "last",
    "half_partial": True,
    "enable_stochastic_rounding": True,
    _PROPORTION: 0.2,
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
# optimum's keys that are no spelling of an option, with or without `inference_` before it.
_RENAMED = {
    "explicit_ir_inference": SECTION + "popart.enableExplicitIR",
    "decompose_grad_sum": "popart.decomposeGradSum",
    "pod_type": "system",
    "per_device_train_batch_size": "micro_batch_size",
    "per_device_eval_batch_size": SECTION + "micro_batch_size",
}
_N_IPU = Choice(*(str(2**power) for power in range(7)))


class Hints(NamedTuple):
    """What other layers say, on which the meaning of optimum's files depends."""

    system: str | None = None
    """It picks from the per-pod maps."""
    ipu_config_name: str | None = None
    """An override of the file that a trainer's arguments name."""

    @classmethod
    def of(cls, maps: Sequence[Mapping[Any, Any]]) -> Hints:
        """Later maps win, and the last is the overrides."""
        link = maps[-1].get(LINK)
        return cls(next(filter(None, map(_system_in, reversed(maps))), None), link and str(link))


def recognises(content: Mapping[Any, Any], file_name: str) -> bool:
    is_alike = "ipu_config" in file_name or ("gradient_accumulation_steps" in content and "layers_per_ipu" in content)
    is_optimums = not _ONLY_IN_OPTIMUM.isdisjoint(content) or (file_name.endswith(".json") and is_alike)
    return is_optimums and ONLY_IN_NATIVE.isdisjoint(content)


def read(content: Mapping[str, object], origin: Origin, hints: Hints) -> Layer:
    """Put the file's keys over optimum's defaults."""
    return read_sheets([Sheet(content, origin)], hints)


def read_sheets(sheets: Sequence[Sheet], hints: Hints) -> Layer:
    """Read an `IPUConfig`, and then the trainer's arguments that change it."""
    layer = read_native(_FIXED, DEFAULTS)
    system = hints.system or _system_in(sheets[0].content)
    for sheet in sheets:
        layer.add(_read_sheet(sheet, system))
    _derive_inference_layout(layer, _lists_proportions(sheets, system))
    layer.report(*_wrong_lengths(sheets[0], layer, system))
    for sheet in sheets:
        layer.put_all(_replicas_that_fill(sheet, layer))
    for sheet in sheets:
        _apply_overrides(layer, sheet)
    for key in ("offload_optimizer", "enable_optimizer_rts"):  # both modes carry the optimizer's location
        if key in layer.values:
            layer.put(SECTION + key, layer.values[key], layer.origins[key])
    return layer


def is_optimums(layer: Layer) -> bool:
    """Say whether any source of a layer was in this dialect."""
    return any(origin.label == DEFAULTS.label for origin in layer.origins.values())


def read_overrides(
    content: Mapping[str, object], origin: Origin, hints: Hints, source: Layer
) -> tuple[Layer, dict[str, object]]:
    """Read optimum's keys among the overrides of a `source` in this dialect. The other keys are returned too."""
    sheet = Sheet({key: raw for key, raw in content.items() if key in _KEYS or _intended(key)}, origin)
    layer = _replicas_that_fill(sheet, source)
    system = hints.system or source.values.get("system")
    layer.add(_read_overriding_text(sheet)).add(_read_overriding_sheet(sheet, system))
    # An override reaches inference too, and this one is not meant to.
    batch = SECTION + "micro_batch_size"
    if "per_device_train_batch_size" in content and batch in source.values and batch not in layer.values:
        layer.put(batch, source.values[batch], source.origins[batch])
    return layer, {key: raw for key, raw in content.items() if key not in sheet.content and key != LINK}


def shard_only_over_replicas(layer: Layer) -> None:
    """optimum shards the optimizer only where there are replicas, which the last layer decides."""
    values = layer.values
    for prefix in ("", SECTION):
        key = prefix + "enable_optimizer_rts"
        replicas = values.get(prefix + "replicas", values.get("replicas", 1))
        if values.get(key) and layer.origins[key].spelling == _SHARDING and replicas == 1 and is_optimums(layer):
            values[key] = False


def _system_in(content: Mapping[Any, Any]) -> str | None:
    """Return the system that a source names, under optimum's key or ours."""
    stated = next(
        (content[key] for key in ("system", "pod_type") if key in content and not is_null(content[key])), None
    )
    return None if stated is None else read_native({"system": stated}, DEFAULTS).values.get("system")


def split_overrides(overrides: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Take apart each `--set` that joins several overrides with commas, if it starts with one of optimum's keys."""
    for key, text in overrides:
        if key in _KEYS and key != _OVERRIDES and not text.startswith(("'", '"', "{")):
            yield from _assignments(f"{key}={text}")
        else:
            yield key, text


def _assignments(text: str) -> list[tuple[str, str]]:
    """Return the keys and values of optimum's overrides, as in "device_iterations=4,layers_per_ipu=[0 4 4 4]"."""
    parts = [part.partition("=") for part in re.split(r",(?=\s*\w+=)", text)]
    return [(key.strip(), value) for key, _, value in parts]


def _lists_proportions(sheets: Sequence[Sheet], system: object) -> bool:
    stated = [sheet.content["matmul_proportion"] for sheet in sheets if "matmul_proportion" in sheet.content]
    return bool(stated) and isinstance(_for_system(stated[-1], system), list)


def _read_sheet(sheet: Sheet, system: object) -> Layer:
    native: dict[str, object] = {}
    problems = [*sheet.problems, *_typos(sheet)]
    for key, raw in sheet.content.items():
        value = _for_system(raw, system)
        if value is None and isinstance(raw, Mapping):
            problems.append(_lacks_system(key, raw, system, sheet.origin))
        if _is_stated(key, value) and key not in ("n_ipu", _OVERRIDES):
            native[_native_key(key)] = _respelled(key, value)
    layer = read_native(native, sheet.origin)
    for key, raw in sheet.content.items():
        option = _native_key(key)
        if str(key).endswith("layers_per_ipu") and option in layer.values:
            layer.origins[option] = sheet.origin.at(raw)
        if key in _RENAMED and option in layer.values:
            layer.origins[option] = layer.origins[option].replace(spelling=key)
    layer.report(*problems)
    return layer


def _read_overriding_sheet(sheet: Sheet, system: object) -> Layer:
    layer = _read_sheet(sheet, system)
    if sheet.content.get("executable_cache_dir") == "disabled":
        layer.put("model_cache_path", False, sheet.origin)
    return layer


def _is_stated(key: str, value: object) -> bool:
    """Say whether a value means more to optimum than its key's absence."""
    if key == "executable_cache_dir":
        return not is_null(value) and value != "disabled"
    if key in ("explicit_ir_inference", "inference_layers_per_ipu", "inference_matmul_proportion"):
        return bool(to_python(value))
    return not is_null(value)


def _native_key(key: str) -> str:
    mode, _, option = str(key).partition("_")
    if mode == "inference" and option in SPELLINGS:
        return SECTION + option
    if mode == "training" and option in SPELLINGS:
        return option
    return _RENAMED.get(key, key)


def _respelled(key: str, value: object) -> object:
    """Split a list that is written `[0 4 4 4]`, and spell optimum's wildcard, -1, as auto."""
    if not isinstance(value, list) or not str(key).endswith(("layers_per_ipu", "matmul_proportion")):
        return value
    items = value[0].split() if len(value) == 1 and isinstance(value[0], str) else value
    if key.endswith("layers_per_ipu"):
        items = ["auto" if item in (-1, "-1") else item for item in items]
    return value if items == value else items  # a list that is unchanged still knows its line


def _for_system(raw: object, system: object) -> object:
    """Pick from a per-pod map such as {"pod4": 1, "pod16": 4, "default": 1}. None if it has no value for `system`."""
    if isinstance(raw, Mapping) and raw and all(pod == "default" or str(pod).startswith("pod") for pod in raw):
        return raw.get(system, raw.get("default"))
    return raw


def _lacks_system(key: str, by_pod: Mapping[str, object], system: object, origin: Origin) -> Diagnostic:
    pods = listed([shown(pod) for pod in by_pod], "or")
    lack = f"but none for {system}" if system else "and no default"
    message = f"{key} has values for {pods}, {lack}"
    return Diagnostic.at(origin.at(by_pod), "invalid-value", ERROR, message, str(key), f"set system to {pods}")


def _intended(key: object) -> str | None:
    """Return the key of optimum's that `key` is a typo of. Those of ipuopts' spellings are found as in any source."""
    if not isinstance(key, str) or key in _KEYS or _native_key(key) != key or key in SPELLINGS:
        return None
    return near_miss(key, sorted(_KEYS.difference(SPELLINGS)))


def _typos(sheet: Sheet) -> Iterator[Diagnostic]:
    for key, raw in list(sheet.content.items())[:MOST_KEYS_GUESSED]:
        name = None if is_null(raw) else _intended(key)
        if name:
            message = f"{shown(key)} is not one of optimum's keys; did you mean {name}?"
            fixes = rename_key(str(key), name), leave_to_application(key)
            yield Diagnostic.at(sheet.origin.at(key), TYPO, ERROR, message, str(key)).replace(fixes=fixes)


def _wrong_lengths(sheet: Sheet, layer: Layer, system: object) -> Iterator[Diagnostic]:
    """Report each list that does not have one item for each IPU, as optimum does (ipu_configuration.py:508)."""
    content = sheet.content
    # Before that check, a single proportion in a list was repeated. Files of that time have keys that went with it.
    is_early = any(key in content for key in _DEPRECATED) or isinstance(content.get("replication_factor"), Mapping)
    for key, raw in content.items():
        items = _respelled(key, _for_system(raw, system))
        name = str(key).replace("inference_", "", 1)
        if not isinstance(items, list) or not items or not (name.endswith("_per_ipu") or name == "matmul_proportion"):
            continue
        ipus = _ipus(layer, "" if name == key else SECTION)
        is_repeated = items == ["auto"] or (is_early and len(items) == 1 and name == "matmul_proportion")
        if key in _KEYS and len(items) != ipus and not is_repeated:
            message = f"{key} has {counted(len(items), 'item')} for {counted(ipus, 'IPU')}, which optimum refuses"
            fix = f"give {ipus}, one for each IPU" + (", or a number without brackets" * (name == "matmul_proportion"))
            yield Diagnostic.at(sheet.origin.at(raw), "optimum-list-length", ERROR, message, str(key), fix)


def _ipus(layer: Layer, prefix: str) -> int:
    """Return the IPUs of one replica, in training or, with the section's prefix, in inference."""
    return int(layer.values.get(prefix + "ipus_per_replica") or layout_of(layer.values).ipus)


def _derive_inference_layout(layer: Layer, lists_proportions: bool) -> None:
    values = layer.values
    layers = values.get("layers_per_ipu", ())
    if not layers and "ipus_per_replica" not in values:
        layer.put("ipus_per_replica", 1, DEFAULTS)
    ipus = _ipus(layer, "")
    key = SECTION + "layers_per_ipu"
    if key not in values:
        key = "layers_per_ipu"
    inference_layers = values.get(key, ("auto",))
    if key.startswith(SECTION):
        sets_the_count = inference_layers != ("auto",) or ipus == max(len(layers), 1)
    else:
        sets_the_count = "auto" in layers and len(layers) not in (1, ipus)
    if sets_the_count and SECTION + "ipus_per_replica" not in values:
        layer.put(SECTION + "ipus_per_replica", len(inference_layers), layer.origins[key])

    inference_ipus = _ipus(layer, SECTION)
    if not key.startswith(SECTION) and inference_ipus not in (ipus, len(layers)) and len(layers) > 1:
        layer.put(SECTION + "layers_per_ipu", ("auto",), DEFAULTS)
    # A list that does not suit inference gives way to the default. The first files repeat a list of one instead.
    count = len(values[_PROPORTION])
    is_repeated = count == 1 and (ipus > 1 or not lists_proportions)
    if count != inference_ipus and not is_repeated and SECTION + _PROPORTION not in values:
        layer.put(SECTION + _PROPORTION, (_FIXED[_PROPORTION],), DEFAULTS)


def _replicas_that_fill(sheet: Sheet, config: Layer) -> Layer:
    """Give each mode of `config` as many replicas as the sheet's `n_ipu` holds."""
    layer, raw = Layer(), sheet.content.get("n_ipu")
    if is_null(raw):
        return layer
    origin = sheet.origin.at(raw)
    try:
        total = int(_N_IPU.parse(raw))
    except Unreadable as problem:
        layer.report(Diagnostic.at(origin, "invalid-value", ERROR, problem.message("n_ipu"), "n_ipu"))
        return layer
    for prefix in ("", SECTION):
        ipus = _ipus(config, prefix)
        if ipus > total:
            message = f"n_ipu is {total}, but one replica takes {counted(ipus, 'IPU')}, which leaves 0 replicas"
            layer.report(Diagnostic.at(origin, "count-not-positive", ERROR, message, "n_ipu", "raise n_ipu"))
        else:
            layer.put(prefix + "replicas", total // ipus, origin)
    return layer


def _read_overriding_text(sheet: Sheet) -> Layer:
    """Read `ipu_config_overrides`, as in "device_iterations=4,layers_per_ipu=[0 4 4 4]"."""
    text = sheet.content.get(_OVERRIDES)
    if is_null(text) or text == "":
        return Layer()
    origin, content = sheet.origin.at(text), {}
    try:
        for key, value in _assignments(str(text)):
            if not value or not (key in _KEYS or key in SPELLINGS or _intended(key)):
                message = f"{_OVERRIDES} takes KEY=VALUE with optimum's keys, not {shown(key)}"
                raise ConfigError.at(origin, "invalid-value", message)
            content[key] = to_python(parse_value(value, origin.replace(file=None)))
    except ConfigError as error:
        layer = Layer()
        layer.report(*(Diagnostic.at(origin, one.rule, ERROR, one.message, _OVERRIDES) for one in error.diagnostics))
        return layer
    if not is_null(sheet.content.get("gradient_accumulation_steps")):
        content.pop("gradient_accumulation_steps", None)  # the trainer's own argument wins
    return _read_overriding_sheet(Sheet(content, origin), None)


def _apply_overrides(layer: Layer, sheet: Sheet) -> None:
    """Apply `ipu_config_overrides`. Inference keeps the layout that it has derived from the file."""
    overrides = _read_overriding_text(sheet)
    for key in ("layers_per_ipu", "ipus_per_replica", _PROPORTION):
        if key in overrides.values and key in layer.values and SECTION + key not in layer.values:
            layer.put(SECTION + key, layer.values[key], layer.origins[key])
    layer.add(overrides)
