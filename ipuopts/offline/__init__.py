"""PopTorch's options without the SDK or torch: the same setters, refusals and `toDict()`. It cannot compile.

`from ipuopts import offline as poptorch`, with `offline.popart`, lets an existing options builder run anywhere.
"""

from __future__ import annotations

from ipuopts.offline import enums, options, popart
from ipuopts.offline.enums import (
    AutoStage,
    CommGroupType,
    ConnectionType,
    HalfFloatCastingBehavior,
    Liveness,
    MeanReductionStrategy,
    OutputMode,
    ReductionType,
    SyncPattern,
    float16,
    float32,
)
from ipuopts.offline.groups import TensorLocationSettings
from ipuopts.offline.options import Options
from ipuopts.offline.statements import ConfigFileError
from ipuopts.offline.strategies import (
    ParallelPhasedExecution,
    Phase,
    PipelinedExecution,
    SerialPhasedExecution,
    ShardedExecution,
    Stage,
)

__all__ = [
    "AutoStage",
    "CommGroupType",
    "ConfigFileError",
    "ConnectionType",
    "HalfFloatCastingBehavior",
    "Liveness",
    "MeanReductionStrategy",
    "Options",
    "OutputMode",
    "ParallelPhasedExecution",
    "Phase",
    "PipelinedExecution",
    "ReductionType",
    "SerialPhasedExecution",
    "ShardedExecution",
    "Stage",
    "SyncPattern",
    "TensorLocationSettings",
    "enums",
    "float16",
    "float32",
    "options",
    "popart",
]
