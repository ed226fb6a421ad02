"""PopTorch's enums. Those of the setters and of the ops are declared beside them."""

from __future__ import annotations

from enum import IntEnum

from ipuopts.model.ops import MatMulSerializationMode, MultiConvPlanType, OverlapMode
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
)
from ipuopts.standin.lacking import module_getattr

__all__ = [
    "AutoStage",
    "CommGroupType",
    "ConnectionType",
    "DataLoaderMode",
    "HalfFloatCastingBehavior",
    "Liveness",
    "MatMulSerializationMode",
    "MeanReductionStrategy",
    "MultiConvPlanType",
    "OutputMode",
    "OverlapMode",
    "ReductionType",
    "SharingStrategy",
    "SyncPattern",
    "VariableRetrievalMode",
]


class DataLoaderMode(IntEnum):
    """Whether another process loads the batches. The stand-in's loader takes each, and starts no such process."""

    Sync, Async, AsyncRebatched = range(3)


class SharingStrategy(IntEnum):
    """How an asynchronous loader's process would get the data set."""

    SharedMemory, FileSystem, Fork, ForkServer = range(4)


class VariableRetrievalMode(IntEnum):
    """Which replicas' values of a grouped parameter come back to the host."""

    OnePerGroup, AllReplicas = 0, 2


__getattr__ = module_getattr("poptorch.enums")
