"""The activations that must be on chip: those that training keeps for the backward pass, and those of one op.

A pipeline recomputes each stage from its inputs and checkpoints. It stashes those for every micro batch that is in
flight, which for stage `i` of `n` is `2 * (n - i) - 1` (popart: willow/src/transforms/pipeline.cpp:611 and :1477).
Without recomputation, what the gradients of products, convolutions and norms read is kept in their place.

An op has all its operands when it starts, and its result when it ends. Whether it has both at once is Poplar's choice,
so the larger counts. Beside them lies whatever is made before the op and read after it in every possible schedule.
A serialised product counts whole, since PopART joins its parts before anything reads them (serializematmuls.cpp:921).
"""

from __future__ import annotations

import heapq
from typing import Collection, Counter, Iterable, Iterator, Literal, Mapping, NamedTuple, Sequence

from ipuopts.rules.bound.costs import Costs
from ipuopts.rules.bound.ops import Held, Memory, is_norm, is_product, operands, together
from ipuopts.rules.job import NO_RECOMPUTATION, RECOMPUTE_PIPELINE, Job
from ipuopts.sdk.aten import CLASS_LOSSES, LOSSES
from ipuopts.sdk.graph import CHECKPOINT, Op, Trace, Value
from ipuopts.sdk.layout import Seat, least_accumulation
from ipuopts.sdk.popart_keys import ENUMS

Kept = Literal["nothing", "stash", "checkpoints", "gradient inputs"]

_RECOMPUTE_ALL = ENUMS["RecomputationType"].index("RecomputeAll")
# What lies beside an op takes a pass over its stage to find, so only a stage's largest ops are tried.
_OPS_TRIED = 4


class Need(NamedTuple):
    """The activations of one IPU at its fullest."""

    kept: int
    one_op: int  # what one op holds beyond those that are kept


def kept_under(job: Job) -> Kept:
    """Say which activations a job is sure to keep on chip until the backward pass."""
    if not job.training or _may_move_activations(job) or _is_serialised(job):
        return "nothing"
    if job.pipelining and not job.implicit_pipelining:
        return "nothing"
    if job.recomputation == NO_RECOMPUTATION:
        return "gradient inputs"
    if job.pipelining:
        return "stash" if job.recomputation == RECOMPUTE_PIPELINE else "nothing"
    return "checkpoints" if job.recomputation == _RECOMPUTE_ALL else "nothing"


def _may_move_activations(job: Job) -> bool:
    return job.phased or not (job.poptorch.get("location_activation") or {}).get("onChip", True)


def _is_serialised(job: Job) -> bool:
    return bool(job.popart.get("batchSerializationSettings.factor", 0) > 1)


def trained(ops: Sequence[Op]) -> set[int]:
    """Return the positions of the ops that get a gradient. Without a loss in the trace, every output has one."""
    losses = [value for op in ops if op.name in LOSSES for value in op.outputs]
    wanted, positions = {value.id for value in losses}, set()
    storages: set[int] = set()  # a write through one view reaches what reads another
    for position, op in reversed(list(enumerate(ops))):
        results = [value for value in op.outputs if value.requires_grad]
        if any(not losses or value.id in wanted or (op.writes and value.storage in storages) for value in results):
            wanted.update(value.id for value in op.inputs)
            storages.update(value.storage for value in op.inputs if value.requires_grad)
            positions.add(position)
    return positions


def stages_of(job: Job, trace: Trace, seats: Sequence[Seat]) -> list[tuple[int, list[int]]]:
    """Return the IPU and the ops' positions of each stage as PopART runs them, or without a pipeline, of each IPU."""
    by_seat: dict[Seat, list[int]] = {}
    is_pipeline = job.pipelining
    for position, (op, seat) in enumerate(zip(trace.ops, seats)):
        if op.is_placed:
            by_seat.setdefault(seat if is_pipeline else Seat(0, seat.ipu), []).append(position)
    stages: list[tuple[int, list[int]]] = []
    for seat in sorted(by_seat):
        if not stages or stages[-1][0] != seat.ipu:
            stages.append((seat.ipu, []))
        stages[-1][1].extend(by_seat[seat])
    return [(ipu, sorted(positions)) for ipu, positions in stages]


