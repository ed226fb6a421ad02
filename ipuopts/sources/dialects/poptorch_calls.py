"""PopTorch's call-per-line files, as `Options.loadFromFile` takes them."""

from __future__ import annotations

import re
from typing import Any, Mapping

from ipuopts.diagnostics import ConfigError, Origin
from ipuopts.sources.dialects.replay import Replay
from ipuopts.sources.layer import Layer


def read(content: Any, origin: Origin, hints: Mapping[str, Any]) -> Layer:
    if not isinstance(content, str):
        raise ConfigError.at(origin, "invalid-value", "the poptorch_calls dialect reads a file of calls", "dialect")
    replay, number, counted_to = Replay(origin), 1, 0
    for line in re.finditer(r"^([^\S\n]*)([^#\s].*)", content, re.MULTILINE):
        number += content.count("\n", counted_to, line.start())
        counted_to = line.start()
        replay.line(line[2], origin.replace(line=number, column=len(line[1]) + 1))
    return replay.layer()
