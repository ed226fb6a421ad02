"""PopART's enums. Like the real ones they are not ints, so a raw key needs `int(...)` round them."""

from __future__ import annotations

from enum import Enum
from typing import Any

from ipuopts.sdk.popart_keys import ENUMS, PYTHON_NAMES

__all__ = sorted(ENUMS)


class _Numbered(Enum):
    def __index__(self) -> int:
        return int(self.value)


def __getattr__(name: str) -> Any:
    if name not in ENUMS:
        raise AttributeError(f"ipuopts.offline.popart holds only the enums of PopART's options, and {name} is none")
    members = {member: number for number, member in enumerate(ENUMS[name])}
    members.update({alias: members[member] for alias, member in PYTHON_NAMES.get(name, {}).items()})
    members.pop("None", None)
    make: Any = _Numbered
    return globals().setdefault(name, make(name, members, module=__name__))
