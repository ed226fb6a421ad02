"""The best split of a model over a config's stages, as the overrides that give it."""

from __future__ import annotations

import itertools
from typing import Any, Iterator, NamedTuple, Sequence

from ipuopts.config import Config
from ipuopts.fit import cuts
from ipuopts.fit.partition import Cost, Item, Partition, Problem, Slot, most_even, smallest
from ipuopts.fit.placing import Subject, changed, lower_bound, visited_ipus
from ipuopts.model import names
from ipuopts.model.outline import Outline, Part, is_inside
from ipuopts.model.placement import Placement, divided_ipus, pinned, split_key, tail_ipu
from ipuopts.options.pipeline import EXPLICIT_STAGES, LAYER_MODULES, LAYERS, PINS, SPLITS
from ipuopts.rules.bound.activations import Activations
from ipuopts.rules.bound.costs import costs_of, total
from ipuopts.rules.bound.loads import CANNOT_FIT, Bound, capacity_of, first_reads
from ipuopts.rules.bound.ops import multiply_adds
from ipuopts.rules.job import Job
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


def key_to_propose(subject: Subject, job: Job) -> str:
    """Return the config's own key, or else the one that suits the model."""
    config = job.config
    key, blocks = split_key(config), cuts.blocks_as_run(subject, config)
    if any(tie.between for tie in _homeward(subject, job, blocks)):
        return LAYERS  # a pin lasts until the next mark, and only this key marks every block
    if key is not None and (key == SPLITS or blocks):
        return key
    if SPLITS in config.given or len(blocks) < 2:
        return SPLITS
    outline = subject.outline
    inside = [part for part in outline.parts if any(is_inside(part.name, block.name) for block in blocks)]
    return LAYERS if 2 * Outline(tuple(inside)).parameters() > outline.parameters() else SPLITS


def best_split(subject: Subject, job: Job, key: str, stages: int, must_fit: bool = False) -> Split | None:
    """Return the split that is most even in compute among those under the bound, or else the one that is least over.

    `stages` is how many the key makes. None means that the model cannot be cut so often, or with `must_fit`, that no
    split is under the bound. The model's own blocks are left aside.
    """
    subject = subject._replace(own_seats=None)
    blocks = cuts.blocks_as_run(subject, job.config)
    changes = _groundwork(subject, job, key, blocks)
    prepared = changed(job, changes)
    if key == SPLITS:  # the stage that returns to a tied weight takes one more name
        stages += len(prepared.layout.path) - len(job.layout.path)
    row = _Row(subject, prepared, key, blocks, stages)
    split = None
    for found in row.partitions(must_fit):
        split = _completed(subject, job, key, {key: row.value_of(found.counts), **changes})
        split = split._replace(is_exact=found.is_exact)
        if split.bound.verdict != CANNOT_FIT:
            return split
    return None if must_fit else split


def _homeward(subject: Subject, job: Job, blocks: Sequence[Part]) -> list[cuts.Tie]:
    """Only a pipeline needs a weight on one IPU, and only a layout of ours can return to it."""
    if not job.pipelined or not job.layout.is_spread or job.layout.key in EXPLICIT_STAGES:
        return []
    return [tie for tie in cuts.ties(subject, blocks) if tie.goes_home]


def _groundwork(subject: Subject, job: Job, key: str, blocks: Sequence[Part]) -> dict[str, Any]:
    """Return what every split needs: no rival key, the blocks in their order, and the way back to tied weights."""
    config, path, outline = job.config, job.layout.path, subject.outline
    changes: dict[str, Any] = {}
    if key == LAYERS and config.pipeline_splits:
        changes["unset"] = [SPLITS]
    declared = names.selected(outline, config.layer_modules) or sorted(blocks, key=outline.parts.index)
    if key == LAYERS and declared != blocks:
        patterns = list(dict.fromkeys(block.name.rpartition(".")[0] + ".*" for block in blocks))
        is_same = names.selected(outline, patterns) == blocks
        changes[LAYER_MODULES] = patterns if is_same else [block.name for block in blocks]
    pins = pinned(outline, config)
    for tie in _homeward(subject, job, blocks):
        for module in {subject.steps[position].module for position in tie.between}.difference(pins):
            changes[f"{PINS}.{module}"] = path[0]
        if path[-1] != path[0] and any(subject.steps[position].module not in pins for position in tie.late):
            changes["stage_ipus"] = [*path, path[0]]
    if "unset" in changes:  # the stages must outlast the key that made them
        changes.setdefault("stage_ipus", list(path))
    return changes


