"""PopTorch's JSON of setter names, as `Options.from_json` and `POPTORCH_DEFAULT_OPTIONS` take it."""

from __future__ import annotations

from typing import Mapping

from ipuopts.diagnostics import Origin
from ipuopts.formats.replay import Replay
from ipuopts.options.schema.nodes import to_python
from ipuopts.sources.layer import Layer


def read(content: Mapping[str, object], origin: Origin, hints: Mapping[str, object]) -> Layer:
    """Call each setter in turn, as in `{"deviceIterations": 4, "Training.gradientAccumulation": 8}`."""
    replay = Replay.start(origin)
    for setter, value in content.items():
        if setter != "dialect":
            replay.run_setter(str(setter), to_python(value), origin.at(setter))
    return replay.layer()
