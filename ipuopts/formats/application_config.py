"""One config of a known application, and the options that the application computes from it.

config = ApplicationConfig({"half": True}, origin, stated)
if config.is_on("half"):
    config.compute({"half_partial": True}, "half")  # findings point at the line of `half`
"""

from __future__ import annotations

from typing import Any, Mapping, Sequence

from ipuopts.diagnostics import ERROR, ConfigError, Diagnostic, Origin
from ipuopts.options.names import canonical_key
from ipuopts.options.schema.kinds import BOOL, Kind, Unreadable
from ipuopts.options.schema.nodes import is_null
from ipuopts.sources.dotted import find
from ipuopts.sources.layer import Layer
from ipuopts.sources.native import read_native

APPLICATION = Origin("the application's code")


class ApplicationConfig:
    """`stated` holds what the config says outright, by its own keys or through `key_map`."""

    def __init__(self, content: Mapping[str, object], origin: Origin, stated: Layer) -> None:
        self.content, self.origin, self.stated = content, origin, stated
        self.layer = Layer()
        """What has been computed."""
        self.used: list[str] = []
        """The dotted paths that were taken, whether or not they had a value."""
        self.application_keys: list[str] = []
        """The dotted paths under which nothing is an option, unless it is mapped or taken."""

    def raw(self, path: str) -> Any:
        """Return the node at a dotted path, or None."""
        found = find(self.content, path)
        return None if found is None or is_null(found.value) else found.value

    def has(self, *paths: str) -> bool:
        """Say whether any of these paths has a value."""
        return any(self.raw(path) is not None for path in paths)

    def take(self, path: str) -> Any:
        """As `raw`, for a value that is read here and nowhere else."""
        self.used.append(path)
        return self.raw(path)

    def read(self, path: str, kind: Kind, default: object = None) -> Any:
        """Return the value at a path. Raises `ConfigError` if it is of another kind."""
        raw = self.take(path)
        return default if raw is None else self.parse(raw, kind, path)

    def is_on(self, path: str, default: bool = False) -> bool:
        """Return the value of a switch."""
        return bool(self.read(path, BOOL, default))

    def parse(self, raw: object, kind: Kind, name: str) -> Any:
        """Return the value of a node, which messages call `name`."""
        try:
            return kind.parse(raw)
        except Unreadable as problem:
            raise self.refusal(raw, problem.message(name), name) from None

    def refusal(self, raw: object, message: str, name: str) -> ConfigError:
        """Return the error for a node that the application could not use either."""
        return ConfigError([Diagnostic.at(self.origin.at(raw), "invalid-value", ERROR, message, name)])

    def value(self, key: str, default: object = None) -> Any:
        """Return an option's value so far."""
        return self.layer.values.get(key, self.stated.values.get(key, default))

    def compute(self, values: Mapping[str, object], path: str = "") -> None:
        """Give options the values that follow from the one at `path`, or from the application's code alone.

        What the config states outright is kept. Keys in the application's spelling make fixes use that spelling.
        """
        stated = self.stated.values
        self.force({key: value for key, value in values.items() if canonical_key(key) not in stated}, path)

    def force(self, values: Mapping[str, object], path: str = "") -> None:
        """As `compute`, for options on which the application overrules its config."""
        raw = self.raw(path)
        self.layer.put_all(read_native(values, APPLICATION if raw is None else self.origin.at(raw)))

    def drop(self, keys: Sequence[str], prefix: str = "") -> None:
        """Take out options that the application does not set here. `prefix` can name the inference section."""
        self.layer.extend(prefix + "unset", tuple(keys), APPLICATION)
