"""A ceiling on samples a second: the time that the products alone take at the chip's peak, in PopART's schedule.

It leaves out all other ops, recomputation, exchange, the weight update and the host, so no real job reaches it.
"""

from __future__ import annotations

from typing import Counter, NamedTuple, Sequence

from ipuopts.rules.bound.activations import stages_of, trained
from ipuopts.rules.bound.costs import total
from ipuopts.rules.bound.loads import Bound
from ipuopts.rules.bound.ops import is_product, multiply_adds, operands
from ipuopts.sdk.graph import Op
from ipuopts.sdk.pipeline import Schedule

# The peak of a Bow, the fastest IPU, is 350 TFLOPS in float16. Other chips and float32 stay further below the ceiling.
_MULTIPLY_ADDS_A_SECOND = 350e12 / 2


class Speed(NamedTuple):
    balance: float
    """The mean IPU's multiply-adds over the busiest one's."""
    utilisation: float | None
    """The share of a pipeline's cycles in which a stage works. None without a pipeline."""
    samples_per_second: float
    """The ceiling, for all replicas."""


def micro_batch_of(bound: Bound) -> int:
    """Return the samples in the traced inputs: the config's figure if an input has it, or else the first's rows."""
    rows = [value.shape[0] for value in bound.trace.inputs if value.shape] or [1]
    stated = bound.job.given.get("micro_batch_size")
    return stated if stated in rows else rows[0]


def speed_of(bound: Bound) -> Speed | None:
    """Return None for a model that is not placed or not traced, or that has no products or may skip some."""
    job, ops = bound.job, bound.trace.ops
    if bound.seats is None or not bound.busiest or bound.trace.named("poptorch.start_if_block"):
        return None
    stages = stages_of(job, bound.trace, bound.seats)
    with_gradient = trained(ops) if job.training else set()
    forward = [sum(multiply_adds(ops[at]) for at in positions) for _, positions in stages]
    backward = [sum(_backward_work(ops[at]) for at in positions if at in with_gradient) for _, positions in stages]
    if job.pipelining and len(stages) > 1:
        schedule = Schedule.of([ipu for ipu, _ in stages], job.training, job.accumulation, job.iterations)
        work, utilisation = _pipelined_work(schedule, forward, backward), schedule.utilisation
    else:  # the IPUs take turns, unless the model has branches that run side by side
        work, utilisation = max(map(sum, zip(forward, backward))), None
    balance = total(bound.loads).multiply_adds / len(bound.loads) / bound.busiest
    return Speed(balance, utilisation, micro_batch_of(bound) * job.total_replicas * _MULTIPLY_ADDS_A_SECOND / work)


def _backward_work(op: Op) -> int:
    """The gradient of each operand that has one is a product of the same size."""
    return multiply_adds(op) * (sum(value.requires_grad for value in operands(op)) if is_product(op) else 1)


def _pipelined_work(schedule: Schedule, forward: Sequence[int], backward: Sequence[int]) -> float:
    """Return the time of a micro batch, in multiply-adds. IPUs exchange after each cycle, so its busiest sets it."""

    def busiest(cycle: int) -> int:
        work = Counter[int]()
        for stage, ipu in enumerate(schedule.path):
            work[ipu] += forward[stage] * schedule.works(stage, cycle)
            work[ipu] += backward[stage] * schedule.works(schedule.backward_stage(stage), cycle)
        return max(work.values())

    full = range(schedule.depth - 1, max(schedule.depth - 1, schedule.micro_batches))
    others = [*range(full.start), *range(full.stop, schedule.cycles)]
    return (len(full) * busiest(full.start) + sum(map(busiest, others))) / schedule.micro_batches
