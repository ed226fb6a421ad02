"""What to say about a key that is no option: nothing, unless it is a typo or an ambiguous spelling."""

from __future__ import annotations

from ipuopts.options import SPELLINGS
from ipuopts.wording import edits

AMBIGUOUS = {
    "pipeline": "layers_per_ipu, pipeline_splits or stage_ipus",
    "pipelined_layers": "layers_per_ipu or stage_ipus",
    "amp": "available_memory_proportion or precision",
    "num_ipus": "replicas and ipus_per_replica, or system",
    "num_IPUs": "replicas and ipus_per_replica, or system",
    "half": "precision, half_partial and enable_stochastic_rounding",
    "ipus": "ipus_per_replica or system",
}
_SHORTEST_NAME = 8
# Words in their own right that happen to lie two edits from an option.
_NOT_TYPOS = ("reference", "executor", "moment", "decision", "replicate", "pattern", "application_key")
_NAMES = [
    (name.lower(), name, option.name)
    for name, (option, alias) in SPELLINGS.items()
    if len(name) >= _SHORTEST_NAME and not (alias and alias.weak)
]
_near_by_key: dict[str, tuple[str, str] | None] = {}
cleared: set[str] = set()  # names seen to be neither an option nor anything like one


def near_miss(key: str) -> tuple[str, str] | None:
    """Return the spelling that `key` is at most two edits from, and its option's name."""
    if key not in _near_by_key:
        if len(_near_by_key) > 10_000:
            _near_by_key.clear()
            cleared.clear()
        word = key.lower()
        letters = set(word)
        found = sorted(
            (edits(word, lower, 2), name, option)
            for lower, name, option in _NAMES
            if abs(len(lower) - len(word)) <= 2 and len(letters.difference(lower)) <= 2 and word not in _NOT_TYPOS
        )
        _near_by_key[key] = found[0][1:] if found and found[0][0] <= 2 else None
        if _near_by_key[key] is None and key.isidentifier() and key not in SPELLINGS and key not in AMBIGUOUS:
            cleared.add(key)
    return _near_by_key[key]
