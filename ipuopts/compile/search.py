"""Choose what to compile next, from what has been compiled so far. This runs nothing itself.

The search keeps the trial that came closest, and changes one lever on top of it, in the order of the ranking. A lever
that makes things worse is dropped. Once a trial compiles, the levers that showed no effect are taken away again.
"""

from __future__ import annotations

import itertools
import json
from dataclasses import dataclass, field
from typing import Collection, Iterator

from ipuopts.compile import proportion
from ipuopts.compile.levers import PROPORTION, Changes, Lever, Shortage, levers_left
from ipuopts.compile.results import COMPILED, OUT_OF_MEMORY, STREAM_TOO_LARGE, UNFINISHED, Result
from ipuopts.config import Config
from ipuopts.options.pipeline import LAYERS, SPLITS

_PROBES = 7  # of one IPU's proportion, before the dearer levers have their turn
_CLOSE = 0.10  # of a tile: so near, a dip that the curve does not show is worth looking for
_NO_GAIN = 0.01  # of the overshoot: a lever that gains less is likely not worth its speed


@dataclass(eq=False)
class Trial:
    """One compile of the search."""

    changes: Changes
    """All that differs from the source."""
    lever: Lever | None = None
    """What it adds to `base`. The source has neither, and nor has a trial that takes levers away."""
    base: Trial | None = None
    config: Config | None = None
    """It and `result` are known once the trial has run."""
    result: Result = field(default_factory=lambda: Result(UNFINISHED))

    @property
    def lineage(self) -> list[Trial]:
        """The trials that each added a lever on the way to this one, which comes last."""
        return [*self.base.lineage, self] if self.base else []


def identity(changes: Changes) -> str:
    return json.dumps(changes, sort_keys=True)


