"""The best split of a model over a config's stages, as the overrides that give it."""

from __future__ import annotations

import itertools
from typing import Any, Iterator, NamedTuple, Sequence

from ipuopts.config import Config
from ipuopts.fit import cuts
from ipuopts.fit.activations import Activations
from ipuopts.fit.bound import Bound, lower_bound, visited_ipus
from ipuopts.fit.costs import total
from ipuopts.fit.partition import Cost, Item, Partition, Problem, Slot, most_even, smallest
from ipuopts.fit.subject import Subject
from ipuopts.fit.target import CANNOT_FIT, Target
from ipuopts.fit.work import multiply_adds
from ipuopts.model import names
from ipuopts.model.outline import Outline, Part, is_inside
from ipuopts.model.placement import Placement, divided_ipus, pinned, split_key, tail_ipu
from ipuopts.options.pipeline import EXPLICIT_STAGES, LAYER_MODULES, LAYERS, PINS, SPLITS
from ipuopts.sdk.layout import least_accumulation


class Split(NamedTuple):
    """One way to divide a model."""

    key: str
    """`layers_per_ipu` or `pipeline_splits`."""
    changes: dict[str, Any]
    """The value of that key, and all that must change with it."""
    bound: Bound
    """What the config comes to with those changes."""
    is_exact: bool = True

    @property
    def value(self) -> list[Any]:
        return list(self.changes[self.key])


def key_to_propose(subject: Subject, target: Target) -> str:
    """Return the config's own key, or else the one that suits the model."""
    config = target.config
    key, blocks = split_key(config), cuts.blocks_as_run(subject, config)
    if any(tie.between for tie in _homeward(subject, target, blocks)):
        return LAYERS  # a pin lasts until the next mark, and only this key marks every block
    if key is not None and (key == SPLITS or blocks):
        return key
    if SPLITS in config.given or len(blocks) < 2:
        return SPLITS
    outline = subject.outline
    inside = [part for part in outline.parts if any(is_inside(part.name, block.name) for block in blocks)]
    return LAYERS if 2 * Outline(tuple(inside)).parameters() > outline.parameters() else SPLITS


def best_split(subject: Subject, target: Target, key: str, stages: int, must_fit: bool = False) -> Split | None:
    """Return the split that is most even in compute among those under the bound, or else the one that is least over.

    `stages` is how many the key makes. None means that the model cannot be cut so often, or with `must_fit`, that no
    split is under the bound. The model's own blocks are left aside.
    """
    subject = subject._replace(own_seats=None)
    blocks = cuts.blocks_as_run(subject, target.config)
    changes = _groundwork(subject, target, key, blocks)
    prepared = target.changed(changes)
    if key == SPLITS:  # the stage that returns to a tied weight takes one more name
        stages += len(prepared.layout.path) - len(target.layout.path)
    row = _Row(subject, prepared, key, blocks, stages)
    split = None
    for found in row.partitions(must_fit):
        split = _completed(subject, target, key, {key: row.value_of(found.counts), **changes})
        split = split._replace(is_exact=found.is_exact)
        if split.bound.verdict != CANNOT_FIT:
            return split
    return None if must_fit else split


def _homeward(subject: Subject, target: Target, blocks: Sequence[Part]) -> list[cuts.Tie]:
    """Only a pipeline needs a weight on one IPU, and only a layout of ours can return to it."""
    if not target.settings.pipelined or not target.layout.is_spread or target.layout.key in EXPLICIT_STAGES:
        return []
    return [tie for tie in cuts.ties(subject, blocks) if tie.goes_home]


def _groundwork(subject: Subject, target: Target, key: str, blocks: Sequence[Part]) -> dict[str, Any]:
    """Return what every split needs: no rival key, the blocks in their order, and the way back to tied weights."""
    config, path, outline = target.config, target.layout.path, subject.outline
    changes: dict[str, Any] = {}
    if key == LAYERS and config.pipeline_splits:
        changes["unset"] = [SPLITS]
    declared = names.selected(outline, config.layer_modules) or sorted(blocks, key=outline.parts.index)
    if key == LAYERS and declared != blocks:
        patterns = list(dict.fromkeys(block.name.rpartition(".")[0] + ".*" for block in blocks))
        is_same = names.selected(outline, patterns) == blocks
        changes[LAYER_MODULES] = patterns if is_same else [block.name for block in blocks]
    pins = pinned(outline, config)
    for tie in _homeward(subject, target, blocks):
        for module in {subject.steps[position].module for position in tie.between}.difference(pins):
            changes[f"{PINS}.{module}"] = path[0]
        if path[-1] != path[0] and any(subject.steps[position].module not in pins for position in tie.late):
            changes["stage_ipus"] = [*path, path[0]]
    if "unset" in changes:  # the stages must outlast the key that made them
        changes.setdefault("stage_ipus", list(path))
    return changes


def _completed(subject: Subject, target: Target, key: str, changes: dict[str, Any]) -> Split:
    """Add the stages that pins make, and the batch that fills them."""
    bound = lower_bound(subject, target.changed(changes))
    if bound.target.config.pinned_modules and bound.seats and target.layout.key not in EXPLICIT_STAGES:
        path = visited_ipus(subject.steps, bound.seats)
        if path != list(bound.target.layout.path) and set(path) == set(bound.target.layout.path):
            changes = {**changes, "stage_ipus": path}
    changes = {**changes, **filling_batch(target.changed(changes), target.layout.stages)}
    return Split(key, changes, lower_bound(subject, target.changed(changes)))


def filling_batch(target: Target, stages_before: int) -> dict[str, int]:
    """Return the change that a pipeline needs if it has grown too long for its batch."""
    settings, stages = target.settings, target.layout.stages
    if not settings.pipelined or stages <= stages_before:
        return {}
    if not settings.training:
        return {"device_iterations": stages} if settings.iterations < stages else {}
    least = least_accumulation(stages)
    return {"gradient_accumulation": least} if settings.accumulation < least else {}


