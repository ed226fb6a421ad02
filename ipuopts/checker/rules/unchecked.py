"""The SDK's refusals that are no rule here, each with what became of it."""

from __future__ import annotations

PREVENTED = {
    "popdist-owns-replication": "Under PopRun, the builders call nothing that PopDist's options refuse.",
    "options-frozen": "Given frozen options, the builders add to a clone and return that.",
}

NEEDS = {
    "batch-not-divisible": "the inputs. `Config.samples_per_step` is the size to feed, and `compile` expands to it.",
    "buffers-need-broadcast-off": "the model, to see whether it updates a buffer in place. `compile` finds it.",
    "ipu-id-size": "the machine, to know how many IPUs that device has.",
    "offline-cannot-run": "the script, to see whether it calls the model after compiling it.",
    "ipu-model-no-export": "the script, to see whether it saves the executable.",
    "half-accumulator-after-compile": "a run in which setOptimizer changes the accumulator type.",
    "scheduler-dump-directory": "the file system of the machine that compiles. `compile` finds it.",
    "cache-misses-option-change": "a warm cache, and so two configs. `diff` reports it.",
}
