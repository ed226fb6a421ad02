"""The model's overlapped IO"""

from __future__ import annotations

from collections import Counter

from ipuopts.diagnostics import ERROR
from ipuopts.rules.job import Job
from ipuopts.rules.rule import TRACE, Findings, rule
from ipuopts.rules.traced.common import at_op, forward
from ipuopts.sdk.graph import OVERLAP_INPUT, OVERLAP_OUTPUT

_SOURCE = "poptorch:poptorch/source/OverlappedIO.cpp"
_SETUP = (
    "options.setExecutionStrategy(poptorch.ShardedExecution()); options.TensorLocations.numIOTiles(32); "
    "mode = poptorch.OverlapMode.OverlapDeviceIterationLoop"
)
_MARKED_INPUT = forward("x = poptorch.set_overlap_for_input(x, mode)", "return self.first(x) + x", before=_SETUP)
_MARKED_OUTPUT = forward("return poptorch.set_overlap_for_output(self.first(x), mode)", before=_SETUP)


@rule(
    "overlap-input-used-elsewhere",
    ERROR,
    needs=TRACE,
    source=f"{_SOURCE}:59",
    bad=forward("return self.first(poptorch.set_overlap_for_input(x, mode)) + x", before=_SETUP),
    good=_MARKED_INPUT,
)
def _input_used_elsewhere(job: Job) -> Findings:
    """`set_overlap_for_input` must be the only op that reads its input. All others use its result."""
    uses = Counter(value.id for op in job.trace.ops for value in op.inputs)
    uses.update(value.id for value in job.trace.outputs)
    for op in job.trace.named(OVERLAP_INPUT):
        marked = op.inputs[0]
        if marked.kind == "input" and uses[marked.id] > 1:
            message = f"input {marked.name} is marked for overlap, and is also used without the mark"
            yield at_op(op, message, "use only the result of set_overlap_for_input")


@rule(
    "overlap-input-not-an-input",
    ERROR,
    needs=TRACE,
    source=f"{_SOURCE}:166",
    bad=forward("return self.first(poptorch.set_overlap_for_input(x + 1, mode))", before=_SETUP),
    good=_MARKED_INPUT,
)
def _not_an_input(job: Job) -> Findings:
    """`set_overlap_for_input` takes an input of the model, before any other op has touched it."""
    casts = {op.outputs[0].id: op.inputs[0] for op in job.trace.named("_to_copy") if op.inputs[0].kind == "input"}
    for op in job.trace.named(OVERLAP_INPUT):
        marked = op.inputs[0]
        if marked.id in casts:
            name = casts[marked.id].name
            message = (
                f"set_overlap_for_input is given input {name} after a cast to {marked.dtype}, "
                "such as the one that prepare_model adds for precision 16.16"
            )
            yield at_op(op, message, f"feed {name} as {marked.dtype}, so that it needs no cast")
        elif marked.kind != "input":
            message = "set_overlap_for_input is given a tensor that is not an input of the model"
            yield at_op(op, message, "mark the input itself, at the start of forward")


@rule(
    "overlap-output-returned-twice",
    ERROR,
    needs=TRACE,
    source=f"{_SOURCE}:92",
    bad=forward("x = self.first(x)", "return poptorch.set_overlap_for_output(x, mode), x", before=_SETUP),
    good=_MARKED_OUTPUT,
)
def _returned_twice(job: Job) -> Findings:
    """A tensor that is marked by `set_overlap_for_output` may be returned only once, with or without the mark."""
    marks = job.trace.named(OVERLAP_OUTPUT)
    unmarked = {op.outputs[0].id: op.inputs[0].id for op in marks}
    returns = Counter(unmarked.get(value.id, value.id) for value in job.trace.outputs)
    for op in marks:
        if returns.pop(op.inputs[0].id, 0) > 1:
            yield at_op(op, "an output that is marked for overlap is returned more than once", "return it once")


@rule(
    "overlap-output-not-an-output",
    ERROR,
    needs=TRACE,
    source=f"{_SOURCE}:171",
    bad=forward("return poptorch.set_overlap_for_output(self.first(x), mode) + 1", before=_SETUP),
    good=_MARKED_OUTPUT,
)
def _not_an_output(job: Job) -> Findings:
    """The result of `set_overlap_for_output` must itself be returned."""
    returned = {value.id for value in job.trace.outputs}
    for op in job.trace.named(OVERLAP_OUTPUT):
        if op.outputs[0].id not in returned:
            message = "the result of set_overlap_for_output is not an output of the model"
            yield at_op(op, message, "mark the tensor that forward returns")