class Search:
    """The search for one mode of one config, or for one compile of a script."""

    def __init__(self, allowed: Collection[str] = (), excluded: Collection[str] = ()) -> None:
        """`allowed` are the levers that may change the results. `excluded` are those that cannot be pulled."""
        self._allowed, self._excluded = allowed, excluded
        self._seen: set[str] = set()
        self._harmful: set[str] = set()
        self._curves: dict[int | None, dict[float, float | None]] = {}  # by IPU
        self._first_fit: Trial | None = None
        self.best: Trial | None = None
        """The trial that compiled, or else the one that came closest."""

    @property
    def has_found(self) -> bool:
        return self._first_fit is not None

    def next_trials(self, count: int) -> list[Trial]:
        """Return up to so many trials that can run side by side, the most wanted first. None means the end."""
        trials: dict[str, Trial] = {}
        for trial in self._candidates():
            if identity(trial.changes) not in self._seen:
                trials.setdefault(identity(trial.changes), trial)
            if len(trials) == count:
                break
        return list(trials.values())

    def record(self, trial: Trial) -> None:
        """Take in a trial that has its config and its result."""
        self._seen.add(identity(trial.changes))
        if trial.result.outcome == COMPILED:
            if self.best is None or not self.has_found or len(trial.changes) < len(self.best.changes):
                self.best = trial
            self._first_fit = self._first_fit or trial
        elif self.best is None:
            self.best = trial
        elif not self.has_found and self._is_no_worse(trial):
            if self.best is trial.base or _is_closer(trial.result, self.best.result):
                self.best = trial

    def _is_no_worse(self, trial: Trial) -> bool:
        """Judge a trial's lever against the trial that it was added to, and remember what that showed."""
        assert trial.base is not None and trial.lever is not None
        new, old, key = trial.result, trial.base.result, trial.lever.key
        if key == PROPORTION:
            return self._note_probe(trial, trial.base)
        if key in (LAYERS, SPLITS):  # what leaves one IPU fills another, so only the figures count
            is_no_worse = _is_closer(new, old) or (
                new.outcome == old.outcome and _has_moved(new, old) and not old.overshoot
            )
        else:
            is_no_worse = _is_closer(new, old) or _has_moved(new, old) or _is_same(new, old)
        if not is_no_worse:
            self._harmful.add(identity(trial.lever.changes))
        return is_no_worse

    def _note_probe(self, trial: Trial, base: Trial) -> bool:
        assert base.config is not None and trial.lever is not None
        before, new = Shortage(base.config, base.result), trial.result
        curve = self._curve_of(before)
        stayed = new.outcome == OUT_OF_MEMORY and new.ipu == base.result.ipu
        curve[trial.lever.share] = new.overshoot if stayed else None
        is_first = len(curve) == 2
        return _has_moved(new, base.result) or _is_closer(new, base.result) or (is_first and _is_same(new, base.result))

    def _curve_of(self, shortage: Shortage) -> dict[float, float | None]:
        """Return the full IPU's curve, lowered by as much as other levers have gained since it was measured."""
        curve = self._curves.setdefault(shortage.ipu, {})
        then, now = curve.get(shortage.proportion), shortage.result.overshoot
        if then is not None and now is not None:
            curve.update({share: over - then + now for share, over in curve.items() if over is not None})
        curve[shortage.proportion] = now
        return curve

    def _candidates(self) -> Iterator[Trial]:
        best = self.best
        if best is None:
            yield Trial({})
        elif self._first_fit is not None:
            yield from self._leaner(self._first_fit, best)
        elif best.config is not None:
            for lever in self._levers(Shortage(best.config, best.result)):
                yield Trial({**best.changes, **lever.changes}, lever, best)

    def _levers(self, shortage: Shortage) -> Iterator[Lever]:
        result, overshoot = shortage.result, shortage.result.overshoot or 0.0
        levers = [lever for lever in levers_left(shortage) if lever.key != PROPORTION and self._may_pull(lever)]
        strong = [lever for lever in levers if lever.reach >= overshoot]
        early: list[float] = []
        before_the_drastic: list[float] = []
        last: list[float] = []
        if result.outcome == OUT_OF_MEMORY and not result.is_ruled_out:
            curve = self._curve_of(shortage)
            probes_left = max(0, _PROBES + 1 - len(curve))
            is_in_reach = overshoot <= max(curve)
            if is_in_reach or len(curve) == 1 or len(set(curve.values())) > 1:
                early = proportion.promising(curve)[:probes_left]
            if overshoot <= _CLOSE:
                before_the_drastic = proportion.unexplored(curve)[:probes_left]
            # With all else pulled, the curve may be another.
            last = proportion.unexplored({shortage.proportion: None}) if is_in_reach else []
        yield from map(shortage.proportion_lever, early)
        yield from itertools.takewhile(lambda lever: not lever.is_drastic, strong)
        yield from map(shortage.proportion_lever, before_the_drastic)
        yield from strong
        if not result.is_ruled_out:  # the bound counts nothing that a weak lever frees
            yield from levers
        yield from map(shortage.proportion_lever, last)

    def _may_pull(self, lever: Lever) -> bool:
        if not lever.changes or lever.key in self._excluded or identity(lever.changes) in self._harmful:
            return False
        return not lever.changes_results or lever.key in self._allowed

    def _leaner(self, found: Trial, best: Trial) -> Iterator[Trial]:
        """Yield the trial that compiled, without all the levers that showed no effect, and then without each."""
        steps = [step for step in found.lineage if step.lever is not None]
        idle = [step for step in steps if step.base and _is_idle(step.result, step.base.result)]
        kept = [step for step in steps if step.lever and step.lever.key in best.changes]
        for dropped in (idle, *([step] for step in reversed(idle))):
            changes = {
                k: v for step in kept if step.lever and step not in dropped for k, v in step.lever.changes.items()
            }
            if len(changes) < len(best.changes):
                yield Trial(changes)


def _is_closer(new: Result, old: Result) -> bool:
    if (new.outcome, old.outcome) == (OUT_OF_MEMORY, OUT_OF_MEMORY) and new.is_ruled_out != old.is_ruled_out:
        return old.is_ruled_out
    if new.outcome != old.outcome:
        return (new.outcome, old.outcome) == (OUT_OF_MEMORY, STREAM_TOO_LARGE)
    mine, theirs = _excess(new), _excess(old)
    return mine is not None and theirs is not None and mine < theirs


def _has_moved(new: Result, old: Result) -> bool:
    """The compiler names one tile. If that is now on another IPU, the first has ceased to be the trouble."""
    return new.outcome == old.outcome and not new.is_ruled_out and new.ipu != old.ipu


def _is_same(new: Result, old: Result) -> bool:
    return (new.outcome, new.ipu, _excess(new)) == (old.outcome, old.ipu, _excess(old))


def _is_idle(new: Result, old: Result) -> bool:
    if (new.outcome, new.ipu, new.is_ruled_out) != (old.outcome, old.ipu, old.is_ruled_out):
        return False
    return (_excess(new) or 0) >= (1 - _NO_GAIN) * (_excess(old) or 0)


def _excess(result: Result) -> int | None:
    excess: int | None = result.facts.get("bytes_over", result.facts.get("stream_length"))
    return excess
