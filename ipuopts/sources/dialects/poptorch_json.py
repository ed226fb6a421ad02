"""PopTorch's JSON of setter names, as `Options.from_json` and `POPTORCH_DEFAULT_OPTIONS` take it."""

from __future__ import annotations

from functools import partial
from typing import Any, Mapping

from ipuopts.diagnostics import Origin
from ipuopts.offline import statements
from ipuopts.options.schema.nodes import to_python
from ipuopts.sources.dialects.replay import Replay
from ipuopts.sources.layer import Layer


def read(content: Mapping[Any, Any], origin: Origin, hints: Mapping[str, Any]) -> Layer:
    replay = Replay(origin)
    for setter, value in content.items():
        if setter != "dialect":
            replay.step(partial(statements.from_json, str(setter), to_python(value), replay.options), origin.at(setter))
    return replay.layer()
