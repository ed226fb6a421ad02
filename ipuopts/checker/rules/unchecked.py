"""The SDK's refusals that are no rule here, each with what became of it."""

from __future__ import annotations

PREVENTED = {
    "popdist-owns-replication": "Under PopRun, the builders call nothing that PopDist's options refuse.",
    "options-frozen": "Given frozen options, the builders add to a clone and return that.",
}

NEEDS = {
    "ipu-id-size": "the machine, to know how many IPUs that device has.",
    "scheduler-dump-directory": "the file system of the machine that compiles. `compile` finds it.",
    "cache-misses-option-change": "a warm cache, and so two configs. `diff` reports it.",
}
