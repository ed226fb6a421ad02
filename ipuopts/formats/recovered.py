"""The plan run backwards: from the settings that options hold to a config's values."""

from __future__ import annotations

from typing import Any

from ipuopts.options import OPTIONS, RECOVERERS
from ipuopts.sdk.settings import DEFAULTS, POPART_DEFAULTS, Settings

_ABSENT = object()


def recover(settings: Settings) -> dict[str, Any]:
    """Return, by flat key, the values that give these settings with `tuning: none`. Defaults are left out."""
    left = Settings(
        {key: value for key, value in settings.poptorch.items() if value != DEFAULTS.get(key, _ABSENT)},
        {key: value for key, value in settings.popart.items() if value is not POPART_DEFAULTS.get(key, _ABSENT)},
    )
    values: dict[str, Any] = {}
    for option in OPTIONS.values():
        for held in (left.poptorch, left.popart):
            if option.sets in held and (held is left.poptorch or option.sets not in DEFAULTS):
                values[option.name] = option.kind.from_sdk(held.pop(option.sets))
    if values.get("output_mode") == "every_n":
        values.setdefault("output_return_period", 1)
    for recover_topic in RECOVERERS:
        recover_topic(left, values)
    return values
