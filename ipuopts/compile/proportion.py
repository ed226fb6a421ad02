"""Choose the next memory proportion to try on one IPU. Memory is not monotonic in it, so this is no bisection.

A lower proportion leaves less for temporary values, but makes more code and exchange. So the overshoots that were
seen only bound what lies between them: it is taken to be at most twice as steep as the steepest change so far.
"""

from __future__ import annotations

from typing import Mapping

from ipuopts.sdk.settings import DEFAULT_PROPORTION

# The overshoot at each proportion that was tried, as a share of a tile. None where the compiler did not say.
Curve = Mapping[float, "float | None"]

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
    hopes = []  # the least overshoot that a stretch can hold, and where to look for it
    for (x1, y1), (x2, y2) in zip(points, points[1:]):
        least = (y1 + y2 - _STEEPER * slope * (x2 - x1)) / 2
        if len(points) == 2:  # they may lie on two sides of a valley, and then their slope says nothing
            least = min(least, _NOISE)
        lean = (y1 - y2) / (2 * _STEEPER * slope) if len(points) > 2 else 0
        hopes.append((least, (x1 + x2) / 2 + lean))
    best = min(over for _, over in points)
    top = _HIGHEST if points[-1][1] == best else max(points[-1][0], DEFAULT_PROPORTION)
    for (x, y), (inner_x, inner_y), end in ((points[0], points[1], LOWEST), (points[-1], points[-2], top)):
        room, falls = abs(end - x), (inner_y - y) / abs(inner_x - x)
        if falls > 0:  # go a little past the place where this line reaches zero
            step = min(room, 1.2 * y / falls + _CLOSEST + 0.005)
            least = -1.0 if y <= falls * room else y - _STEEPER * slope * room
        else:
            step, least = room / 2, y - slope * room
        hopes.append((least, x + step if end > x else x - step))
    return _new([share for least, share in sorted(hopes) if least <= _NOISE], curve)


def unexplored(curve: Curve) -> list[float]:
    """Return the usual proportions that lie near none that was tried."""
    return _new(list(_USUAL), curve)


def _new(shares: list[float], curve: Curve) -> list[float]:
    chosen: list[float] = []
    for share in (round(share, 2) for share in shares):
        if all(abs(share - other) > _CLOSEST for other in (*curve, *chosen)):
            chosen.append(share)
    return chosen
