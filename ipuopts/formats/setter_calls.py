"""PopTorch's own two formats: a call on each line, and JSON of setter names."""

from __future__ import annotations

from typing import Any, Mapping

from ipuopts.diagnostics import ConfigError, Origin
from ipuopts.options.schema.nodes import to_python
from ipuopts.sources.evidence import is_setter
from ipuopts.sources.layer import Layer


def read_lines(text: object, origin: Origin) -> Layer:
    """Read a file as `Options.loadFromFile` takes it."""
    if not isinstance(text, str):
        raise ConfigError.at(origin, "invalid-value", "the poptorch_calls dialect reads a file of calls", "dialect")
    from ipuopts.formats.replay import Replay

    replay = Replay.start(origin)
    for number, line in enumerate(text.split("\n"), 1):
        call = line.lstrip()
        if call and not call.startswith("#"):
            replay.run_line(call, origin.replace(line=number, column=len(line) - len(call) + 1))
    return replay.layer()


def is_json(content: Mapping[Any, Any], file_name: str) -> bool:
    keys = [key for key in content if isinstance(key, str) and key != "dialect"]
    return not any(key.islower() and "." not in key for key in keys) and any(map(is_setter, keys))


def read_json(content: Mapping[str, object], origin: Origin) -> Layer:
    """Read what `Options.from_json` takes, as in `{"deviceIterations": 4, "Training.gradientAccumulation": 8}`."""
    from ipuopts.formats.replay import Replay

    replay = Replay.start(origin)
    for setter, value in content.items():
        if setter != "dialect":
            replay.run_setter(str(setter), to_python(value), origin.at(setter))
    return replay.layer()
