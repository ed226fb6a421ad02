"""The model's blocks"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR
from ipuopts.rules.job import Job
from ipuopts.rules.rule import MODEL, TRACE, Finding, Findings, declare, rule
from ipuopts.rules.traced.common import at_op, forward
from ipuopts.sdk.graph import Block, Op

_ON_0 = "with poptorch.Block(ipu_id=0): x = self.first(x)"
_ON_1 = "with poptorch.Block(ipu_id=1): return self.second(x)"
_PIPELINE = "options.deviceIterations(2)"
_LISTED = "options.setExecutionStrategy(poptorch.PipelinedExecution('encoder'))"


@rule(
    "op-outside-block",
    ERROR,
    needs=TRACE,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:426",
    bad=forward(_ON_0, "return self.second(x)"),
    good=forward(_ON_0, "with poptorch.Block(ipu_id=0): return self.second(x)"),
)
def _outside(job: Job) -> Findings:
    """Once a `with poptorch.Block` has closed, every op needs another block. Ops before the first block go to IPU 0,
    and a `BeginBlock` lasts until the next block."""
    was_outside = False
    for op in job.trace.ops:
        if op.is_placed:
            if op.block is None and not was_outside:
                message = f"{op.function.strip('_')} runs after a Block has closed, so it is on no IPU"
                yield at_op(op, message, "move it into the block, or open another")
            was_outside = op.block is None


declare(
    "block-assigned-twice",
    ERROR,
    "`BeginBlock` refuses a module that already begins a block.",
    source="poptorch:python/ops.py:734",
    form=MODEL,
    bad="poptorch.BeginBlock(model.first, ipu_id=1); poptorch.BeginBlock(model.first, ipu_id=0)",
    good="poptorch.BeginBlock(model.first, ipu_id=1); poptorch.removeBlocks(model); "
    "poptorch.BeginBlock(model.first, ipu_id=0)",
)
declare(
    "block-unknown",
    ERROR,
    "A strategy that lists its stages or phases must list every block that the model opens.",
    source="poptorch:python/options.py:910",
    form=MODEL,
    bad=f"{_LISTED}; poptorch.BeginBlock(model.first, 'encode')",
    good=f"{_LISTED}; poptorch.BeginBlock(model.first, 'encoder')",
)
declare(
    "block-needs-ipu",
    ERROR,
    "The default strategy takes a block's IPU for its stage, and a phased one has no IPU to fall back on.",
    source="poptorch:python/options.py:721",
    form=MODEL,
    bad="poptorch.BeginBlock(model.first, 'encoder')",
    good="poptorch.BeginBlock(model.first, 'encoder', ipu_id=0)",
)


@rule(
    "stage-on-two-ipus",
    ERROR,
    needs=TRACE,
    source="popart:willow/src/ir.cpp:660",
    bad=forward(
        "with poptorch.Block('a', ipu_id=0): x = self.first(x)",
        "with poptorch.Block('a', ipu_id=1): return self.second(x)",
        before=_PIPELINE,
    ),
    good=forward(
        "with poptorch.Block('a', ipu_id=0): x = self.first(x)",
        "with poptorch.Block('b', ipu_id=1): return self.second(x)",
        before=_PIPELINE,
    ),
)
def _stage_on_two(job: Job) -> Findings:
    """A pipeline's stage runs on one IPU. Blocks with the same id are one stage, whatever their `ipu_id`."""
    first_of_stage: dict[int, Block] = {}
    for block in dict.fromkeys(op.block for op in job.trace.ops if op.is_placed) if job.pipelining else ():
        if block is not None:
            first = first_of_stage.setdefault(block.stage, block)
            if first.ipu != block.ipu:
                other = "the ops before the first block" if first.name is None else f"block {first.name!r}"
                message = (
                    f"block {block.name!r} on IPU {block.ipu} is in stage {block.stage}, "
                    f"together with {other} on IPU {first.ipu}"
                )
                yield Finding(message, place=block.place, fix="give it an id and a stage of its own")


@rule(
    "weight-on-two-ipus",
    ERROR,
    needs=TRACE,
    source="popart:willow/src/transforms/pipeline.cpp:142",
    bad=forward(_ON_0, "with poptorch.Block(ipu_id=1): return self.first(x)", before=_PIPELINE),
    good=forward(_ON_0, _ON_1, before=_PIPELINE),
)
def _weight_on_two(job: Job) -> Findings:
    """A pipeline cannot copy a parameter or a buffer between IPUs. Tied weights, such as an embedding and its output
    layer, need stages on the same IPU."""
    if not job.pipelining or (job.popart.get("constantWeights") and not job.training):
        return  # PopART can copy a constant
    first_reader: dict[int, Op] = {}
    reported = set()
    for op in job.trace.ops:
        for value in op.inputs if op.is_placed and op.block else ():
            first = first_reader.setdefault(value.id, op) if value.is_variable else op
            if first.ipu != op.ipu and op.place not in reported:
                reported.add(op.place)
                message = f"{value.name} is used on IPU {first.ipu}, and then on IPU {op.ipu}"
                yield at_op(op, message, f"put this use in a block on IPU {first.ipu}")
