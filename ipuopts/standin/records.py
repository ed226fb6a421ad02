"""What the script's process tells the command: each compile, and how the run ended."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ipuopts.diagnostics import Mode, Origin
from ipuopts.fit.measuring import of_compile
from ipuopts.report.export import options_data

if TYPE_CHECKING:  # it needs torch, and the command's own process does not
    from ipuopts.trace.verdict import Verdict


class Limits(NamedTuple):
    """How far a script is run."""

    compiles: int | None = 1  # None for all
    timeout: float = 300.0  # seconds for the script to reach its first compile, and for each trace
    budget_seconds: float = 60.0  # from one compile to the next
    budget_calls: int = 20_000  # of executors, from one compile to the next
    ignored: tuple[str, ...] = ()  # rules that neither stop the script nor are reported, where it can go on
    saves_configs: bool = False


class SavedConfig(NamedTuple):
    """What `--save` writes for a compile."""

    text: str  # YAML that gives its options, with the traced facts and the optimizer
    omissions: tuple[str, ...] = ()  # what that could not express


class Compile(NamedTuple):
    """One compile that the script asked for."""

    mode: Mode
    stage_ipus: list[int] | None  # None if the forward pass did not finish
    micro_batch_size: int | None
    options: dict[str, Any]  # `toDict()`, as the compiler would get it
    place: Origin  # the script's line that compiles
    config: SavedConfig | None  # None without `--save`, or if no config can hold the options
    memory: dict[str, Any] | None = None  # what `fit --format json` prints; None if the forward pass did not finish
    bars: str = ""  # the same for a person


class Ending(NamedTuple):
    """Why the script ran no further.

    It has `finished`, made `enough` compiles, was `refused` with a finding, asked for what the stand-in is `lacking`,
    or was `cut short` by anything else.
    """

    kind: Literal["finished", "enough", "refused", "lacking", "cut short"]
    reason: str = ""  # completes "the script ..."
    fix: str = ""
    file: str | None = None
    line: int | None = None


def record_of(verdict: Verdict, options: Any, mode: Mode, place: Origin, config: SavedConfig | None = None) -> Compile:
    """Return a compile as plain data."""
    stage_ipus = None if verdict.trace is None else list(verdict.trace.stage_ipus)
    record = Compile(mode, stage_ipus, verdict.micro_batch_size, options_data(options), place, config)
    if verdict.trace is None:
        return record
    bound = of_compile(verdict.job)
    return record._replace(memory=bound.to_dict(), bars=bound.bars())
