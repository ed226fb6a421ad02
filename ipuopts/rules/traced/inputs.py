"""The model's inputs and outputs"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, WARNING
from ipuopts.rules.job import Job
from ipuopts.rules.rule import (
    ANY_TRACE,
    MODEL,
    SCRIPT,
    TRACE,
    Finding,
    Findings,
    declare,
    rule,
)
from ipuopts.rules.traced.common import at_op, called, forward
from ipuopts.sdk.graph import BYTES_ON_IPU

_MIB = 2**20
_MOST_STREAM_BYTES = 128 * _MIB  # Poplar's API reference, poplar::DataStream

declare(
    "batch-not-divisible",
    ERROR,
    "A call takes a whole step. The first dimension of every input tensor must be a multiple of device iterations x "
    "gradient accumulation x (replicas // input group size).",
    source="poptorch:python/_poplar_executor.py:1521",
    form=SCRIPT,
    bad="options.deviceIterations(4); poptorch.inferenceModel(model, options)(torch.ones(6, 4))",
    good="options.deviceIterations(4); poptorch.inferenceModel(model, options)(torch.ones(8, 4))",
)
declare(
    "argument-missing",
    ERROR,
    "Each parameter of `forward` without a default needs an input, and there may be no extra input.",
    source="poptorch:python/_args_parser.py:281",
    form=MODEL,
    bad="def forward(self, x, mask):;     return x * mask",
    good="def forward(self, x, mask=1.0):;     return x * mask",
)
declare(
    "keyword-only-parameter",
    ERROR,
    "PopTorch passes every argument of `forward` by position, even a default, unless it follows `*args`. So a "
    "parameter after a bare `*` ends in a `TypeError`.",
    source="poptorch:python/_args_parser.py:288",
    form=MODEL,
    bad="def forward(self, x, *, scale=1.0):;     return x * scale",
    good="def forward(self, x, scale=1.0):;     return x * scale",
)


@rule(
    "zero-sized-tensor",
    ERROR,
    needs=ANY_TRACE,
    source="poptorch:poptorch/source/dispatch_tracer/Tensor.cpp:308",
    bad="inputs = torch.ones(0, 4)",
    good="inputs = torch.ones(1, 4)",
)
def _zero_sized(job: Job) -> Findings:
    """No input, and no floating-point parameter or buffer, may have a dimension of 0, even if nothing reads it."""
    for value in (*job.trace.inputs, *(weight for weight in job.trace.weights if weight.is_variable)):
        if not value.elements:
            yield Finding(f"{value.kind} {value.name} has the shape {list(value.shape)}, and so no elements")


@rule(
    "input-dtype-unsupported",
    ERROR,
    needs=ANY_TRACE,
    source="poptorch:poptorch/source/dispatch_tracer/Tensor.cpp:66",
    bad=forward("return x + 1", before="inputs = torch.ones(2, 4, dtype=torch.bfloat16)"),
    good=forward("return x + 1", before="inputs = torch.ones(2, 4, dtype=torch.float16)"),
)
def _dtype(job: Job) -> Findings:
    """An IPU takes bool, uint8, int8, int16, int32, float16 and float32. PopTorch narrows int64 and float64, and
    refuses all other types, for weights and the results of ops as for inputs."""
    reported = set()
    for value in (*job.trace.inputs, *job.trace.weights):
        if value.dtype not in BYTES_ON_IPU and (value.kind, value.dtype) not in reported:
            reported.add((value.kind, value.dtype))
            message = f"{value.kind} {value.name} is of type {value.dtype}, which an IPU lacks"
            yield Finding(message, fix="cast it to float16 or float32" if "float" in value.dtype else "")
    if not reported:
        for op in job.trace.every_op:
            lacking = [value.dtype for value in op.outputs if value.dtype not in BYTES_ON_IPU]
            if lacking:
                yield at_op(op, f"{called(op)} gives a tensor of type {lacking[0]}, which an IPU lacks")
                return


@rule(
    "stream-too-large",
    WARNING,
    needs=TRACE,
    bad=forward("return self.first(x).repeat(4096, 2048)"),
    good=forward("return self.first(x).repeat(4096, 2048).sum()"),
)
def _stream(job: Job) -> Findings:
    """Poplar's reference gives 128 MB as the most that a stream to or from the host holds, and a compile has failed
    on one of 143 MiB. Each input and output of a micro batch is one stream. It is a warning because Poplar is
    closed, and can split some streams."""
    made_at = {value.id: op.place for op in job.trace.ops for value in op.outputs}
    outputs = [(f"output {position}", value) for position, value in enumerate(job.trace.outputs)]
    for name, value in [*((f"input {value.name}", value) for value in job.trace.inputs), *outputs]:
        if value.bytes > _MOST_STREAM_BYTES:
            message = (
                f"{name}, of shape {list(value.shape)}, is {value.bytes / _MIB:,.0f} MiB for each micro batch, "
                f"and a stream holds {_MOST_STREAM_BYTES // _MIB}"
            )
            fix = "use a smaller micro batch" if value.kind == "input" else "reduce it on the IPU, or do not return it"
            yield Finding(message, place=made_at.get(value.id), fix=fix)
