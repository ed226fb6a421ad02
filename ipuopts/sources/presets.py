"""The shipped presets."""

from __future__ import annotations

import os
from functools import lru_cache
from typing import Any, Mapping

from ipuopts.diagnostics import Origin
from ipuopts.options.pipeline import LAYERS, PINS, layout_of
from ipuopts.sources.files import parse_file
from ipuopts.sources.layer import Layer

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_IN_WHEEL = os.path.join(_PACKAGE, "presets")
# An editable install leaves them one level above the package.
FOLDER = _IN_WHEEL if os.path.isdir(_IN_WHEEL) else os.path.join(os.path.dirname(_PACKAGE), "presets")
APPLICATION_BASES = "app"


def preset_path(name: str) -> str | None:
    """Return the file of a shipped preset, or None if there is none of that name."""
    path = os.path.join(FOLDER, name + ".yaml")
    return path if name.replace("-", "").isalnum() and os.path.isfile(path) else None


def preset_files() -> list[str]:
    """Return the names of the shipped presets' files, without their suffix."""
    return sorted(name[: -len(".yaml")] for name in os.listdir(FOLDER) if name.endswith(".yaml"))


@lru_cache(maxsize=None)
def preset_entries(name: str) -> Mapping[str, Any]:
    """Return the entries of a preset's file, which does not change while a process runs."""
    entries: Any = parse_file(Origin("preset", preset_path(name))).root
    return {str(entry): content for entry, content in entries.items()}


def drop_outdated_layout(layer: Layer) -> None:
    """Remove what a preset places on IPUs that the config does not have.

    `extends: gpt2-small` with all layers on one IPU does not keep the position embedding on a second one.
    """
    values = layer.values
    if "stage_ipus" in values and LAYERS in values and layer.origins["stage_ipus"].label == "preset":
        ipus = max(values["stage_ipus"], default=0) + 1
        # A head's return to IPU 0 holds for any split. A model that runs its layers several times has other stages.
        has_several_passes = len(values["stage_ipus"]) > 2 * ipus + 1
        if has_several_passes and len(values[LAYERS]) != ipus:
            layer.remove(["stage_ipus"])
    pins = [key for key in values if key.startswith(PINS) and layer.origins[key].label == "preset"]
    if pins:
        ipus = layout_of({key: value for key, value in values.items() if key not in pins}).ipus
        layer.remove([pin for pin in pins if values[pin] >= ipus])
