"""The model's PopTorch ops"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR
from ipuopts.rules.job import Job
from ipuopts.rules.rule import MODEL, TRACE, Findings, declare, rule
from ipuopts.rules.traced.common import HANDLERS, at_op, forward, once_a_line

_LARGEST_FLOAT32 = 3.4028234663852886e38
_DYNAMIC = ("poptorch.dynamic_slice", "poptorch.dynamic_update")
_CONVOLVE = "F.conv1d(x[None], torch.ones(2, 2, 1))"


def _slice_of(size: int) -> str:
    return forward(f"return poptorch.dynamic_slice(x, 1, x.argmax(), {size}, 1)")


def _serialized_by(factor: int) -> str:
    mode = "mode = poptorch.MatMulSerializationMode.OutputChannels"
    return forward(f"return poptorch.serializedMatMul(x, self.first.weight, mode, {factor})", before=mode)


def _custom_op(attributes: str) -> str:
    return forward(f"return poptorch.custom_op([x], 'Scale', 'com.example', 1, [x], attributes={attributes})")


@rule("slice-empty", ERROR, needs=TRACE, source=f"{HANDLERS}/SliceOps.cpp:430", bad=_slice_of(0), good=_slice_of(2))
def _slice_empty(job: Job) -> Findings:
    """`dynamic_slice` and `dynamic_update` cannot have a size of 0."""
    for op in once_a_line([op for op in job.trace.named(*_DYNAMIC) if op.arguments["size"] == 0]):
        yield at_op(op, f"{op.name} has a size of 0")


@rule("slice-reversed", ERROR, needs=TRACE, source=f"{HANDLERS}/SliceOps.cpp:431", bad=_slice_of(-2), good=_slice_of(2))
def _slice_reversed(job: Job) -> Findings:
    """`dynamic_slice` and `dynamic_update` cannot have a negative size."""
    for op in once_a_line([op for op in job.trace.named(*_DYNAMIC) if op.arguments["size"] < 0]):
        yield at_op(op, f"{op.name} has a size of {op.arguments['size']}, so it would end before it starts")


@rule(
    "slice-size-not-a-factor",
    ERROR,
    needs=TRACE,
    source=f"{HANDLERS}/SliceOps.cpp:283",
    bad=_slice_of(3),
    good=_slice_of(2),
)
def _slice_factor(job: Job) -> Findings:
    """The size of a `dynamic_slice` must divide the dimension that it slices."""
    for op in job.trace.named("poptorch.dynamic_slice"):
        size, length = op.arguments["size"], op.inputs[0].shape[op.arguments["dim"]]
        if size > 0 and length % size:
            message = f"{op.name} has a size of {size}, which does not divide the dimension's {length}"
            yield at_op(op, message, f"pad that dimension to {length + size - length % size}")


declare(
    "dynamic-update-mismatch",
    ERROR,
    "The two tensors of `dynamic_update` have the same type, and as many dimensions.",
    source="poptorch:python/ops.py:349",
    form=MODEL,
    bad=forward("return poptorch.dynamic_update(x, x[0], 0, x.argmax(), 1)"),
    good=forward("return poptorch.dynamic_update(x, x[:1], 0, x.argmax(), 1)"),
)


@rule(
    "matmul-serialization-factor",
    ERROR,
    needs=TRACE,
    source="popart:willow/src/op/matmul.cpp:240",
    bad=_serialized_by(3),
    good=_serialized_by(2),
)
def _serialization_factor(job: Job) -> Findings:
    """The `factor` of a `serializedMatMul` of two matrices must divide the dimension that its mode splits. The
    default, 0, is refused."""
    products = {op.outputs[0].id: op for op in job.trace.named("mm") if op.is_placed}
    for op in job.trace.named("poptorch.set_matmul_serialization"):
        product, mode, factor = products.get(op.inputs[0].id), op.arguments["mode"], op.arguments["factor"]
        if product is not None and mode != "none":
            (rows, inner), (_, columns) = (value.shape for value in product.inputs)
            length = {"input_channels": rows, "reducing_dim": inner, "output_channels": columns}[mode]
            if not factor or length % factor:
                message = f"serializedMatMul has a factor of {factor}, which does not divide its {mode} of {length}"
                yield at_op(op, message, "choose a factor that does, or pad that dimension")


@rule(
    "multiconv-nested",
    ERROR,
    needs=TRACE,
    source="poptorch:poptorch/source/PopartLateCanonicalization.cpp:36",
    bad=forward(f"with poptorch.MultiConv(), poptorch.MultiConv(): return {_CONVOLVE}"),
    good=forward(f"with poptorch.MultiConv(): return {_CONVOLVE}"),
)
def _multiconv_nested(job: Job) -> Findings:
    """A `MultiConv` cannot open inside another."""
    marks = job.trace.named("poptorch.begin_multi_conv", "poptorch.end_multi_conv")
    for before, op in zip(marks, marks[1:]):
        if before.name == op.name == "poptorch.begin_multi_conv":
            yield at_op(op, "a MultiConv opens inside another", "keep only the outer one")


@rule(
    "multiconv-empty",
    ERROR,
    needs=TRACE,
    source="poptorch:poptorch/source/PopartLateCanonicalization.cpp:44",
    bad=forward("with poptorch.MultiConv(): return self.first(x)"),
    good=forward(f"with poptorch.MultiConv(): return {_CONVOLVE}"),
)
def _multiconv_empty(job: Job) -> Findings:
    """A `MultiConv` must hold a convolution whose result is used."""
    marks = job.trace.named("poptorch.begin_multi_conv", "convolution", "poptorch.end_multi_conv")
    for op, after in zip(marks, marks[1:]):
        if (op.name, after.name) == ("poptorch.begin_multi_conv", "poptorch.end_multi_conv"):
            yield at_op(op, "this MultiConv holds no convolution", "remove it")


declare(
    "multiconv-option-invalid",
    ERROR,
    "Each setter of `MultiConv` takes one type of value.",
    source="poptorch:python/ops.py:1219",
    form=MODEL,
    bad="poptorch.MultiConv().partialsTypes('half')",
    good="poptorch.MultiConv().partialsTypes(torch.half)",
)


@rule(
    "custom-attribute-range",
    ERROR,
    needs=TRACE,
    source="poptorch:poptorch/source/SessionOptionsParser.cpp:15",
    bad=_custom_op("{'limit': 1e300}"),
    good=_custom_op("{'limit': 1e30}"),
)
def _attribute_range(job: Job) -> Findings:
    """PopART holds a custom op's float attributes in 32 bits, and PopTorch refuses what is larger, even infinity."""
    for op in job.trace.named("poptorch.custom_operation"):
        for name, value in op.arguments["attributes"].items():
            items = value if isinstance(value, (list, tuple)) else [value]
            if any(isinstance(item, float) and abs(item) > _LARGEST_FLOAT32 for item in items):
                yield at_op(op, f"attribute {name!r} of the custom op {op.arguments['op']} is beyond float32")


declare(
    "custom-attribute-not-ascii",
    ERROR,
    "The names of a custom op's attributes, and the strings among their values, are ASCII.",
    source="poptorch:python/ops.py:847",
    form=MODEL,
    bad=_custom_op("{'unit': '\\u00b5s'}"),
    good=_custom_op("{'unit': 'us'}"),
)
declare(
    "op-argument-invalid",
    ERROR,
    "PopTorch's own ops test the types and values of their arguments as they are called.",
    source="poptorch:python/ops.py:1047",
    form=MODEL,
    bad=forward("return poptorch.identity_loss(x, 'average')"),
    good=forward("return poptorch.identity_loss(x, 'mean')"),
)
