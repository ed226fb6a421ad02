"""Choose the next memory proportion to try on one IPU. Memory is not monotonic in it, so this is no bisection.

A lower proportion leaves less for temporary values, but makes more code and exchange. So the overshoots that were
seen only bound what lies between them: it is taken to be at most twice as steep as the steepest change so far.
"""

from __future__ import annotations

from typing import Iterator, Mapping, NamedTuple, Optional, Tuple

from ipuopts.sdk.settings import DEFAULT_PROPORTION

# The overshoot at each proportion that was tried, as a share of a tile. None where the compiler did not say.
Curve = Mapping[float, Optional[float]]
Point = Tuple[float, float]

LOWEST, _HIGHEST = 0.05, 0.9
_USUAL = (0.2, 0.1, 0.3, 0.4, 0.15, 0.05, 0.25, 0.5, 0.35, 0.45, 0.6, 0.8)  # for when the figures show no way
_STEEPER = 2.0
_NOISE = 0.02  # of a tile
_CLOSEST = 0.015  # two proportions that are closer than this tell the same


def first_step(share: float, overshoot: float | None) -> float | None:
    """Return a lower proportion, the further down the larger the overshoot, or None if there is no lower one."""
    factor = 1 / 3 if overshoot is None or overshoot > 0.15 else 1 / 2 if overshoot > 0.03 else 2 / 3
    lower = max(LOWEST, round(share * factor, 2))
    return lower if lower < share else None


def promising(curve: Curve) -> list[float]:
    """Return the proportions that might fit, for all that the curve shows, the likeliest first."""
    points = sorted((share, over) for share, over in curve.items() if over is not None)
    if len(curve) == 1:
        ((share, over),) = curve.items()
        return _new([first_step(share, over) or share, *_USUAL], curve)
    if len({over for _, over in points}) < 2:
        return unexplored(curve)
    slope = max(abs(y2 - y1) / (x2 - x1) for (x1, y1), (x2, y2) in zip(points, points[1:]))
    best = min(over for _, over in points)
    hopes = [*_between(points, slope), _beyond(points[0], points[1], LOWEST, slope)]
    # Few jobs gain from more than the default, so that waits until the stretches below it have had their turn.
    top = _HIGHEST if points[-1][1] == best and len(points) > 3 else max(points[-1][0], DEFAULT_PROPORTION)
    hopes.append(_beyond(points[-1], points[-2], top, slope))
    return _new([hope.share for hope in sorted(hopes) if hope.least <= _NOISE], curve)


class _Hope(NamedTuple):
    """A stretch of proportions that were not tried."""

    least: float
    """The least overshoot that it can hold."""
    share: float
    """Where to look for that."""


def _between(points: list[Point], slope: float) -> Iterator[_Hope]:
    for (x1, y1), (x2, y2) in zip(points, points[1:]):
        least = (y1 + y2 - _STEEPER * slope * (x2 - x1)) / 2
        if len(points) == 2:  # they may lie on two sides of a valley, and then their slope says nothing
            least = min(least, _NOISE)
        yield _Hope(least, (x1 + x2) / 2)


def _beyond(outer: Point, inner: Point, end: float, slope: float) -> _Hope:
    (x, y), room = outer, abs(end - outer[0])
    fall = (inner[1] - y) / abs(inner[0] - x)
    if fall <= 0:
        step, least = room / 2, y - slope * room
    else:  # go a little past the place where this line reaches zero
        step = min(room, 1.2 * y / fall + 2 * _CLOSEST)
        least = -1.0 if y <= fall * room else y - _STEEPER * slope * room
    return _Hope(least, x + step if end > x else x - step)


def unexplored(curve: Curve) -> list[float]:
    """Return the usual proportions that lie near none that was tried."""
    return _new(list(_USUAL), curve)


def _new(shares: list[float], curve: Curve) -> list[float]:
    chosen: list[float] = []
    for share in (round(share, 2) for share in shares):
        if all(abs(share - other) > _CLOSEST for other in (*curve, *chosen)):
            chosen.append(share)
    return chosen
