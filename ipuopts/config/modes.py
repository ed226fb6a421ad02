"""What one mode makes of a config that may serve both."""

from __future__ import annotations

from typing import Any, Mapping

from ipuopts.diagnostics import DEFAULT, INFERENCE, RAISED, TRAIN, TUNING, Mode
from ipuopts.options import option_of, tuning
from ipuopts.options.pipeline import layout_of
from ipuopts.options.schema.option import TRAINING_FIRST
from ipuopts.sources.layer import SECTION, Layer, covers


def layer_for_mode(source: Layer, mode: Mode) -> Layer:
    """Return a layer as one mode uses it: tuning filled in, and for inference, values dropped and raised."""
    layer, section = source.copy(), Layer()
    for key in [key for key in source.values if key.startswith(SECTION)]:
        section.put(key[len(SECTION) :], source.values[key], source.origins[key])
        layer.remove([key])
    shares_with_training = mode == INFERENCE and "mode" not in source.values
    if shares_with_training:
        layer.remove(dropped_in_inference(source.values))
    if mode == INFERENCE:
        layer.add(section)
    _tune(layer, mode == TRAIN)
    if shares_with_training and "device_iterations" not in section.values:
        _raise_iterations_to_stages(layer)
    if "mode" not in layer.values:
        layer.put("mode", mode, DEFAULT)
    return layer


def dropped_in_inference(values: Mapping[str, Any]) -> list[str]:
    """Return the keys that are for training only, unless `mode` says to take the values as written."""
    if "mode" in values:
        return []
    return [key for key in values if not key.startswith(SECTION) and tuning.is_for_training(key, values)]


def keep_for_inference(overrides: Layer) -> None:
    """Inference drops some keys from a file, but an override that was given for inference is meant."""
    for key, value in list(overrides.values.items()):
        is_dropped = option_of(key).scope == TRAINING_FIRST and not key.startswith(SECTION)
        if is_dropped and SECTION + key not in overrides.values:
            overrides.put(SECTION + key, value, overrides.origins[key])


def _tune(layer: Layer, training: bool) -> None:
    values = layer.values
    unset = values.get("unset", ())
    for key, value in tuning.tuned(values, training).items():
        is_decided = key in values or not values.keys().isdisjoint(option_of(key).replaces)
        if not is_decided and not (unset and any(covers(name, key) for name in unset)):
            layer.put(key, value, TUNING)


def _raise_iterations_to_stages(layer: Layer) -> None:
    stages = layout_of(layer.values).stages
    if layer.values.get("execution", "pipelined") == "pipelined" and layer.values.get("device_iterations", 1) < stages:
        layer.put("device_iterations", stages, RAISED)
