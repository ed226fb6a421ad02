"""The SDK's refusals that no rule can find."""

from __future__ import annotations

# Each refusal, with what it would take to find it.
NEEDS = {
    "ipu-id-size": "the machine, to know how many IPUs that device has.",
    "scheduler-dump-directory": "the file system of the machine that compiles. `compile` finds it.",
    "cache-misses-option-change": "a warm cache. The builders prevent it with a sub-folder.",
}
