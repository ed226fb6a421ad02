"""The two directions that an option module works in: values to settings, and settings back to values."""

from __future__ import annotations

from ipuopts.sdk.settings import TYPES, Settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ipuopts.sdk.layout import Layout


class Draft:
    """Settings under construction from one mode's `values`, on top of what the options already hold."""

    def __init__(self, values: dict[str, Any], layout: Layout, base: Settings) -> None:
        self.values, self.layout = values, layout
        self.settings = Settings(base.own, base.popart)
        self.own_written: dict[str, str] = {}  # setting: the config key that wrote it
        self.popart_written: dict[str, str] = {}
        self.entries_written: dict[str, str] = {}  # "setting.entry", for maps
        self._entries: dict[str, list[tuple[str, str, Any]]] = {}
        for key, value in values.items():
            name, dot, entry = key.partition(".")
            if dot:
                self._entries.setdefault(name, []).append((key, entry, value))

    def put(self, key: str, setting: str, value: Any, raw: bool = False) -> None:
        """Write a setting on behalf of the config's `key`. `raw` sends it to PopART even if PopTorch has a setter."""
        if setting in TYPES and not raw:
            self.settings.own[setting] = value
            self.own_written[setting] = key
        else:
            self.settings.popart[setting] = value
            self.popart_written[setting] = key

    def merge(self, key: str, setting: str, entry: str, value: Any) -> None:
        """Write one entry of a map. PopTorch's setters replace whole maps, so the merging happens here."""
        held = (self.settings.own if setting in TYPES else self.settings.popart).get(setting)
        self.put(key, setting, {**(held if isinstance(held, dict) else {}), entry: value})
        self.entries_written[f"{setting}.{entry}"] = key

    def under(self, name: str) -> list[tuple[str, str, Any]]:
        """Return the key, the entry's name and the value of each entry of a map option."""
        return self._entries.get(name, [])
