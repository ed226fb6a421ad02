"""Cut a row of blocks into consecutive stages that are even in compute and stay within a limit of memory.

A pipeline runs at the pace of its busiest IPU, so that comes first. Among cuts that are equal in it, the one with the
emptiest fullest IPU wins, and among those, the one that is most even throughout.
"""

from __future__ import annotations

import itertools
import math
from typing import Callable, Collection, Iterator, Mapping, NamedTuple, Sequence, Tuple

# A path that revisits several IPUs is as hard as number partitioning, so a stage keeps only so many partial cuts:
# this number, divided by the count of items.
MOST_EFFORT = 30_000
# A tight limit makes a search small, so the limit starts near the ideal and is loosened by these factors.
_SLACKS = (1.02, 1.1, 1.5, math.inf)


class Cost(NamedTuple):
    """What an IPU has to do and to hold."""

    work: int = 0
    bytes: int = 0
    one_op: int = 0
    """The part of `bytes` that its largest op holds. Only one op runs at a time."""


class Item(NamedTuple):
    """One block. `when_first` and `when_following` are the activations that it keeps for one micro batch."""

    work: int
    bytes: int
    when_first: int = 0
    when_following: int = 0
    one_op: int = 0


class Slot(NamedTuple):
    """One stage to fill."""

    ipu: int
    least: int = 0
    """The fewest items that it may take."""
    copies: int = 0
    """The micro batches that it keeps activations for."""


class Problem(NamedTuple):
    items: Sequence[Item]
    slots: Sequence[Slot]
    fixed: Mapping[int, Cost]
    """What some IPUs have already."""
    joined: Collection[int] = ()
    """The positions before which no stage may end. The count of items stands for the end of the row."""


class Partition(NamedTuple):
    counts: list[int]
    """The items of each stage."""
    is_exact: bool
    """False only if a search was cut off."""


def most_even(problem: Problem, most_bytes: float) -> Partition | None:
    """Return the cut that is most even in work among those within `most_bytes`, or None if there is none."""
    search = _Search(problem)
    work = search.least_peak("work", most_bytes)
    size = None if work is None else search.least_peak("bytes", work, most_bytes)
    return None if work is None or size is None else search.smoothest(work, size)


def smallest(problem: Problem) -> Partition | None:
    """Return the cut that leaves the fewest bytes on the fullest IPU, or None if the row cannot be cut so often."""
    search = _Search(problem)
    size = search.least_peak("bytes", math.inf)
    work = None if size is None else search.least_peak("work", size)
    return None if work is None or size is None else search.smoothest(work, size)


# How far a partial cut has come, and the costs so far of the IPUs that it will return to.
_State = Tuple[int, Tuple[Cost, ...]]
# Adds an IPU that is complete to the score so far. A lower score is better.
_Score = Callable[[int, Cost], int]


