"""When each stage of a pipeline works (popart: willow/src/transforms/pipeline.cpp:2278 and :2323).

PopART fills the pipeline, runs it and flushes it for each weight update, or in inference for each call. Stage `i` works
on micro batch `m` in cycle `i + m`. Training adds a backward stage for each forward stage but the last, which does
both passes at once. Neighbouring stages on one IPU are one stage (:985).
"""

from __future__ import annotations

import itertools
from typing import NamedTuple, Sequence

BUSY_PERCENT = 90  # the utilisation that advice aims for


class Schedule(NamedTuple):
    """One fill, run and flush."""

    path: tuple[int, ...]
    """The IPU of each forward stage."""
    training: bool
    micro_batches: int

    @classmethod
    def of(cls, path: Sequence[int], training: bool, accumulation: int, iterations: int) -> Schedule:
        merged = tuple(ipu for ipu, _ in itertools.groupby(path))
        return cls(merged, training, accumulation if training and accumulation > 1 else iterations)

    @property
    def depth(self) -> int:
        """The forward and backward stages that a micro batch goes through."""
        return 2 * len(self.path) - 1 if self.training else len(self.path)

    @property
    def cycles(self) -> int:
        return self.micro_batches + self.depth - 1

    @property
    def utilisation(self) -> float:
        """The share of the cycles in which a stage works."""
        return self.micro_batches / self.cycles

    def micro_batches_for(self, percent: int) -> int:
        """Return the fewest that keep the stages working for this share of the cycles."""
        return -(-percent * (self.depth - 1) // (100 - percent))

    def works(self, stage: int, cycle: int) -> bool:
        """Say whether a stage works in a cycle. The backward stages are numbered on from the forward ones."""
        return 0 <= cycle - stage < self.micro_batches

    def backward_stage(self, stage: int) -> int:
        return self.depth - 1 - stage
