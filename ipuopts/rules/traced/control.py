"""The model's control flow"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, TRAIN
from ipuopts.rules.job import Job
from ipuopts.rules.rule import MODEL, TRACE, Findings, declare, rule
from ipuopts.rules.traced.common import at_op, forward, once_a_line

_DISPATCHER = "poptorch:poptorch/source/dispatch_tracer"
_LOSS = "return poptorch.identity_loss(x, 'sum')"
_WHERE = "x = torch.where(x.sum() > 0, self.first(x), self.second(x))"


@rule(
    "for-loop-in-training",
    ERROR,
    needs=TRACE,
    mode=TRAIN,
    source="poptorch:popart_compiler/source/Compiler.cpp:1487",
    bad=forward("[x] = poptorch.for_loop(3, self.first, [x])", _LOSS),
    good=forward("for _ in range(3): x = self.first(x)", _LOSS),
)
def _for_loop(job: Job) -> Findings:
    """`poptorch.for_loop` has no backward pass."""
    for op in once_a_line(job.trace.named("poptorch.start_for_loop")):
        yield at_op(op, "poptorch.for_loop() is only supported in inference", "write a Python loop, which is unrolled")


@rule(
    "for-loop-nested",
    ERROR,
    needs=TRACE,
    source="poptorch:poptorch/source/InplaceOps.cpp:282",
    bad=forward("return poptorch.for_loop(2, lambda y: poptorch.for_loop(3, self.first, [y]), [x])"),
    good=forward("return poptorch.for_loop(6, self.first, [x])"),
)
def _nested_loop(job: Job) -> Findings:
    """A `poptorch.for_loop` cannot run inside another."""
    marks = job.trace.named("poptorch.start_for_loop", "poptorch.end_for_loop")
    for before, op in zip(marks, marks[1:]):
        if before.name == op.name == "poptorch.start_for_loop":
            yield at_op(op, "a poptorch.for_loop starts inside another", "write one of them as a Python loop")


@rule(
    "cond-in-training",
    ERROR,
    needs=TRACE,
    mode=TRAIN,
    source="poptorch:popart_compiler/source/Compiler.cpp:1537",
    bad=forward("[x] = poptorch.cond(x.sum() > 0, self.first, [x], self.second, [x])", _LOSS),
    good=forward(_WHERE, _LOSS),
)
def _cond(job: Job) -> Findings:
    """`poptorch.cond` has no backward pass."""
    for op in once_a_line(job.trace.named("poptorch.start_if_block")):
        fix = "compute both branches, and choose with torch.where"
        yield at_op(op, "poptorch.cond() is only supported in inference", fix)


@rule(
    "control-result-unused",
    ERROR,
    needs=TRACE,
    source="poptorch:poptorch/source/type_and_constant_canonicalization/EvaluateConstexprs.cpp:172",
    bad=forward("poptorch.for_loop(3, lambda y: y + self.total.add_(1), [x])", "return self.total"),
    good=forward("return poptorch.for_loop(3, lambda y: y + self.total.add_(1), [x])"),
)
def _unused_result(job: Job) -> Findings:
    """PopTorch drops the end of a `for_loop` or `cond` whose results nothing uses, and then fails on its start. Writing
    into a buffer in the body is no use of the results."""
    ends = {"poptorch.end_for_loop": "for_loop", "poptorch.end_if_block": "cond"}
    for op in once_a_line([op for op in job.trace.unused if op.name in ends]):
        message = f"nothing uses the results of this poptorch.{ends[op.name]}"
        yield at_op(op, message, "pass what the body computes through its results, and use those")


declare(
    "loop-inputs-not-tensors",
    ERROR,
    "The inputs of `poptorch.for_loop` are a list, and hold only tensors.",
    source="poptorch:python/ops.py:176",
    form=MODEL,
    bad=forward("return poptorch.for_loop(3, self.first, x)"),
    good=forward("return poptorch.for_loop(3, self.first, [x])"),
)
declare(
    "value-read-on-host",
    ERROR,
    "PopTorch builds one graph before any data flows, so Python cannot read a tensor that is on the IPU: not by "
    "`item()`, not in a condition, not as a size or an index, and not to print it.",
    source=f"{_DISPATCHER}/RegisterAtenOverloads.cpp:508",
    form=MODEL,
    bad=forward("return self.first(x) if x.sum() > 0 else self.second(x)"),
    good=forward(_WHERE, "return x"),
)
declare(
    "move-to-cpu-in-forward",
    ERROR,
    "Only the outputs of `forward` go back to the host, and PopTorch moves those itself.",
    source=f"{_DISPATCHER}/RegisterAtenOverloads.cpp:309",
    form=MODEL,
    bad=forward("return self.first(x).cpu()"),
    good=forward("return self.first(x)"),
)
declare(
    "dynamic-output-shape",
    ERROR,
    "Every shape must be known at compile time, so `nonzero`, `unique` and indexing by a mask are refused. Assigning "
    "through a mask is fine. On the SDK's torch, `repeat_interleave` without `output_size` has such a shape too, and "
    "so has the mean of a `cross_entropy` with `label_smoothing`.",
    source=f"{_DISPATCHER}/RegisterMetaOps.cpp.inc:241",
    form=MODEL,
    bad=forward("return x[x > 0].sum()"),
    good=forward("return torch.where(x > 0, x, torch.zeros_like(x)).sum()"),
)
declare(
    "cpu-tensor-in-graph",
    ERROR,
    "An op on the IPU cannot take a CPU tensor. PopTorch moves parameters, buffers and inputs, and puts the results of "
    "`torch.zeros`, `torch.tensor` and their like on the IPU. It does not move a tensor that is a plain attribute, or "
    "that `torch.eye` or `torch.LongTensor` made.",
    source=f"{_DISPATCHER}/TypeInferenceHandler.cpp:266",
    form=MODEL,
    bad=forward("return x * self.scale", before="model.scale = torch.ones(4)"),
    good=forward("return x * self.scale", before="model.register_buffer('scale', torch.ones(4))"),
)
declare(
    "device-not-ipu",
    ERROR,
    "The SDK's torch has no CUDA, and its `autocast` does not know the device type `ipu`, even to turn itself off.",
    source="poptorch:python/_poplar_executor.py:866",
    form=MODEL,
    bad=forward("return x + torch.ones(4, device='cuda')"),
    good=forward("return x + torch.ones(4, device=x.device)"),
)
declare(
    "inference-mode-in-forward",
    ERROR,
    "Inside `torch.inference_mode`, torch refuses PopTorch's views of the tensors from outside. Every linear layer "
    "takes one.",
    source=f"{_DISPATCHER}/TypeInferenceHandler.cpp:176",
    form=MODEL,
    bad=forward("with torch.inference_mode(): return self.first(x)"),
    good=forward("with torch.no_grad(): return self.first(x)"),
)
