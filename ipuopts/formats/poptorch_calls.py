"""PopTorch's call-per-line files, as `Options.loadFromFile` takes them."""

from __future__ import annotations

from typing import Mapping

from ipuopts.diagnostics import ConfigError, Origin
from ipuopts.formats.replay import Replay
from ipuopts.sources.layer import Layer


def read(content: object, origin: Origin, hints: Mapping[str, object]) -> Layer:
    """Make the call on each line of a file's text."""
    if not isinstance(content, str):
        raise ConfigError.at(origin, "invalid-value", "the poptorch_calls dialect reads a file of calls", "dialect")
    replay = Replay.start(origin)
    for number, line in enumerate(content.split("\n"), 1):
        call = line.lstrip()
        if call and not call.startswith("#"):
            replay.run_line(call, origin.replace(line=number, column=len(line) - len(call) + 1))
    return replay.layer()
