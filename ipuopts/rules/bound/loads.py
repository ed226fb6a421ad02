"""Add up the bound of each IPU, and give the verdict."""

from __future__ import annotations

from typing import Iterator, Literal, Mapping, NamedTuple, Sequence

from ipuopts.rules.bound.activations import Activations, Kept, trained
from ipuopts.rules.bound.costs import Costs, Load, costs_of, total
from ipuopts.rules.bound.ops import multiply_adds
from ipuopts.rules.job import Job
from ipuopts.sdk.graph import Op, Trace, Value
from ipuopts.sdk.hardware import BYTES_PER_TILE, SYSTEMS, TILES
from ipuopts.sdk.layout import Seat

Verdict = Literal["cannot-fit", "not-ruled-out"]
CANNOT_FIT: Verdict = "cannot-fit"
NOT_RULED_OUT: Verdict = "not-ruled-out"
MK2, C600 = 2, 21
MIB = 2**20


class Tensor(NamedTuple):
    """One tensor that an IPU holds, with the op that makes it, or first reads it if it is a parameter or an input."""

    bytes: int
    value: Value
    op: Op

    def __str__(self) -> str:
        value = self.value
        name = f"the {value.kind} {value.name}" if value.name else f"the result of {self.op.function.strip('_')}"
        return f"{name}, of shape {list(value.shape)} and {self.bytes / MIB:.1f} MiB"


class Bound(NamedTuple):
    """The least that each IPU of a replica must hold."""

    job: Job
    trace: Trace
    costs: Costs
    loads: list[Load]
    """One for each IPU."""
    seats: Sequence[Seat] | None
    """Where each op runs. None where nothing says where the stages start, so that the loads are an even spread."""
    kept: Kept
    """Which activations count as kept for the backward pass."""
    largest: Tensor | None
    """Of the fullest IPU."""

    @property
    def is_placed(self) -> bool:
        return self.seats is not None

    @property
    def capacity(self) -> int:
        return capacity_of(self.job)

    @property
    def fullest(self) -> int:
        """The bytes of the fullest IPU."""
        return max(load.bytes for load in self.loads)

    @property
    def fullest_ipu(self) -> int:
        return [load.bytes for load in self.loads].index(self.fullest)

    @property
    def busiest(self) -> int:
        """The multiply-adds of the IPU that has the most."""
        return max(load.multiply_adds for load in self.loads)

    @property
    def verdict(self) -> Verdict:
        return CANNOT_FIT if self.fullest > self.capacity else NOT_RULED_OUT

    def share(self, size: int) -> str:
        return f"{size / MIB:.1f} MiB ({size / self.capacity:.0%})"


def stated_chip(job: Job) -> int | None:
    """Return the job's IPU version, if any. The offline one decides a compile, and otherwise yields to the system."""
    offline = job.poptorch.get("ipu_version") if job.offline else job.given.get("offline_target_ipu_version")
    system = SYSTEMS[job.given["system"]][1] if "system" in job.given else None
    return next((chip for chip in ((offline, system) if job.offline else (system, offline)) if chip in TILES), None)


def capacity_of(job: Job) -> int:
    """Return the bytes of SRAM on one IPU."""
    chip = stated_chip(job) or MK2
    return TILES[chip] * BYTES_PER_TILE[chip]


def own_seats(trace: Trace) -> list[Seat]:
    """Return where the model's own blocks put each op. One outside any block stays with the op before it."""
    seat, seats = Seat(0, 0), []
    for op in trace.ops:
        if op.block is not None:
            seat = Seat(op.block.stage, op.block.ipu)
        seats.append(seat)
    return seats


def first_reads(trace: Trace) -> dict[int, list[Value]]:
    """Return the parameters that each op is the first to read, by the op's position.

    PopTorch drops a parameter that nothing reads, and does not train one that no gradient reaches.
    """
    unread = {weight.name: weight for weight in trace.weights if weight.kind == "parameter"}
    reached = {name for position in trained(trace.ops) for name in trace.ops[position].parameters}
    reads: dict[int, list[Value]] = {}
    for position, op in enumerate(trace.ops):
        for weight in [unread.pop(name) for name in op.parameters if name in unread]:
            is_trained = weight.requires_grad and weight.name in reached
            reads.setdefault(position, []).append(weight._replace(requires_grad=is_trained))
    return reads


def bound_of(
    job: Job, trace: Trace, seats: Sequence[Seat] | None, checkpoints: Mapping[int, int] | None = None
) -> Bound:
    """Count a forward pass whose ops run on these seats, or without seats, anywhere on the job's IPUs."""
    costs, reads = costs_of(job), first_reads(trace)
    activations = Activations(job, trace, costs, checkpoints or {})
    if seats is None:
        one_op = activations.largest_op(range(len(trace.ops)))
        parts = [costs.of(weight) for weights in reads.values() for weight in weights]
        loads = _evenly([*parts, Load(activations=one_op)], job.layout.ipus)
    else:
        terms = [[Load()] for _ in range(max([job.layout.ipus, *(seat.ipu + 1 for seat in seats)]))]
        for position, (op, seat) in enumerate(zip(trace.ops, seats)):
            terms[seat.ipu] += [Load(multiply_adds=multiply_adds(op)), *map(costs.of, reads.get(position, ()))]
        for ipu, need in activations.on_each_ipu(seats).items():
            terms[ipu].append(Load(activations=need.kept + need.one_op, one_op=need.one_op))
        loads = list(map(total, terms))

    def tensors_on(ipu: int) -> Iterator[Tensor]:
        memory = activations.memory
        for position, op in enumerate(trace.ops):
            if seats is None or seats[position].ipu == ipu:
                yield from (Tensor(costs.whole(weight), weight, op) for weight in reads.get(position, ()))
                own = [value for value in op.inputs if value.kind == "input"] + list(op.outputs)
                yield from (Tensor(memory.size(value), value, op) for value in own if memory.has_storage(value))

    bound = Bound(job, trace, costs, loads, seats, "nothing" if seats is None else activations.kept, None)
    tensors = tensors_on(bound.fullest_ipu) if trace.blocks else ()  # a model that was not traced has no lines
    return bound._replace(largest=max(tensors, key=lambda tensor: tensor.bytes, default=None))


def _evenly(parts: list[Load], ipus: int) -> list[Load]:
    """Share the parts out as if they could be cut anywhere, except that some IPU must hold the largest whole."""
    whole, largest = total(parts), max(parts, key=lambda load: load.bytes)
    alone = [largest] if ipus > 1 and largest.bytes * ipus > whole.bytes else []
    sharing = ipus - len(alone)
    # The odd bytes of each term go round in turn, so that no IPU ends above the rounded-up mean.
    columns, turn = [], 0
    for amount, taken in zip(whole, total(alone)):
        share, odd = divmod(amount - taken, sharing)
        columns.append([share + ((ipu - turn) % sharing < odd) for ipu in range(sharing)])
        turn += odd
    loads = [*alone, *(Load(*row) for row in zip(*columns))]
    return [load._replace(one_op=load.activations) for load in loads]