class _Row:
    """A forward pass as a row of items to divide, each from one possible start of a stage to the next."""

    def __init__(self, subject: Subject, target: Target, key: str, blocks: Sequence[Part], stages: int) -> None:
        self._subject, self._target, self._key, self._blocks = subject, target, key, blocks
        self._ipus = divided_ipus(target.config, target.layout, stages)
        self._starts = blocks if key == LAYERS else cuts.stage_starts(subject, blocks, len(self._ipus))
        # The one placement says which steps follow each start, if a start's "IPU" is its place in the row, negated.
        pins, after = pinned(subject.outline, target.config), {}
        before = {part.identity: ~index for index, part in reversed(list(enumerate(self._starts)))}
        if key == LAYERS and blocks:
            tail = tail_ipu(subject.outline, blocks, pins, target.layout, self._ipus)
            after = {} if tail is None else {blocks[-1].identity: tail}
        seats = Placement({"": self._ipus[0], **before, **pins}, after).seats(subject.steps)
        self._owners = [seat.ipu for seat in seats]

    def partitions(self, must_fit: bool) -> Iterator[Partition]:
        """Yield the most even cut that should be under the bound, and then the smallest one."""
        problem = self._problem()
        choices = [problem]
        if self._key == LAYERS:  # a stage may go without blocks, but an IPU is left idle only if it must be
            busy = [slot._replace(least=int(slot.ipu not in problem.fixed)) for slot in problem.slots]
            choices.insert(0, problem._replace(slots=busy))
        even = next(filter(None, (most_even(choice, self._target.capacity) for choice in choices)), None)
        if even is not None:
            yield even
        if even is not None or not must_fit:
            yield from itertools.islice(filter(None, map(smallest, choices)), 1)

    def value_of(self, counts: list[int]) -> list[Any]:
        """Return a cut as the value of the key."""
        if self._key == LAYERS:
            return counts
        starts = [self._starts[done] for done in itertools.accumulate(counts[:-1])]
        return _in_style(starts, self._subject.outline, self._target.config)

    def _problem(self) -> Problem:
        subject, target = self._subject, self._target
        positions: dict[int, list[int]] = {}
        for position, owner in enumerate(self._owners):
            positions.setdefault(owner, []).append(position)
        reads = subject.first_reads()

        def cost_of(steps: list[int]) -> Cost:
            load = total(target.costs.of(tensor) for position in steps for tensor in reads.get(position, ()))
            return Cost(sum(multiply_adds(subject.steps[position]) for position in steps), load.bytes)

        kept = names.selected(subject.outline, target.config.checkpoint_modules, self._blocks)
        activations = Activations(subject.steps, {part.identity for part in kept}, target.settings)
        runs = [positions.get(~index, []) for index in range(len(self._starts))]
        alone = [activations.bytes_of(run, is_stashed=True) for run in runs]
        pairs = [activations.bytes_of(first + second, is_stashed=True) for first, second in zip(runs, runs[1:])]
        following = [0, *(max(0, pair - first) for pair, first in zip(pairs, alone))]
        items = [Item(*cost_of(run), *sizes) for run, sizes in zip(runs, zip(alone, following))]

        stages = max(len(self._ipus), target.layout.stages)
        slots = []
        for stage, ipu in enumerate(self._ipus):
            copies = activations.copies(stage, stages)
            is_counted = copies > 1 or activations.kept == "gradient inputs"
            slots.append(Slot(ipu, int(self._key == SPLITS and stage > 0), copies if is_counted else 0))
        fixed = {ipu: cost_of(steps) for ipu, steps in positions.items() if ipu >= 0}
        return Problem(items, slots, {ipu: cost for ipu, cost in fixed.items() if any(cost)}, set(self._joined()))

    def _joined(self) -> Iterator[int]:
        """Yield the places in the row where a cut would part a module from itself, or a weight from a reader."""
        last = {part.identity: index for index, part in enumerate(self._starts)}
        for index, part in enumerate(self._starts):
            yield from range(index + 1, last[part.identity] + 1)
        if not self._target.settings.pipelined:
            return
        count, path = len(self._starts), self._target.layout.path
        for tie in cuts.ties(self._subject, self._blocks):
            early, late = self._items_of(tie.early), self._items_of(tie.late)
            if tie.goes_home and path[-1] == path[0]:
                yield from range(max(early, default=-1) + 1)
                yield from range(min(late, default=count) + 1, count + 1)
            elif not tie.goes_home:
                spanned = self._items_of(tie.readers)
                if len(early) < len(tie.early):  # a reader precedes the row
                    spanned.append(-1)
                if len(late) < len(tie.late):
                    spanned.append(count)
                yield from range(min(spanned, default=0) + 1, max(spanned, default=0) + 1)

    def _items_of(self, positions: list[int]) -> list[int]:
        return [~self._owners[position] for position in positions if self._owners[position] < 0]


def _in_style(starts: Sequence[Part], outline: Outline, config: Config) -> list[str]:
    """Write names as the config does: with its separator, and without the wrapper that it leaves out."""
    given, wrapper = config.pipeline_splits, ""
    for part in names.matches(outline, given[0])[:1] if given else ():
        wrapper = ".".join(part.name.split(".")[: -len(given[0].replace("/", ".").split("."))]) + "."
    written = []
    for part in starts:
        short = part.name[len(wrapper) :] if part.name.startswith(wrapper) else part.name
        written.append(short if names.matches(outline, short) == [part] else part.name)
    separator = "." if any("." in name for name in given) else "/"
    return [name.replace(".", separator) for name in written]
