"""The reference builder's hazards, for the docs."""

from __future__ import annotations

# Hazard, then the rules that report it or how it is avoided.
HAZARDS: list[tuple[str, tuple[str, ...] | str]] = [
    ("Profiling drops the deterministic workers", "Profiling adds to the engine options."),
    ("Rank 0 alone profiles, under another cache key", ("profile-splits-cache",)),
    ("Engine options already on the options are replaced", "They are merged."),
    ("Partials and dithering erase each other", "Convolution options are merged."),
    ("IO tiles force sharded execution", ("io-tiles-force-sharded", "tuning-replaces-setting")),
    ("Recomputation is then lost too", ("sharded-loses-recompute", "recompute-mode-ignored")),
    ("The buffering depth goes under a deprecated key", "It goes under the current one."),
    ("A bad IO tile count hits a bare assertion", ("io-tiles-range",)),
    ("An enum's number is passed for a bool", "enableSyntheticData gets a bool."),
    ("Early gradient consumers can have no effect", ("early-gradient-consumers-no-effect",)),
    ("The recompute mode is ignored in a pipeline, and not validated", ("recompute-mode-ignored", "invalid-value")),
    ("Checkpoints lack optimizer state", ("optimizer-state-not-saved",)),
    (
        "Memory proportions are not checked",
        ("memory-proportion-range", "memory-proportion-unused-ipu", "memory-proportion-missing-ipu"),
    ),
    (
        "Validation loses the stable norm and the proportions (build_inference_options keeps the proportions)",
        ("stable-norm-differs",),
    ),
    ("Sharding and offload can have no effect", ("sharding-without-replicas", "optimizer-location-combined-sgd")),
    ("Loss scaling is turned on for a float32 model", ("loss-scaling-needs-half",)),
    (
        "The offline target is not checked",
        ("offline-with-ipu-model", "offline-with-ipu-id", "offline-version-unknown", "ipus-not-power-of-two"),
    ),
    (
        "The pipeline's minimums and the IPU total are not checked",
        ("pipeline-accumulation-too-small", "pipeline-iterations-too-small", "more-than-64-ipus"),
    ),
    ("The caller's output mode is overwritten", ("tuning-replaces-setting",)),
    (
        "Merged collectives depend on the outer schedule",
        ("merge-collectives-with-serial-schedule", "clipping-schedule-forced"),
    ),
    ("An empty cache path turns caching off; a Path fails (here it becomes a str)", ("cache-path-empty",)),
    ("Flags are forwarded untyped", "Each value is converted to the type that C++ wants."),
]
