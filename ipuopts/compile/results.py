"""What is to be compiled, and what came of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ipuopts.config import Config
from ipuopts.diagnostics import Diagnostic, Mode
from ipuopts.wording import printable

COMPILED = "compiled"
OUT_OF_MEMORY = "out-of-memory"
STREAM_TOO_LARGE = "stream-too-large"
UNSUPPORTED_OP = "unsupported-op"
INVALID_OPTIONS = "invalid-options"
CRASHED = "crashed"
TIMEOUT = "timeout"
NO_SDK = "no-sdk"
FAILURES = (OUT_OF_MEMORY, STREAM_TOO_LARGE, UNSUPPORTED_OP, INVALID_OPTIONS, CRASHED)
UNDECIDED = (TIMEOUT, NO_SDK)

# These two say nothing about the config, so they are never reported as outcomes.
SKIPPED = "skipped"
BAD_MODEL = "bad-model"


@dataclass
class Result:
    """`message` is one line; `error` is the SDK's whole text or a traceback; `facts` are read from that text."""

    outcome: str
    message: str = ""
    error: str = ""
    facts: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    read_error_log_at: float | None = None


@dataclass
class Job:
    """One mode of one config. `config` is what the child builds; `mode` is None for a file that cannot be read."""

    name: str
    mode: Mode | None
    config: Config | None = None
    diagnostics: list[Diagnostic] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    may_be_incomplete: bool = False
    log: str | None = None
    result: Result | None = None

    @property
    def label(self) -> str:
        return printable(self.name) + (f" ({self.mode})" if self.mode else "")
