"""graphium's call strings in YAML. Its inference calls apply over a copy of the training options."""

from __future__ import annotations

from typing import Mapping

from ipuopts.diagnostics import ConfigError, Origin
from ipuopts.options import option_of
from ipuopts.options.schema.nodes import is_null
from ipuopts.options.schema.option import TRAINING_FIRST
from ipuopts.sources.dialects.replay import Replay
from ipuopts.sources.layer import SECTION, Layer
from ipuopts.sources.native import read_native
from ipuopts.wording import shown


def read(content: Mapping[str, object], origin: Origin, hints: Mapping[str, object]) -> Layer:
    """Read the lists `ipu_config` and `ipu_inference_config`, and the split of the GNN's layers."""
    replay = Replay.start(origin)
    _replay(replay, content, "ipu_config")
    layer, training = replay.layer(), replay.values
    _replay(replay, content, "ipu_inference_config")

    def is_for_inference(key: str) -> bool:
        return replay.values[key] != training.get(key) or option_of(key).scope == TRAINING_FIRST

    layer.put_all(replay.layer(filter(is_for_inference, replay.values), SECTION))
    if set(training) - set(replay.values):
        layer.put(SECTION + "unset", tuple(key for key in training if key not in replay.values), origin)
    split = _find(content, "accelerator_kwargs") or _find(content.get("architecture"), "accelerator_kwargs")
    if isinstance(split, Mapping):
        layer.put_all(read_native({"layers_per_ipu": split.get("gnn_layers_per_ipu")}, origin))
    # Lightning's accumulate_grad_batches, often in another file, sets it.
    layer.stated_elsewhere.add("gradient_accumulation")
    return layer


def _find(content: object, key: str) -> object:
    """Return a key of the map itself, or of its `accelerator` section."""
    if not isinstance(content, Mapping):
        return None
    return content[key] if key in content else _find(content.get("accelerator"), key)


def _replay(replay: Replay, content: Mapping[str, object], key: str) -> None:
    calls = _find(content, key)
    if is_null(calls):
        return
    if not isinstance(calls, list):
        message = f"{key} must be a list of setter calls, not {shown(calls)}"
        raise ConfigError.at(replay.origin.at(calls), "invalid-value", message, key)
    for call in calls:
        replay.run_line(call if isinstance(call, str) else shown(call), replay.origin.at(call))