class Activations:
    """The data flow of a forward pass. `checkpoints` adds to the model's own: for a value's id, where it is marked."""

    def __init__(self, job: Job, trace: Trace, costs: Costs, checkpoints: Mapping[int, int]) -> None:
        self._job, self._trace, self._ops, self._costs = job, trace, trace.ops, costs
        self.kept: Kept = kept_under(job) if trace.inputs else "nothing"
        self.memory = Memory(trace, job.given.get("precision", "").startswith("16"))
        self._weights = {weight.id: weight for weight in trace.weights if weight.kind == "parameter"}
        self._made_at = {value.id: position for position, op in enumerate(self._ops) for value in op.outputs}
        own = {op.outputs[0].id: position for position, op in enumerate(self._ops) if op.name == CHECKPOINT}
        self._checkpointed_at = {**checkpoints, **own}
        self._trained = trained(self._ops)
        self._counts_ops = bool(trace.inputs) and not _is_serialised(job)

    def on_each_ipu(self, seats: Sequence[Seat]) -> dict[int, Need]:
        stages = stages_of(self._job, self._trace, seats)
        stashed, unstashed, fullest = Counter[int](), Counter[int](), Counter[int]()
        for number, (ipu, positions) in enumerate(stages):
            copies = self.copies(number, len(stages))
            held = self.kept_by(positions, is_stashed=copies > 1)
            (stashed if copies > 1 else unstashed)[ipu] += copies * sum(held.values())
            fullest[ipu] = max(fullest[ipu], self._fullest_moment(positions, held if copies == 1 else {}))
        # A stash is memory of its own. What else is kept may be the op's very tensors, or be made only after it.
        return {ipu: Need(stashed[ipu] + unstashed[ipu], max(0, fullest[ipu] - unstashed[ipu])) for ipu in fullest}

    def copies(self, stage: int, stages: int) -> int:
        """Return how many micro batches a stage keeps activations for."""
        return least_accumulation(stages - stage) if self._job.pipelining else 1

    def kept_by(self, positions: Collection[int], is_stashed: bool) -> Held:
        """Return what a stage of these ops keeps for one micro batch. A pipeline's last stage is not stashed."""
        if self.kept == "nothing":
            return {}
        reads = [(value, at) for at in positions if at in self._trained for value in _read_by_gradient(self._ops[at])]
        if self.kept == "gradient inputs":
            values: Iterable[Value] = (value for value, _ in reads)
        elif self.kept == "stash" and is_stashed:
            values = self._recomputed_from(reads, set(positions))
        else:
            values = self._checkpoints_needed(reads, set(positions))
        return together(map(self.memory.of, values))

    def largest_op(self, positions: Iterable[int]) -> int:
        """Return the most bytes that one of these ops holds, wherever the others run."""
        return max((self._at_once(self._ops[at], {}) for at in positions if self._counts_ops), default=0)

    def _fullest_moment(self, positions: Sequence[int], kept: Held) -> int:
        if not self._counts_ops or _may_move_activations(self._job):
            return self.largest_op(positions)
        # Of equal ops the later goes first, since more is kept by then.
        tried = heapq.nlargest(_OPS_TRIED, positions, key=lambda at: (self._at_once(self._ops[at], {}), at))
        return max(self._at_once(self._ops[at], self._live_across(at, positions, kept)) for at in tried)

    def _at_once(self, op: Op, beside: Held) -> int:
        """Return the bytes that are live as an op starts or as it ends, whichever are more."""
        read = operands(op)
        at_start = sum(together([beside, *map(self.memory.of, read)]).values())
        at_end = sum(together([beside, *map(self.memory.of, op.outputs[:1])]).values())
        if op.name in CLASS_LOSSES:  # beside the scores, it makes a one-hot tensor of their size (popx/op/nllx.cpp)
            at_start += self.memory.size(read[0])
        if is_product(op) or op.name == "embedding":  # a weight that is sharded or off chip is fetched whole
            weights = {value.storage for value in read if value.storage in self._weights}
            at_start += sum(self._costs.fetched(self._weights[storage]) for storage in weights)
        return max(at_start, at_end)

    def _live_across(self, position: int, stage: Sequence[int], kept: Held) -> Held:
        """Return the stage's own storages that an op depends on, and that an op which depends on it reads."""
        needed, before = {value.id for value in operands(self._ops[position])}, list(operands(self._ops[position]))
        for op in reversed(self._ops[stage[0] : position]):
            if any(value.id in needed for value in op.outputs):
                needed.update(value.id for value in op.inputs)
                before += operands(op)
        following, own = {value.id for value in self._ops[position].outputs[:1]}, set(stage)
        after: list[Value] = []
        for at, op in enumerate(self._ops[position + 1 : stage[-1] + 1], position + 1):
            if any(value.id in following for value in op.inputs):
                if at in own and any(value.id in following for value in operands(op)):
                    after += operands(op)
                following.update(value.id for value in op.outputs)
        # The backward pass follows only those ops that lead to the loss.
        later = together([*map(self.memory.of, after), kept if position in self._trained else {}])
        earlier = together(map(self.memory.of, before))
        return {
            storage: min(size, later[storage])
            for storage, size in earlier.items()
            if storage in later and self._made_at.get(storage) in own
        }

    def _recomputed_from(self, reads: Iterable[tuple[Value, int]], stage: Collection[int]) -> Iterator[Value]:
        """Go back from each value and the position that reads it, to the stage's inputs and checkpoints."""
        pending, recomputed = list(reads), set()
        while pending:
            value, reader = pending.pop()
            made_at = self._made_at.get(value.id, -1)
            if made_at not in stage or self._checkpointed_at.get(value.id, reader) < reader:
                yield value
            elif made_at not in recomputed:
                recomputed.add(made_at)
                pending += [(source, made_at) for source in self._ops[made_at].inputs]

    def _checkpoints_needed(self, reads: Sequence[tuple[Value, int]], stage: Collection[int]) -> Iterator[Value]:
        """What follows the last checkpoint need not be recomputed, so only the ops before it count."""
        last = max((at for value, at in self._checkpointed_at.items() if self._made_at.get(value) in stage), default=-1)
        for value in self._recomputed_from([read for read in reads if read[1] < last], stage):
            if value.id in self._checkpointed_at:
                yield value


def _read_by_gradient(op: Op) -> list[Value]:
    """Return the inputs that PopART's gradient of an op is known to read."""
    if is_product(op):
        left, right = operands(op)
        return [value for value, other in ((left, right), (right, left)) if other.requires_grad]
    if op.name == "embedding":
        return [op.inputs[1]]
    # A batch norm that does not train is a plain scale and shift.
    if is_norm(op) and op.arguments.get("training", "no_training" not in op.name):
        return [op.inputs[0]]
    return []
