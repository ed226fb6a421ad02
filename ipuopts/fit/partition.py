"""Cut a row of sizes into consecutive stages so that the fullest IPU holds the least, also where IPUs are revisited."""

from __future__ import annotations

from bisect import bisect_right
from itertools import accumulate
from typing import Iterator, Mapping, NamedTuple, Sequence, Tuple

# Revisits make this as hard as number partitioning, so a search for one limit is cut off after this many steps.
MOST_STEPS = 50_000

_Loads = Tuple[int, ...]


class Partition(NamedTuple):
    """`counts` holds the items of each stage. `is_exact` is false only if a search was cut off."""

    counts: list[int]
    fullest: int
    is_exact: bool


def partition(
    sizes: Sequence[int],
    path: Sequence[int],
    fixed: Mapping[int, int],
    least: Sequence[int],
    at_most: int | None = None,
) -> Partition | None:
    """Return the best cut, or None if there is none within `at_most`.

    Stage `s` is on IPU `path[s]` and takes at least `least[s]` items. `fixed` is what some IPUs hold already.
    """
    if sum(least) > len(sizes):
        return None
    if least[-1]:
        # The last stage's own items are known, and an earlier stage on its IPU must leave room for them.
        kept = len(sizes) - least[-1]
        held = {**fixed, path[-1]: fixed.get(path[-1], 0) + sum(sizes[kept:])}
        rest = partition(sizes[:kept], path, held, [*least[:-1], 0], at_most)
        return rest and rest._replace(counts=[*rest.counts[:-1], rest.counts[-1] + least[-1]])
    lowest = max([*sizes, *fixed.values(), 0])
    if any(least[1:]):
        # With later stages free to be empty the search is far smaller, and its answer is seldom lower.
        relaxed = partition(sizes, path, fixed, [least[0], *[0] * (len(path) - 1)], at_most)
        if relaxed is None:
            return None
        lowest = relaxed.fullest if relaxed.is_exact else lowest
    search = _Search(sizes, path, fixed, least)
    best = search.within(sum(sizes) + sum(fixed.values()) if at_most is None else at_most)
    if best is None:
        return None
    counts, fullest = best
    while lowest < fullest:
        limit = (lowest + fullest) // 2
        better = search.within(limit)
        if better is None:
            lowest = limit + 1
        else:
            counts, fullest = better
    return Partition(counts, fullest, not search.was_cut_off)


class _Search:
    def __init__(self, sizes: Sequence[int], path: Sequence[int], fixed: Mapping[int, int], least: Sequence[int]):
        self._path, self._least, self._items = path, least, len(sizes)
        self._sums = [0, *accumulate(sizes)]
        self._smallest_from = list(accumulate(reversed(sizes), min))[::-1]
        self._fixed = tuple(fixed.get(ipu, 0) for ipu in range(max([*path, *fixed]) + 1))
        self._ipus_from = [sorted(set(path[stage:])) for stage in range(len(path) + 1)]
        self._owed_from = [sum(least[stage:]) for stage in range(len(path) + 1)]
        self._is_greedy = [self._can_be_greedy(stage) for stage in range(len(path))]
        self.was_cut_off = False

    def _can_be_greedy(self, stage: int) -> bool:
        """Filling an IPU on its last visit does no harm, unless that pushes an item onto an IPU with other loads."""
        path = self._path
        if path[stage] in self._ipus_from[stage + 1]:
            return False
        later, owed = self._ipus_from[stage + 1], self._least[stage + 1 :]
        are_fresh = len(later) == len(path) - stage - 1 and set(later).isdisjoint(path[:stage])
        is_unburdened = not any(self._fixed[ipu] and least for ipu, least in zip(path[stage + 1 :], owed))
        return not any(owed) or (are_fresh and is_unburdened and max(owed) == 1)

    def within(self, limit: int) -> tuple[list[int], int] | None:
        """Return the counts and the fullest load of some cut that keeps every IPU within the limit."""
        if max(self._fixed) > limit:
            return None
        visited: set[tuple[int, ...]] = set()
        starts, choices = [0], [self._choices(0, 0, self._fixed, limit)]
        for _ in range(MOST_STEPS):
            if not choices:
                return None
            choice, stage = next(choices[-1], None), len(choices)
            if choice is None:
                del starts[-1], choices[-1]
                continue
            end, loads = choice
            if stage == len(self._path):
                return [after - before for before, after in zip(starts, [*starts[1:], end])], max(loads)
            state = (stage, end, *(loads[ipu] for ipu in self._ipus_from[stage]))
            if state not in visited:
                visited.add(state)
                starts.append(end)
                choices.append(self._choices(stage, end, loads, limit))
        self.was_cut_off = True
        return None

    def _choices(self, stage: int, start: int, loads: _Loads, limit: int) -> Iterator[tuple[int, _Loads]]:
        """Yield each end that the stage can have, the furthest first, with the loads that follow."""
        ipu, sums = self._path[stage], self._sums
        furthest = bisect_right(sums, sums[start] + limit - loads[ipu]) - 1
        for end in range(min(furthest, self._items - self._owed_from[stage + 1]), start + self._least[stage] - 1, -1):
            after = (*loads[:ipu], loads[ipu] + sums[end] - sums[start], *loads[ipu + 1 :])
            if self._has_room(stage + 1, end, after, limit):
                yield end, after
            elif ipu not in self._ipus_from[stage + 1]:
                return  # a nearer end would leave even more for the same room
            if self._is_greedy[stage]:
                return

    def _has_room(self, stage: int, start: int, loads: _Loads, limit: int) -> bool:
        if start == self._items:
            return True
        rooms, smallest = [limit - loads[ipu] for ipu in self._ipus_from[stage]], self._smallest_from[start]
        if not rooms or sum(rooms) < self._sums[-1] - self._sums[start]:
            return False
        return not smallest or sum(room // smallest for room in rooms) >= self._items - start
