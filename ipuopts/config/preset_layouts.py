"""A preset's pins and repeated passes describe the preset's own split, and go when a config splits otherwise.

`extends: gpt2-small` with all layers on one IPU does not keep the position embedding on a second one.
"""

from __future__ import annotations

from ipuopts.options.pipeline import LAYERS, PINS, layout_of
from ipuopts.sources.layer import Layer


def drop_outdated_layout(layer: Layer) -> None:
    """Remove what a preset places on IPUs that the config does not have."""
    values = layer.values
    if "stage_ipus" in values and LAYERS in values and _is_presets(layer, "stage_ipus"):
        ipus = max(values["stage_ipus"], default=0) + 1
        # A head's return to IPU 0 holds for any split. A model that runs its layers several times has other stages.
        has_several_passes = len(values["stage_ipus"]) > 2 * ipus + 1
        if has_several_passes and len(values[LAYERS]) != ipus:
            layer.remove(["stage_ipus"])
    pins = [key for key in values if key.startswith(PINS) and _is_presets(layer, key)]
    if pins:
        ipus = layout_of({key: value for key, value in values.items() if key not in pins}).ipus
        layer.remove([pin for pin in pins if values[pin] >= ipus])


def _is_presets(layer: Layer, key: str) -> bool:
    return layer.origins[key].label == "preset"
