"""What goes unchecked: code that could not be traced, and the SDK's refusals that no rule can find."""

from __future__ import annotations

# These rules say that there is no verdict. They are declared in `traced/`, which a static check does not import.
NOT_TRACED = "model-not-traced"
SCRIPT_NOT_TRACED = "script-not-traced"
NO_VERDICT = (NOT_TRACED, SCRIPT_NOT_TRACED)

# Each refusal, with what it would take to find it.
NEEDS = {
    "ipu-id-size": "the machine, to know how many IPUs that device has.",
    "scheduler-dump-directory": "the file system of the machine that compiles. `compile` finds it.",
    "cache-misses-option-change": "a warm cache, and so two configs. `diff` reports it.",
}
