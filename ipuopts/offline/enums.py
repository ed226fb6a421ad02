"""The enums that PopTorch's setters take, and stand-ins for the two torch dtypes."""

from __future__ import annotations

from enum import Enum, IntEnum


class AutoStage(IntEnum):
    """How blocks without a stage get one."""

    SameAsIpu, AutoIncrement = range(2)


class CommGroupType(IntEnum):
    """How replicas are grouped."""

    All, Consecutive, Orthogonal, NoGrouping = range(4)


class ConnectionType(IntEnum):
    """When the process attaches to its device."""

    Always, OnDemand, Never = range(3)


class HalfFloatCastingBehavior(IntEnum):
    """How float16 and float32 were mixed before SDK 3.1."""

    FloatDowncastToHalf, HalfUpcastToFloat, Default = range(3)


class Liveness(IntEnum):
    """When phased execution moves tensors off the chip."""

    AlwaysLive, OffChipAfterFwd, OffChipAfterFwdNoOverlap, OffChipAfterEachPhase = range(4)


class MeanReductionStrategy(IntEnum):
    """When accumulated gradients are divided by their count."""

    Running, Post, PostAndLoss = range(3)


class OutputMode(IntEnum):
    """Which micro batches' outputs a step returns."""

    Final, EveryN, All, Sum, Default = range(5)


class ReductionType(IntEnum):
    """How gradients of micro batches and replicas are combined."""

    Sum, Mean, NoReduction = range(3)


class SyncPattern(IntEnum):
    """Which IPUs synchronise with each other."""

    Full, SinglePipeline, ReplicaAndLadder = range(3)


class dtype(Enum):
    """Stands for a torch dtype where torch is not installed. The value is PopART's name for it."""

    float16 = "half"
    float32 = "float"

    def __str__(self) -> str:
        return f"torch.{self.name}"


float16, float32 = dtype.float16, dtype.float32
