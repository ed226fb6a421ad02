"""PopTorch's options: the offline ones, which here also note the line of each setter call."""

from __future__ import annotations

from typing import Mapping

from ipuopts.offline import (
    ConfigFileError,
    ParallelPhasedExecution,
    Phase,
    PipelinedExecution,
    SerialPhasedExecution,
    ShardedExecution,
    Stage,
    TensorLocationSettings,
)
from ipuopts.standin.lacking import module_getattr
from ipuopts.standin.origins import Options

__all__ = [
    "Attribute",
    "BlockId",
    "ConfigFileError",
    "Options",
    "ParallelPhasedExecution",
    "Phase",
    "PipelinedExecution",
    "SerialPhasedExecution",
    "ShardedExecution",
    "Stage",
    "TensorLocationSettings",
]

BlockId = str


class Attribute:
    """Gives PopART attributes to the ops within it. They steer outlining, and no rule depends on them."""

    def __init__(self, **attributes: Mapping[str, str]) -> None:
        self.attributes = attributes

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass


__getattr__ = module_getattr("poptorch.options")