def _completed(subject: Subject, job: Job, key: str, changes: dict[str, Any]) -> Split:
    """Add the stages that pins make, and the batch that fills them."""
    bound = lower_bound(subject, changed(job, changes))
    if bound.job.config.pinned_modules and bound.seats and job.layout.key not in EXPLICIT_STAGES:
        path = visited_ipus(subject.steps, bound.seats)
        if path != list(bound.job.layout.path) and set(path) == set(bound.job.layout.path):
            changes = {**changes, "stage_ipus": path}
    changes = {**changes, **filling_batch(changed(job, changes), job.layout.stages)}
    return Split(key, changes, lower_bound(subject, changed(job, changes)))


def filling_batch(job: Job, stages_before: int) -> dict[str, int]:
    """Return the change that a pipeline needs if it has grown too long for its batch."""
    stages = job.layout.stages
    if not job.pipelined or stages <= stages_before:
        return {}
    if not job.training:
        return {"device_iterations": stages} if job.iterations < stages else {}
    least = least_accumulation(stages)
    return {"gradient_accumulation": least} if job.accumulation < least else {}


class _Row:
    """A forward pass as a row of items to divide, each from one possible start of a stage to the next."""

    def __init__(self, subject: Subject, job: Job, key: str, blocks: Sequence[Part], stages: int) -> None:
        self._subject, self._job, self._key, self._blocks = subject, job, key, blocks
        self._ipus = divided_ipus(job.config, job.layout, stages)
        self._starts = blocks if key == LAYERS else cuts.stage_starts(subject, blocks, len(self._ipus))
        # The one placement says which steps follow each start, if a start's "IPU" is its place in the row, negated.
        pins, after = pinned(subject.outline, job.config), {}
        before = {part.identity: ~index for index, part in reversed(list(enumerate(self._starts)))}
        if key == LAYERS and blocks:
            tail = tail_ipu(subject.outline, blocks, pins, job.layout, self._ipus)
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
        even = next(filter(None, (most_even(choice, capacity_of(self._job)) for choice in choices)), None)
        if even is not None:
            yield even
        if even is not None or not must_fit:
            yield from itertools.islice(filter(None, map(smallest, choices)), 1)

    def value_of(self, counts: list[int]) -> list[Any]:
        """Return a cut as the value of the key."""
        if self._key == LAYERS:
            return counts
        starts = [self._starts[done] for done in itertools.accumulate(counts[:-1])]
        return _in_style(starts, self._subject.outline, self._job.config)

    def _problem(self) -> Problem:
        subject, job = self._subject, self._job
        positions: dict[int, list[int]] = {}
        for position, owner in enumerate(self._owners):
            positions.setdefault(owner, []).append(position)
        reads, costs = first_reads(subject.trace), costs_of(job)
        checkpoints = names.selected(subject.outline, job.config.checkpoint_modules, self._blocks)
        activations = Activations(job, subject.trace, costs, subject.marks([part.identity for part in checkpoints]))

        def cost_of(steps: list[int]) -> Cost:
            load = total(costs.of(weight) for position in steps for weight in reads.get(position, ()))
            work = sum(multiply_adds(subject.trace.ops[position]) for position in steps)
            one_op = activations.largest_op(steps)
            return Cost(work, load.bytes + one_op, one_op)

        def kept(steps: list[int]) -> int:
            return sum(activations.kept_by(steps, is_stashed=True).values())

        runs = [positions.get(~index, []) for index in range(len(self._starts))]
        alone, pairs = list(map(kept, runs)), [kept(first + second) for first, second in zip(runs, runs[1:])]
        following = [0, *(max(0, pair - first) for pair, first in zip(pairs, alone))]
        items = [
            Item(cost.work, cost.bytes - cost.one_op, when_first, when_following, cost.one_op)
            for cost, when_first, when_following in zip(map(cost_of, runs), alone, following)
        ]

        stages = max(len(self._ipus), job.layout.stages)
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
        if not self._job.pipelined:
            return
        count, path = len(self._starts), self._job.layout.path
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
