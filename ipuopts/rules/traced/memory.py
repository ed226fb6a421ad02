"""The model's memory"""

from __future__ import annotations

from typing import TYPE_CHECKING, Iterator

from ipuopts.diagnostics import ERROR, WARNING, Severity
from ipuopts.fixes import Fix, advice, set_key
from ipuopts.rules.job import Job
from ipuopts.rules.rule import TRACE, Finding, Findings, rule
from ipuopts.rules.traced.common import forward
from ipuopts.wording import listed

if TYPE_CHECKING:
    from ipuopts.rules.bound.loads import Bound

_TERMS = ("weights", "accumulators", "optimizer_state", "activations")


@rule(
    "cannot-fit",
    ERROR,
    needs=TRACE,
    bad=forward("return (x @ x.t()).sum()", before="inputs = torch.zeros(20_000, 4)"),
    good=forward("return (x @ x.t()).sum()", before="inputs = torch.zeros(2_000, 4)"),
)
def _cannot_fit(job: Job) -> Findings:
    """What an IPU is sure to hold at one moment must be within its SRAM: its weights, accumulators and optimizer state,
    the activations that are kept for the backward pass, and those of one op. This is the lower bound of `ipuopts fit`.
    Code, exchange buffers and temporary memory come on top, so a model that passes may still be too large.
    On the IPU Model, which computes in the host's memory, it is a warning."""
    from ipuopts.rules.bound.loads import CANNOT_FIT, MIB, bound_of, own_seats

    bound = bound_of(job, job.trace, own_seats(job.trace))
    if bound.verdict == CANNOT_FIT and bound.largest is not None:
        load = bound.loads[bound.fullest_ipu]
        sizes = {term.replace("_", " "): getattr(load, term) / MIB for term in _TERMS}
        terms = [f"{size:.1f} of {term}" for term, size in sizes.items() if size >= 0.1]
        message = (
            f"IPU {bound.fullest_ipu} has {bound.capacity // MIB} MiB and needs at least {bound.share(bound.fullest)}: "
            f"{listed(terms)}. Its largest tensor is {bound.largest}"
        )
        severity: Severity = WARNING if job.ipu_model else ERROR
        yield Finding(message, fix=list(_fixes(bound)), place=bound.largest.op.site, severity=severity)


def _fixes(bound: Bound) -> Iterator[Fix]:
    """Offer only what is enough to bring every IPU under the bound, with what costs the least speed first."""
    from ipuopts.rules.bound.loads import C600, CANNOT_FIT, bound_of, stated_chip

    job = bound.job
    moves = {"enable_optimizer_rts": {"useReplicatedTensorSharding": 1}}
    if stated_chip(job) != C600:
        moves["offload_optimizer"] = {"onChip": 0}
    for key, fields in moves.items():
        location = {**(job.poptorch.get("location_optimizer") or {}), **fields}
        moved = job._replace(poptorch={**job.poptorch, "location_optimizer": location})
        if bound_of(moved, bound.trace, bound.seats).verdict != CANNOT_FIT:
            yield set_key(key, True)
    spare = [(bound.capacity - load.bytes + load.activations, load.activations) for load in bound.loads]
    if all(room > 0 for room, _ in spare):
        share = min(room / activations for room, activations in spare if activations)
        yield advice(f"use a smaller micro batch or smaller inputs: there is room for {share:.0%} of the activations")
    if bound.largest is not None and bound.largest.bytes > bound.capacity:
        yield advice("split that tensor, and work through it in parts")
    else:
        yield advice("spread the model over more IPUs; `ipuopts fit --suggest` proposes a split")
