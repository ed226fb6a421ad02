"""Where an execution strategy puts the blocks that it lists."""

from __future__ import annotations

from typing import NamedTuple

from ipuopts.sdk.settings import PHASED, Settings

SAME_AS_IPU, AUTO_INCREMENT = range(2)  # PopTorch's AutoStage


class Slot(NamedTuple):
    """Where a strategy puts a block. Without an `ipu`, the block's own counts, and then the stage's number."""

    stage: int
    phase: int
    ipu: int | None


class Strategy(NamedTuple):
    """`slots` holds the blocks that the strategy lists. If it lists none, `auto_stage` numbers them."""

    slots: dict[str, Slot]
    auto_stage: int


def strategy_of(settings: Settings | None) -> Strategy:
    """Read the strategy of some options. Without options it is AutoIncrement, which takes any blocks."""
    if settings is None:
        return Strategy({}, AUTO_INCREMENT)
    held = settings.poptorch
    slots = {}
    if held["execution_mode"] == PHASED:
        for phase, stages in enumerate(held["phases"]):
            slots.update({name: Slot(-1, phase, ipu) for names, ipu in stages for name in names})
    else:
        for stage, (names, ipu) in enumerate(held["stages"]):
            slots.update(dict.fromkeys(names, Slot(stage, -1, ipu)))
    return Strategy(slots, held["auto_stage"])