class _Search:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._is_exact = problem, True
        self._found: list[int] = []  # the counts of the last cut that a search found
        items, ipus = problem.items, [slot.ipu for slot in problem.slots]
        self._work, self._bytes, self._following = (
            [0, *itertools.accumulate(getattr(item, field) for item in items)]
            for field in ("work", "bytes", "when_following")
        )
        self._one_op = [item.one_op for item in items]
        self._ahead = [set(ipus[stage:]) for stage in range(len(ipus) + 1)]
        self._revisited = [sorted(ahead.intersection(ipus[:stage])) for stage, ahead in enumerate(self._ahead)]

    def least_peak(self, term: str, limit_of_other: float, limit: float = math.inf) -> int | None:
        """Return the least that the IPU with the most of one term can have."""
        problem = self._problem
        amounts = [getattr(cost, term) for cost in (*problem.items, *problem.fixed.values())]
        ideal = max([1, *amounts, sum(amounts) / len(self._ahead[0].union(problem.fixed))])
        for allowed in sorted({min(limit, ideal * slack) for slack in _SLACKS}):
            most_work, most_bytes = (allowed, limit_of_other) if term == "work" else (limit_of_other, allowed)
            peak = self._best(most_work, most_bytes, lambda score, cost: max(score, getattr(cost, term)))
            if peak is not None:
                return peak
        return self._peak_of_found(term)

    def smoothest(self, most_work: int, most_bytes: int) -> Partition:
        """Return the cut within both limits that has the least sum of squares."""
        term = "work" if self._work[-1] else "bytes"
        self._best(most_work, most_bytes, lambda score, cost: score + getattr(cost, term) ** 2)
        return Partition(self._found, self._is_exact)

    def _peak_of_found(self, term: str) -> int | None:
        """A search that is cut off may miss even the cut that an earlier one found."""
        if not self._found:
            return None
        costs, start = dict(self._problem.fixed), 0
        for slot, count in zip(self._problem.slots, self._found):
            costs[slot.ipu] = self._with_items(costs.get(slot.ipu, Cost()), slot, start, start + count)
            start += count
        return max(getattr(cost, term) for cost in costs.values())  # type: ignore[no-any-return]

    def _best(self, most_work: float, most_bytes: float, add: _Score) -> int | None:
        """Return the lowest score of any cut within the limits, and remember that cut."""
        fixed, score = self._problem.fixed, 0
        for ipu in fixed.keys() - self._ahead[0]:
            if fixed[ipu].work > most_work or fixed[ipu].bytes > most_bytes:
                return None
            score = add(score, fixed[ipu])
        states: dict[_State, tuple[int, list[int]]] = {(0, ()): (score, [])}
        for stage, slot in enumerate(self._problem.slots):
            reached: dict[_State, tuple[int, list[int]]] = {}
            for (start, costs), (score, counts) in states.items():
                held = {**fixed, **dict(zip(self._revisited[stage], costs))}
                for end, cost in self._ends(stage, start, held, most_work, most_bytes):
                    state = end, tuple(cost if ipu == slot.ipu else held[ipu] for ipu in self._revisited[stage + 1])
                    scored = score if slot.ipu in self._ahead[stage + 1] else add(score, cost)
                    if state not in reached or scored < reached[state][0]:
                        reached[state] = scored, [*counts, end - start]
            states = self._thinned(reached, stage)
        if not states:
            return None
        ((score, self._found),) = states.values()
        return score

    def _ends(
        self, stage: int, start: int, held: Mapping[int, Cost], most_work: float, most_bytes: float
    ) -> Iterator[tuple[int, Cost]]:
        """Yield each end of a stage that leaves room for the rest, with the cost of its IPU."""
        slot, count, ahead = self._problem.slots[stage], len(self._problem.items), self._ahead[stage + 1]
        taken = [held[ipu] for ipu in ahead.intersection(held) if ipu != slot.ipu]
        spare_work = len(ahead) * most_work - sum(cost.work for cost in taken) if ahead else 0
        spare_bytes = len(ahead) * most_bytes - sum(cost.bytes for cost in taken) if ahead else 0
        for end in range(max(start + slot.least, 0 if ahead else count), count + 1):
            cost = self._with_items(held.get(slot.ipu, Cost()), slot, start, end)
            if cost.work > most_work or cost.bytes > most_bytes:
                return
            own = cost if slot.ipu in ahead else Cost()
            has_room = (
                self._work[-1] - self._work[end] + own.work <= spare_work
                and self._bytes[-1] - self._bytes[end] + own.bytes <= spare_bytes
            )
            if has_room and not (ahead and end in self._problem.joined):
                yield end, cost

    def _with_items(self, cost: Cost, slot: Slot, start: int, end: int) -> Cost:
        if start == end:
            return cost
        activations = self._problem.items[start].when_first + self._following[end] - self._following[start + 1]
        size = self._bytes[end] - self._bytes[start] + slot.copies * activations
        one_op = max(cost.one_op, *self._one_op[start:end])
        return Cost(cost.work + self._work[end] - self._work[start], cost.bytes + size + one_op - cost.one_op, one_op)

    def _thinned(self, states: dict[_State, tuple[int, list[int]]], stage: int) -> dict[_State, tuple[int, list[int]]]:
        """Of too many partial cuts, keep those that are nearest to an even pace."""
        count = len(self._problem.items)
        most = max(count + 1, MOST_EFFORT // (count or 1))
        if len(states) <= most:
            return states
        self._is_exact = False
        pace = count * (stage + 1) / len(self._problem.slots)
        kept = sorted(states, key=lambda state: (abs(state[0] - pace), max(state[1], default=Cost())))[:most]
        return {state: states[state] for state in kept}
