"""Since 2.6, `torch.load` refuses every class that it has not been told is safe. Ours hold only data."""

from __future__ import annotations

import sys
from typing import Any

from ipuopts.config import Config, _restore
from ipuopts.diagnostics import Diagnostic, Origin
from ipuopts.values import FrozenMap


def allow_in_torch_load(*more: object) -> None:
    """Put a config and its parts, and `more`, on torch's list. It does nothing unless the script has imported torch."""
    serialization: Any = sys.modules.get("torch.serialization")
    if hasattr(serialization, "get_unsafe_globals_in_checkpoint"):  # new in 2.6, as are entries with a name
        serialization.add_safe_globals([Config, _restore, FrozenMap, Origin, Diagnostic, *more])
