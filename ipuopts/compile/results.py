"""What is to be compiled, and what came of it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from typing import Any, Final, Literal, Mapping, Sequence

from ipuopts.config import Config
from ipuopts.diagnostics import Diagnostic, Mode
from ipuopts.processes.command import Script
from ipuopts.processes.confinement import Confinement
from ipuopts.wording import printable

Outcome = Literal[
    "compiled",
    "out-of-memory",
    "stream-too-large",
    "unsupported-op",
    "invalid-options",
    "crashed",
    "timeout",
    "no-sdk",
    "skipped",
    "bad-model",
    "unfinished",
    "ended",
    "unrecognised",
]
COMPILED: Final = "compiled"
OUT_OF_MEMORY: Final = "out-of-memory"
STREAM_TOO_LARGE: Final = "stream-too-large"
UNSUPPORTED_OP: Final = "unsupported-op"
INVALID_OPTIONS: Final = "invalid-options"
CRASHED: Final = "crashed"
TIMEOUT: Final = "timeout"
NO_SDK: Final = "no-sdk"
FAILURES = (OUT_OF_MEMORY, STREAM_TOO_LARGE, UNSUPPORTED_OP, INVALID_OPTIONS, CRASHED)
UNDECIDED = (TIMEOUT, NO_SDK)

MEANINGS: dict[str, str] = {
    OUT_OF_MEMORY: "At least one tile needs more memory than it has, for weights, optimizer state, activations, "
    "temporaries and code together. `ipuopts fit` tells whether the weights and their state alone are too much.",
    STREAM_TOO_LARGE: "One transfer between the host and the IPUs is too large for its buffer. The SDK says that it is "
    "out of memory, but no tile is full. A large output is a common cause: return only what the host needs.",
    UNSUPPORTED_OP: "The model uses an operation, or a form of one, that PopTorch cannot compile. No option mends "
    "that. `ipuopts check --model` and `ipuopts trace` find many of them at their line, with no SDK.",
    INVALID_OPTIONS: "The static check found an error in the config, or PopTorch refused the options for this model, "
    "its blocks, its loss or its inputs.",
    CRASHED: "An exception that ipuopts does not know, which is shown whole, or the process died. SIGKILL often means "
    "that the host ran out of memory.",
}

# These say nothing about the config, so they are never reported among the results.
SKIPPED: Final = "skipped"
BAD_MODEL: Final = "bad-model"
UNFINISHED: Final = "unfinished"
UNRECOGNISED: Final = "unrecognised"  # by `diagnose`
ENDED: Final = "ended"  # a script, with no failed compile; the message completes "the script ..."
FINISHED = "ran to its end"

# The stages of a compile's process that the command tells apart.
IMPORTING = "importing PopTorch"
COMPILING = "compiling"
BETWEEN_COMPILES = "running on, with zeros as results"


@dataclass(frozen=True)
class ModelFacts:
    """What a look at the model adds to its config, for choosing among the levers."""

    has_convolutions: bool | None = None
    has_batch_norm: bool = False
    modules: Sequence[str] = ()
    """The dotted names of the modules, in the order of their declaration."""
    ipu_bytes: Sequence[int] = ()
    """The memory bound of each IPU."""
    cannot_fit: bool = False
    """Whether that bound rules the config out."""
    best_split: Mapping[str, Any] | None = None
    """The overrides that `fit` proposes, where the bound rules the config out."""

    def block_beside(self, split: str, step: int) -> str | None:
        """Return the like of a name of `pipeline_splits` in the block before (-1) or after (1), in the same style."""
        dotted = split.replace("/", ".")
        whole = next((name for name in self.modules if f".{name}".endswith(f".{dotted}")), None)
        if whole is None:
            return None
        wrapper = whole[: -len(dotted)]
        row = [name for name in self.modules if name.startswith(wrapper) and _kind(name) == _kind(whole)]
        position = row.index(whole) + step
        if not 0 <= position < len(row):
            return None
        return row[position][len(wrapper) :].replace(".", "/" if "/" in split else ".")


def _kind(module: str) -> tuple[int, str]:
    """`layer2.1.conv` is like `layer3.0.conv`, and `blocks.4` like `blocks.5`."""
    last = module.rpartition(".")[2]
    return module.count("."), "" if last.isdecimal() else last


@dataclass
class Result:
    """What came of one compile."""

    outcome: Outcome
    message: str = ""
    """One line."""
    error: str = ""
    """The SDK's whole text, or a traceback."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """The figures and names that were read from that text."""
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    read_error_log_at: float | None = None
    """When the text was read from poptorch_error.log, which all compiles in a folder share."""
    finding: Diagnostic | None = None
    """The rule that knows this refusal, with its fix."""
    model: ModelFacts | None = None
    is_ruled_out: bool = False
    """Whether the memory bound gave this result, so that nothing was compiled."""
    calls: Sequence[str] = ()
    """The setter calls that a search made on a script's options."""
    files_read: Mapping[str, str | None] = field(default_factory=dict)
    """The stamp of each file that went into it."""

    @property
    def ipu(self) -> int | None:
        """The IPU that is out of memory."""
        return self.facts.get("ipu")

    @property
    def overshoot(self) -> float | None:
        """What the fullest tile lacks, as a share of its memory."""
        over, available = self.facts.get("bytes_over"), self.facts.get("bytes_available")
        return over / available if over is not None and available else None


