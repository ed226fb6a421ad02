"""Raw flags for accumulation and replication"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, INFERENCE
from ipuopts.rules.effective import EffectiveSettings
from ipuopts.rules.rule import Finding, Findings, rule


@rule(
    "accumulation-flag-off",
    ERROR,
    source="popart:willow/src/sessionoptions.cpp:257",
    on="enableGradientAccumulation",
    bad="gradient_accumulation: 4, popart.enableGradientAccumulation: false",
    good="popart.enableGradientAccumulation: null",
)
def _accumulation_flag(settings: EffectiveSettings) -> Findings:
    """PopTorch turns accumulation on when the count is above 1. With the flag forced off, lowering fails."""
    if not settings.popart["enableGradientAccumulation"] and settings.accumulation > 1:
        key = settings.key("enableGradientAccumulation")
        message = f"enableGradientAccumulation is false, but accumulation is {settings.accumulation}"
        yield Finding(message, key, settings.key("gradient_accumulation"), fix=settings.drop(key))


@rule(
    "accumulation-flag-in-inference",
    ERROR,
    source="popart:willow/src/ir.cpp:1320",
    mode=INFERENCE,
    on="enableGradientAccumulation",
    bad="mode: inference, popart.enableGradientAccumulation: true",
    good="popart.enableGradientAccumulation: null",
)
def _accumulation_flag_inference(settings: EffectiveSettings) -> Findings:
    """PopART accumulates only in training."""
    if settings.popart["enableGradientAccumulation"]:
        key = settings.key("enableGradientAccumulation")
        yield Finding("enableGradientAccumulation cannot be true in inference", key, fix=settings.drop(key))


@rule(
    "replication-flag-off",
    ERROR,
    source="popart:willow/src/popx/irlowering.cpp:2566",
    on="enableReplicatedGraphs",
    bad="replicas: 2, popart.enableReplicatedGraphs: false",
    good="replicas: 1",
)
def _replication_flag(settings: EffectiveSettings) -> Findings:
    """PopTorch turns replication on when there are several replicas. With the flag forced off, lowering fails."""
    if not settings.popart["enableReplicatedGraphs"] and settings.replicas > 1:
        key = settings.key("enableReplicatedGraphs")
        yield Finding(
            f"enableReplicatedGraphs is false, but there are {settings.replicas} replicas",
            key,
            "replicas",
            fix=settings.drop(key),
        )
