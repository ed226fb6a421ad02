"""The enums that PopTorch's setters take, and stand-ins for the two torch dtypes."""

from __future__ import annotations

from enum import Enum, IntEnum


class AutoStage(IntEnum):
    SameAsIpu, AutoIncrement = range(2)


class CommGroupType(IntEnum):
    All, Consecutive, Orthogonal, NoGrouping = range(4)


class ConnectionType(IntEnum):
    Always, OnDemand, Never = range(3)


class HalfFloatCastingBehavior(IntEnum):
    FloatDowncastToHalf, HalfUpcastToFloat, Default = range(3)


class Liveness(IntEnum):
    AlwaysLive, OffChipAfterFwd, OffChipAfterFwdNoOverlap, OffChipAfterEachPhase = range(4)


class MeanReductionStrategy(IntEnum):
    Running, Post, PostAndLoss = range(3)


class OutputMode(IntEnum):
    Final, EveryN, All, Sum, Default = range(5)


class ReductionType(IntEnum):
    Sum, Mean, NoReduction = range(3)


class SyncPattern(IntEnum):
    Full, SinglePipeline, ReplicaAndLadder = range(3)


class dtype(Enum):
    float16 = "half"
    float32 = "float"

    def __str__(self) -> str:
        return f"torch.{self.name}"


float16, float32 = dtype.float16, dtype.float32
