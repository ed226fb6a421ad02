"""Offline execution strategies. They record stages and phases; no model is ever traced with them.

Private attributes carry PopTorch's names, so that one reader serves real and offline options.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, Iterable, TypeVar

from ipuopts.offline.enums import AutoStage, Liveness
from ipuopts.offline.store import require, require_type
from ipuopts.sdk.settings import PHASED, PIPELINED, SHARDED

P = TypeVar("P", bound="PhasedExecution")


class Stage:
    """Blocks that run together on one IPU."""

    def __init__(self, *block_ids: str) -> None:
        for block in block_ids:
            require_type(block, str, "a block id")
        self.blocks = block_ids
        self._ipu: int | None = None

    def ipu(self, ipu: int) -> Stage:
        require_type(ipu, int, "ipu")
        self._ipu = ipu
        return self

    def __repr__(self) -> str:
        return f"Stage({', '.join(map(repr, self.blocks))})" + ("" if self._ipu is None else f".ipu({self._ipu})")


class Phase:
    """Stages that run at the same time. Block names in place of stages make one stage."""

    def __init__(self, *arg: Any) -> None:
        self.stages: list[Stage] = list(arg) if all(isinstance(item, Stage) for item in arg) else [Stage(*arg)]

    def stage(self, idx: int) -> Stage:
        return self.stages[idx]

    def ipus(self, *ipus: int) -> None:
        require(len(ipus) == len(self.stages), f"{len(ipus)} IPUs for {len(self.stages)} stages", "phase-ipu-count")
        for position, ipu in enumerate(ipus):
            self.stages[position].ipu(ipu)

    def __repr__(self) -> str:
        return f"Phase({', '.join(map(repr, self.stages))})"


class ExecutionStrategy:
    """What all strategies share: which stage each block belongs to."""

    _mode: int

    def __init__(self, stages: Iterable[Stage]) -> None:
        self._block_map: dict[str, Stage] = {}
        for stage in stages:
            for block in stage.blocks:
                require(block not in self._block_map, f"block {block} is in two stages", "block-in-two-stages")
                self._block_map[block] = stage

    def stage(self, block_id: str) -> Stage:
        require(block_id in self._block_map, f"no stage holds block {block_id}")
        return self._block_map[block_id]

    def backendOptions(self) -> dict[str, object]:
        return {"execution_mode": self._mode}


class PipelinedExecution(ExecutionStrategy):
    """The stages work on successive micro batches at the same time."""

    _mode = PIPELINED

    def __init__(self, *args: Any) -> None:
        is_automatic = len(args) == 1 and isinstance(args[0], AutoStage)
        self._stages_manager = SimpleNamespace(_auto_stage=args[0] if is_automatic else AutoStage.SameAsIpu)
        super().__init__([] if is_automatic else map(_as_stage, args))

    def __repr__(self) -> str:
        stages = ", ".join(map(repr, dict.fromkeys(self._block_map.values())))
        return f"{type(self).__name__}({stages or f'AutoStage.{self._stages_manager._auto_stage.name}'})"


class ShardedExecution(PipelinedExecution):
    """The stages run one after another, each on its IPU."""

    _mode = SHARDED


class PhasedExecution(ExecutionStrategy):
    """The phases run one after another, and may keep their tensors off the chip in between."""

    _mode = PHASED
    _serial: bool

    def __init__(self, *phases: Phase | Stage | str | list[Stage | str]) -> None:
        require(phases, "a phased execution needs its phases", "phased-needs-phases")
        self._phases = [_as_phase(phase) for phase in phases]
        self._liveness, self._separate_backward = Liveness.AlwaysLive, False
        super().__init__(stage for phase in self._phases for stage in phase.stages)

    def phase(self, phase: int) -> Phase:
        require(isinstance(phase, int) and phase >= 0, "phases are numbered from 0")
        return self._phases[phase]

    def useSeparateBackwardPhase(self: P, use: bool = True) -> P:
        require_type(use, bool, "use")
        self._separate_backward = use
        return self

    def backendOptions(self) -> dict[str, object]:
        return dict(
            super().backendOptions(),
            separate_backward_phase=self._separate_backward,
            tensors_liveness=int(self._liveness),
            serial_phases_execution=self._serial,
        )

    def __repr__(self) -> str:
        settings = f"liveness={self._liveness.name}, separate_backward_phase={self._separate_backward}"
        return f"{type(self).__name__}({', '.join(map(repr, self._phases))}, {settings})"


class ParallelPhasedExecution(PhasedExecution):
    """Successive phases alternate between even and odd IPUs, so one loads while the other runs."""

    _serial = False

    def sendTensorsOffChipAfterFwd(self, off_chip: bool = True) -> ParallelPhasedExecution:
        require_type(off_chip, bool, "off_chip")
        self._liveness = Liveness.OffChipAfterFwd if off_chip else Liveness.AlwaysLive
        return self


class SerialPhasedExecution(PhasedExecution):
    """Every phase runs on the same IPUs."""

    _serial = True

    def setTensorsLiveness(self, liveness: Liveness) -> SerialPhasedExecution:
        require_type(liveness, Liveness, "liveness")
        self._liveness = liveness
        return self


def _as_stage(given: Stage | str | Iterable[str]) -> Stage:
    if isinstance(given, Stage):
        return given
    return Stage(given) if isinstance(given, str) else Stage(*given)


def _as_phase(given: Phase | Stage | str | list[Stage | str]) -> Phase:
    if isinstance(given, Phase):
        return given
    return Phase(*given) if isinstance(given, list) else Phase(given)
