"""The settings that a config gives, each with the config key that wrote it."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from ipuopts.sdk.layout import Layout
from ipuopts.sdk.settings import TYPES, Settings


class Plan:
    """Settings under construction from one mode's `values`. Each option module's `add_to_plan` writes its share."""

    def __init__(self, values: dict[str, Any], layout: Layout, settings: Settings) -> None:
        self.values, self.layout, self.settings = values, layout, settings
        # For each setting that the config wrote, the config key that did:
        self.poptorch_written: dict[str, str] = {}
        self.popart_written: dict[str, str] = {}
        self.entries_written: dict[str, str] = {}  # by "setting.entry", for maps

    def put(self, key: str, setting: str, value: object, raw: bool = False) -> None:
        """Write a setting on behalf of the config's `key`. `raw` sends it to PopART even if PopTorch has a setter."""
        if setting in TYPES and not raw:
            self.settings.poptorch[setting] = value
            self.poptorch_written[setting] = key
        else:
            self.settings.popart[setting] = value
            self.popart_written[setting] = key

    def merge(self, key: str, setting: str, entry: str, value: object) -> None:
        """Write one entry of a map. PopTorch's setters replace whole maps, so the merging happens here."""
        held = (self.settings.poptorch if setting in TYPES else self.settings.popart).get(setting)
        self.put(key, setting, {**(held if isinstance(held, dict) else {}), entry: value})
        self.entries_written[f"{setting}.{entry}"] = key

    def under(self, name: str) -> list[tuple[str, str, Any]]:
        """Return the key, the entry's name and the value of each entry of a map option."""
        return self._entries.get(name, [])

    @cached_property
    def _entries(self) -> dict[str, list[tuple[str, str, Any]]]:
        entries: dict[str, list[tuple[str, str, Any]]] = {}
        for key, value in self.values.items():
            if "." in key:
                name, _, entry = key.partition(".")
                entries.setdefault(name, []).append((key, entry, value))
        return entries
