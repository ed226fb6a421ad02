"""Raw flags for accumulation and replication"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, INFERENCE
from ipuopts.rules.job import Job
from ipuopts.rules.rule import Finding, Findings, rule


@rule(
    "accumulation-flag-off",
    ERROR,
    source="popart:willow/src/sessionoptions.cpp:257",
    on="enableGradientAccumulation",
    bad="gradient_accumulation: 4, popart.enableGradientAccumulation: false",
    good="popart.enableGradientAccumulation: null",
)
def _accumulation_flag(job: Job) -> Findings:
    """PopTorch turns accumulation on when the count is above 1. With the flag forced off, lowering fails."""
    if not job.popart["enableGradientAccumulation"] and job.accumulation > 1:
        key = job.key("enableGradientAccumulation")
        message = f"enableGradientAccumulation is false, but accumulation is {job.accumulation}"
        yield Finding(message, key, job.key("gradient_accumulation"), fix=job.drop(key))


@rule(
    "accumulation-flag-in-inference",
    ERROR,
    source="popart:willow/src/ir.cpp:1320",
    mode=INFERENCE,
    on="enableGradientAccumulation",
    bad="mode: inference, popart.enableGradientAccumulation: true",
    good="popart.enableGradientAccumulation: null",
)
def _accumulation_flag_inference(job: Job) -> Findings:
    """PopART accumulates only in training."""
    if job.popart["enableGradientAccumulation"]:
        key = job.key("enableGradientAccumulation")
        yield Finding("enableGradientAccumulation cannot be true in inference", key, fix=job.drop(key))


@rule(
    "replication-flag-off",
    ERROR,
    source="popart:willow/src/popx/irlowering.cpp:2566",
    on="enableReplicatedGraphs",
    bad="replicas: 2, popart.enableReplicatedGraphs: false",
    good="replicas: 1",
)
def _replication_flag(job: Job) -> Findings:
    """PopTorch turns replication on when there are several replicas. With the flag forced off, lowering fails."""
    if not job.popart["enableReplicatedGraphs"] and job.replicas > 1:
        key = job.key("enableReplicatedGraphs")
        yield Finding(
            f"enableReplicatedGraphs is false, but there are {job.replicas} replicas",
            key,
            "replicas",
            fix=job.drop(key),
        )
