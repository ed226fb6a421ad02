"""The Namespace that `parse_args` returns."""

from __future__ import annotations

import argparse
import copy
import os
from typing import Any, Collection, Mapping, NamedTuple

from ipuopts.config import Config, _restore, allow_in_torch_load
from ipuopts.config.internal import application_value, copy_layer, with_layer
from ipuopts.diagnostics import Origin
from ipuopts.options import OPTIONS, SPELLINGS
from ipuopts.options.names import canonical_key
from ipuopts.options.schema.maps import Map
from ipuopts.options.schema.nodes import to_python
from ipuopts.report.export import complete
from ipuopts.sources.migrations import keep_as_the_scripts
from ipuopts.sources.native import ARGUMENTS, read_native
from ipuopts.sources.unread import UnreadKeys


class ParseState(NamedTuple):
    """What `parse_args` knew. Pickles hold these fields by position, so a new one goes last, with a default."""

    config: Config
    options_as_parsed: dict[str, object]
    """The attributes that stand for options, to tell later which ones the script has changed."""
    steering: Collection[str]
    """The attributes that are no part of the config."""
    as_written: dict[str, object]
    """For each argument that the script converts itself, its text; None for a default that is no text."""
    scripts_as_parsed: Mapping[str, object] = {}
    """A copy of each of the script's own values that is plain data."""
    defaults: Collection[str] = ()
    """The script's arguments that nobody gave."""
    resumed: Collection[tuple[str, str]] = ()
    """What a saved config said that the script would make of its values (see `resuming`)."""


Memory = ParseState  # the name in pickles of format version 1


class ParsedArguments(argparse.Namespace):
    """What `parse_args` returns: a Namespace that remembers its config, origins included.

    What the script changes afterwards overrides that. The memory is in a slot, so `vars(args)` holds only plain values.
    """

    __slots__ = ("_memory",)
    _memory: ParseState

    def __getstate__(self) -> tuple[Any, ...]:
        """The memory is pickled as plain data, so that `torch.load` has to allow no class but this one."""
        if not hasattr(self, "_memory"):
            return vars(self), {}
        return vars(self), {"_memory": (self._memory.config.__getstate__(), *self._memory[1:])}

    def __setstate__(self, state: tuple[Any, ...] | dict[str, Any]) -> None:
        values, slots = state if isinstance(state, tuple) else (state, {})
        vars(self).update(values)
        if "_memory" in slots:
            config, *rest = slots["_memory"]
            is_first_release = isinstance(config, Config)
            is_migrated = is_first_release or "version" not in config
            config = config if is_first_release else _restore(config)
            layer = copy_layer(config)
            if is_migrated:
                keep_as_the_scripts(layer, values, is_first_release)
            self._memory = ParseState(with_layer(config, layer), *rest)

    def __copy__(self) -> ParsedArguments:
        twin = type(self)(**vars(self))
        if hasattr(self, "_memory"):
            twin._memory = self._memory  # never changed
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> ParsedArguments:
        twin = memo[id(self)] = copy.copy(self)
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def _ipuopts_config(self) -> Config | argparse.Namespace:
        if not hasattr(self, "_memory"):  # made by the caller, from vars(args)
            return argparse.Namespace(**vars(self))
        config, was, steering = self._memory.config, self._memory.options_as_parsed, self._memory.steering
        layer, origin = copy_layer(config), Origin(ARGUMENTS)
        current = {name: value for name, value in vars(self).items() if name not in steering and name[0] != "_"}
        changed = {name: current.get(name) for name in was if to_python(current.get(name)) != was[name]}
        scripts = {name: value for name, value in current.items() if name not in was}
        changed.update(
            {name: scripts.pop(name) for name in list(scripts) if name in SPELLINGS and name not in layer.extra}
        )
        # Taking a value away leaves tuning to fill it in, as if it had never been given.
        maps = [name for name in changed if name in OPTIONS and isinstance(OPTIONS[name].kind, Map)]
        layer.unset([canonical_key(name) for name, value in changed.items() if value is None] + maps)
        layer.add_overrides(read_native(changed, origin))
        for name, value in scripts.items():
            layer.extra[name] = (to_python(value), layer.extra.get(name, (None, origin))[1])
        own = {name: layer.extra[name] for name in scripts if name not in layer.also_read}
        layer.report(*UnreadKeys(layer, origin, layer.application_keys).among(own, scripts, ""))
        return with_layer(config, layer)

    def _as_parsed(self) -> ParsedArguments:
        """Return the arguments as they were before the script changed any."""
        memory = self._memory
        original = ParsedArguments(**{**memory.scripts_as_parsed, **memory.options_as_parsed})
        original._memory = memory
        return original

    def _for_rerun(self, config: Config) -> dict[str, Any]:
        """Return a complete config in which the script's own values come out the same when it reads them again."""
        data, as_written = complete(config), self._memory.as_written
        kept = {}
        for key, value in data.get("application_keys", {}).items():
            if as_written.get(key) is not None:
                kept[key] = as_written[key]
            elif key not in as_written and is_data(application_value(config, key)):
                kept[key] = value
        spellings = {key: config.origin(key).text for key in data if config.origin(key).text}
        return {**data, **spellings, "application_keys": kept}


def allow_arguments_in_torch_load() -> None:
    """Let a script that resumes open the arguments and configs in its checkpoint, those of format version 1 too."""
    allow_in_torch_load(ParsedArguments, (ParseState, f"{__name__}.Memory"))


def is_data(value: object, depth: int = 0) -> bool:
    """Anything else, such as a subcommand's function, is the script's to make again."""
    if isinstance(value, (list, tuple, dict)):
        return depth < 16 and all(
            is_data(item, depth + 1) for item in (value.values() if isinstance(value, dict) else value)
        )
    return value is None or isinstance(value, (bool, int, float, str, os.PathLike))
