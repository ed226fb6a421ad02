"""Which tool's keys a source has, and the function that translates them."""

from __future__ import annotations

import os
from typing import Any, Callable, Mapping, NamedTuple

from ipuopts.diagnostics import Origin
from ipuopts.formats import graphium, optimum, optimum_trainer, setter_calls
from ipuopts.formats.optimum import Hints
from ipuopts.options.meta import NATIVE
from ipuopts.sources.files import CALLS
from ipuopts.sources.layer import Layer


class Dialect(NamedTuple):
    """Another tool's way to write options."""

    recognises: Callable[[Mapping[Any, Any], str], bool]
    """Takes a map, and the lower-case name of its file."""
    read: Callable[[Any, Origin, Hints], Layer]


# The first that recognises a map reads it. A file of calls holds no map, and is known by its text.
DIALECTS = {
    "graphium": Dialect(graphium.recognises, lambda content, origin, _: graphium.read(content, origin)),
    "poptorch_json": Dialect(setter_calls.is_json, lambda content, origin, _: setter_calls.read_json(content, origin)),
    "optimum_trainer": Dialect(optimum_trainer.recognises, optimum_trainer.read),
    "optimum": Dialect(optimum.recognises, optimum.read),
    CALLS: Dialect(lambda content, name: False, lambda text, origin, _: setter_calls.read_lines(text, origin)),
}


def dialect_of(content: Mapping[Any, Any], origin: Origin) -> str:
    """Return the dialect that a map's keys, or its file's name, point to."""
    name = os.path.basename(origin.file or "").lower()
    return next((dialect for dialect, known in DIALECTS.items() if known.recognises(content, name)), NATIVE)
