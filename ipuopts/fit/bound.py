"""The lower bound on each IPU's memory, and the verdict."""

from __future__ import annotations

import itertools
from typing import Iterator, NamedTuple, Sequence

from ipuopts.diagnostics import ConfigError, Diagnostic
from ipuopts.fit.activations import Activations, Kept
from ipuopts.fit.costs import Load, total
from ipuopts.fit.subject import Subject
from ipuopts.fit.target import Target, Verdict
from ipuopts.fit.work import multiply_adds
from ipuopts.model.names import is_for_another_model, unmatched_names
from ipuopts.model.outline import Step
from ipuopts.model.placement import Seat, place, split_key, split_modules, split_weights, wrong_order
from ipuopts.options.pipeline import CHECKPOINTS, LAYERS, PINS, SPLITS


class Bound(NamedTuple):
    """The least that each IPU of a replica must hold."""

    subject: Subject
    target: Target
    """The config, with the model's own stages if it has any."""
    loads: list[Load]
    """One for each IPU."""
    seats: list[Seat] | None
    """Where each step runs. None where nothing says where the stages start, so that the loads are an even spread."""
    kept: Kept = "nothing"
    """Which activations the loads count."""

    @property
    def is_placed(self) -> bool:
        return self.seats is not None

    @property
    def fullest(self) -> int:
        """The bytes of the fullest IPU."""
        return max(load.bytes for load in self.loads)

    @property
    def busiest(self) -> int:
        """The multiply-adds of the IPU that has the most."""
        return max(load.multiply_adds for load in self.loads)

    @property
    def verdict(self) -> Verdict:
        return self.target.verdict_on(self.fullest)

    def split_weights(self) -> list[tuple[str, str, int]]:
        """Return each module that reads a parameter of another IPU, which a pipeline refuses, with that and its IPU."""
        if self.seats is None or not self.target.settings.pipelined:
            return []
        return list(split_weights(self.subject.steps, self.seats))


def lower_bound(subject: Subject, target: Target) -> Bound:
    """Place the model as its own blocks say, or else as `prepare_model` would. Raises `ConfigError` as that does."""
    seats = subject.own_seats
    checkpoints: Sequence[str] = ()
    if seats is not None:
        path = visited_ipus(subject.steps, seats)
        target = target.changed({"stage_ipus": path, "unset": [SPLITS, LAYERS, PINS, "ipus_per_replica"]})
    else:
        _check_names(subject, target)
        placement = place(subject.outline, target.config, target.layout)
        if placement.has_blocks or target.layout.ipus == 1:
            seats, checkpoints = placement.seats(subject.steps), placement.checkpoints
    reads, costs = subject.first_reads(), target.costs
    if seats is None:
        tensors = [costs.of(tensor) for tensors in reads.values() for tensor in tensors]
        return Bound(subject, target, _evenly(tensors, target.layout.ipus), None)

    terms: list[list[Load]] = [[Load()] for _ in range(max(target.layout.ipus, *(seat.ipu + 1 for seat in seats)))]
    for position, (step, seat) in enumerate(zip(subject.steps, seats)):
        if step.kind == "compute":
            terms[seat.ipu] += [Load(multiply_adds=multiply_adds(step)), *map(costs.of, reads.get(position, ()))]
    activations = Activations(subject.steps, checkpoints, target.settings)
    for ipu, size in activations.on_each_ipu(seats).items():
        terms[ipu].append(Load(activations=size))
    return Bound(subject, target, list(map(total, terms)), seats, activations.kept)


def visited_ipus(steps: Sequence[Step], seats: Sequence[Seat]) -> list[int]:
    """Return the IPU of each stage in order of execution, as `stage_ipus` states it."""
    ipus = (seat.ipu for step, seat in zip(steps, seats) if step.parameters or (step.op and step.op.is_placed))
    return [ipu for ipu, _ in itertools.groupby(ipus)] or [0]


def passed_over(subject: Subject, target: Target) -> Iterator[Diagnostic]:
    """Yield the names that match no module, and without which the bound still holds."""
    for found in unmatched_names(subject.outline, target.config):
        if found.key == CHECKPOINTS or is_for_another_model(found, target.config):
            yield found


def _check_names(subject: Subject, target: Target) -> None:
    config, harmless = target.config, list(passed_over(subject, target))
    unmatched = [found for found in unmatched_names(subject.outline, config) if found not in harmless]
    if unmatched:
        raise ConfigError(unmatched)
    if split_key(config) == SPLITS:
        entered = [step.module for step in subject.steps if step.kind == "enter"]
        starts = [part.identity for part in split_modules(subject.outline, config)]
        for position, (earlier, later) in enumerate(zip(starts, starts[1:]), 1):
            if earlier in entered and later in entered and entered.index(later) < entered.index(earlier):
                raise wrong_order(config, position)


def _evenly(tensors: list[Load], ipus: int) -> list[Load]:
    """Share the tensors out as if they could be cut anywhere, except that some IPU must hold the largest whole."""
    whole, largest = total(tensors), max(tensors, key=lambda load: load.bytes, default=Load())
    alone = [largest] if ipus > 1 and largest.bytes * ipus > whole.bytes else []
    sharing = ipus - len(alone)
    # The odd bytes of each term go round in turn, so that no IPU ends above the rounded-up mean.
    columns, turn = [], 0
    for amount, taken in zip(whole, total(alone)):
        share, odd = divmod(amount - taken, sharing)
        columns.append([share + ((ipu - turn) % sharing < odd) for ipu in range(sharing)])
        turn += odd
    return [*alone, *(Load(*row) for row in zip(*columns))]
