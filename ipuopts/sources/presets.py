"""Where the shipped presets are."""

from __future__ import annotations

import os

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