@dataclass(frozen=True)
class ModelWork:
    """What a process needs to compile a config with a model function."""

    config: Config
    model: str
    may_be_incomplete: bool = False
    """Whether the config is a base entry, which may lack keys that the model function needs."""
    fills_cache: bool = True
    asks_bound: bool = False
    """Whether a config that the memory bound rules out is spared its compile."""


@dataclass(frozen=True)
class ScriptWork:
    """What a process needs to compile a script's models."""

    script: Script
    confinement: Confinement
    ipu_version: int | None = None
    compiles: int | None = None
    """The script is stopped after so many."""
    budget_seconds: float = 60.0
    """From one compile to the next, as is `budget_calls`."""
    budget_calls: int = 20_000
    settled: tuple[int, ...] | None = None
    """In a search, the executors that need no more compiles. The first of any other is the trial."""
    changes: Mapping[str, Any] = field(default_factory=dict)
    """The config keys that the trial sets on the script's options."""
    handover: str = ""
    """A folder where its writes are real, for the executables."""


@dataclass
class Task:
    """One mode of one config, a whole script, or one of a script's compiles."""

    name: str
    mode: Mode | None
    """None for a file that cannot be read, and for a whole script."""
    config: Config | None = None
    """The config for an offline target."""
    diagnostics: list[Diagnostic] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    work: ModelWork | ScriptWork | None = None
    changes: Mapping[str, Any] | None = None
    """What a search has changed."""
    log: str | None = None
    result: Result | None = None
    starts: int = 0
    """How often its process was started."""

    # Of a whole script:
    compiled: list[Task] = field(default_factory=list)
    current: Task | None = None
    """The compile that is running, or to which `result` belongs."""
    waiting: dict[int, Task] = field(default_factory=dict)
    """The executors that have not come to a compile, by number."""

    executor: int = 0
    """Of a script's compile: the number of its executor."""

    @property
    def label(self) -> str:
        """The name and mode, safe to print."""
        shown = self.current or self
        return printable(shown.name) + (f" ({shown.mode})" if shown.mode else "")

    def parts(self) -> list[Task]:
        """Return what is reported: a script stands for its compiles, and for the models that it left uncompiled."""
        if not isinstance(self.work, ScriptWork):
            return [self]
        result, parts = self.result, list(self.compiled)
        how = result.message if result and result.outcome == ENDED else "was stopped"
        if self.current is not None:
            parts.append(replace(self.current, result=result, changes=self.changes))
        elif result is None or result.outcome != ENDED:
            parts.append(self)
        elif not parts and not self.waiting:
            parts.append(replace(self, result=Result(UNFINISHED, f"the script {how} before any compile")))
        # A script that ends by itself had no use for them, as when Lightning wraps a model for each of its loops.
        outcome: Outcome = (
            SKIPPED if self.compiled and (how == FINISHED or len(self.compiled) == self.work.compiles) else UNFINISHED
        )
        unused = Result(outcome, f"the script {how} before it compiled this model")
        return parts + [replace(task, result=unused) for task in self.waiting.values()]


def stamp_of(path: str) -> str | None:
    """Return what changes when a file is written, or None if there is no such file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return f"{status.st_mtime_ns} {status.st_size}"
