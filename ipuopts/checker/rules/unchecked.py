"""The SDK's refusals that are no rule here, each with what became of it."""

from __future__ import annotations

PREVENTED: dict[str, str] = {}

NEEDS = {
    "ipu-id-size": "the machine, to know how many IPUs that device has.",
    "scheduler-dump-directory": "the file system of the machine that compiles. `compile` finds it.",
    "cache-misses-option-change": "a warm cache, and so two configs. `diff` reports it.",
}
