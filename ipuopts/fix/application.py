"""What an edit does to the application's own keys, which share the file with the options."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Iterator

from ipuopts.config import Config
from ipuopts.diagnostics import Diagnostic
from ipuopts.options.names import spelled


def keeps_values(old: Config, new: Config, finding: Diagnostic) -> bool:
    """Say whether only the options changed, and no value that shares an anchor with one.

    An option can stand inside one of the application's maps, as `TRAIN.ACCUMULATION` or `train.ipu.replicas` do.
    """
    changed = [key for key in {*old.given, *new.given} if old.given.get(key) != new.given.get(key)]
    spellings = [config.origin(key).spelling for key in changed for config in (old, new)]
    names = [f".{spelled(name)}.".lower() for name in (*changed, *spellings, finding.key) if name]
    return all(any(name in f"{path}.".lower() for name in names) for path in _changed_paths(old.extra, new.extra))


def lost_keys(old: Config, new: Config, finding: Diagnostic) -> list[str]:
    """Return the keys that a rename takes from the script, which may read `eps` under that very name."""
    if finding.rule == "unknown-key-typo":  # nothing reads a typo
        return []
    remaining = new.extra
    return [key for key in old.extra if key not in remaining]


def _changed_paths(old: object, new: object, path: str = "") -> Iterator[str]:
    if isinstance(old, Mapping) or isinstance(new, Mapping):
        before, after = (value if isinstance(value, Mapping) else {} for value in (old, new))
        for key in {*before, *after}:
            if before.get(key) != after.get(key):
                yield from _changed_paths(before.get(key), after.get(key), f"{path}.{spelled(str(key))}")
    else:
        yield path
