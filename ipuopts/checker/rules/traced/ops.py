"""Rules about single ops and their arguments."""

from __future__ import annotations

from ipuopts.checker.effective import EffectiveSettings
from ipuopts.checker.rules.traced.rule import Topic, TraceFindings, at_op, forward, once_a_line
from ipuopts.diagnostics import ERROR, WARNING
from ipuopts.sdk.aten import RECURRENT
from ipuopts.sdk.graph import Op, Trace
from ipuopts.wording import listed

TOPIC = Topic("The model's ops")

_HANDLERS = "poptorch:poptorch/source/popart_canonicalization"
_SHAPES = "poptorch:poptorch/source/dispatch_tracer/RegisterMetaOps.cpp.inc"
_LARGEST_FLOAT32 = 3.4028234663852886e38
_DYNAMIC = ("poptorch.dynamic_slice", "poptorch.dynamic_update")
_CONVOLVE = "F.conv1d(x[None], torch.ones(2, 2, 1))"


def _slice_of(size: int) -> str:
    return forward(f"return poptorch.dynamic_slice(x, 1, x.argmax(), {size}, 1)")


def _custom_op(attributes: str) -> str:
    return forward(f"return poptorch.custom_op([x], 'Scale', 'com.example', 1, [x], attributes={attributes})")


@TOPIC.rule(
    "op-unsupported",
    WARNING,
    source="poptorch:poptorch/source/ErrorOnUnsupportedAten.cpp:30",
    bad=forward("return torch.nan_to_num(x)"),
    good=forward("return torch.where(torch.isnan(x), torch.zeros_like(x), x)"),
)
def _unsupported(trace: Trace, settings: EffectiveSettings) -> TraceFindings:
    """PopTorch 3.4 has no handler for this op, and torch does not turn it into others. It is a warning because the
    trace sees ops at another level than PopTorch does, and on another torch."""
    first: dict[str, Op] = {}
    for op in trace.ops:
        if not op.is_supported and op.is_placed:
            first.setdefault(op.name, op)
    for name, op in first.items():
        caller = "" if op.function.strip("_") == name.strip("_") else f", which {op.function.strip('_')} uses"
        yield at_op(op, f"PopTorch seems to lack aten::{name}{caller}", "write it with other ops")


@TOPIC.rule(
    "recurrent-layer-unsupported",
    ERROR,
    source=f"{_HANDLERS}/RNNOps.cpp:129",
    bad=forward("return self.lstm(x)", before="model.lstm = torch.nn.LSTM(4, 4, num_layers=2)"),
    good=forward("return self.lstm(x)", before="model.lstm = torch.nn.LSTM(4, 4)"),
)
def _recurrent(trace: Trace, settings: EffectiveSettings) -> TraceFindings:
    """An LSTM, GRU or RNN has one layer, one direction and no dropout. An LSTM or RNN also needs its biases."""
    for op in trace.named(*RECURRENT):
        given = op.arguments
        faults = {
            f"num_layers={given['num_layers']}": given["num_layers"] != 1,
            f"dropout={given['dropout']}": given["dropout"] != 0,
            "bidirectional=True": given["bidirectional"],
            "bias=False": not given["has_biases"] and op.name != "gru",
        }
        if any(faults.values()):
            layer = op.name.partition("_")[0].upper()
            message = f"PopTorch refuses an {layer} with {listed(text for text, holds in faults.items() if holds)}"
            yield at_op(op, message.replace("an GRU", "a GRU"), "build it from layers that have one direction each")


@TOPIC.rule(
    "upsample-mode-unsupported",
    ERROR,
    source=f"{_HANDLERS}/ReshapeOps.cpp:959",
    bad=forward("return F.interpolate(x[None], scale_factor=2, mode='linear')"),
    good=forward("return F.interpolate(x[None], scale_factor=2, mode='nearest')"),
)
def _upsample(trace: Trace, settings: EffectiveSettings) -> TraceFindings:
    """PopTorch upsamples by nearest, bilinear and bicubic interpolation, but not by linear or trilinear."""
    for op in once_a_line(trace.named("upsample_linear1d", "upsample_trilinear3d")):
        mode = "linear" if op.name == "upsample_linear1d" else "trilinear"
        yield at_op(op, f"PopTorch cannot upsample with mode={mode!r}", "use mode='nearest'")


@TOPIC.rule(
    "embedding-option-unsupported",
    ERROR,
    source=f"{_HANDLERS}/EmbeddingOps.cpp:27",
    bad=forward("return self.table(x.long())", before="model.table = torch.nn.Embedding(8, 4, sparse=True)"),
    good=forward("return self.table(x.long())", before="model.table = torch.nn.Embedding(8, 4)"),
)
def _embedding(trace: Trace, settings: EffectiveSettings) -> TraceFindings:
    """An embedding or embedding bag may not be sparse or scale its gradient by frequency, even in inference."""
    for op in trace.named("embedding", "_embedding_bag", "_embedding_bag_forward_only"):
        for option in ("sparse", "scale_grad_by_freq"):
            if op.arguments.get(option):
                yield at_op(op, f"PopTorch refuses an embedding with {option}=True", f"leave out {option}")


TOPIC.declare(
    "one-hot-needs-classes",
    ERROR,
    "`one_hot` needs `num_classes`, since it would otherwise take the shape of its result from the data.",
    source=f"{_SHAPES}:175",
    bad=forward("return F.one_hot(x.argmax(1))"),
    good=forward("return F.one_hot(x.argmax(1), 4)"),
)
TOPIC.declare(
    "bincount-needs-minlength",
    ERROR,
    "`bincount` needs `minlength`, which on an IPU is also the most bins that it has.",
    source=f"{_SHAPES}:42",
    bad=forward("return torch.bincount(x.argmax(1))"),
    good=forward("return torch.bincount(x.argmax(1), minlength=4)"),
)


@TOPIC.rule("slice-empty", ERROR, source=f"{_HANDLERS}/SliceOps.cpp:430", bad=_slice_of(0), good=_slice_of(2))
def _slice_empty(trace: Trace, settings: EffectiveSettings) -> TraceFindings:
    """`dynamic_slice` and `dynamic_update` cannot have a size of 0."""
    for op in once_a_line([op for op in trace.named(*_DYNAMIC) if op.arguments["size"] == 0]):
        yield at_op(op, f"{op.name} has a size of 0")


@TOPIC.rule("slice-reversed", ERROR, source=f"{_HANDLERS}/SliceOps.cpp:431", bad=_slice_of(-2), good=_slice_of(2))
def _slice_reversed(trace: Trace, settings: EffectiveSettings) -> TraceFindings:
    """`dynamic_slice` and `dynamic_update` cannot have a negative size."""
    for op in once_a_line([op for op in trace.named(*_DYNAMIC) if op.arguments["size"] < 0]):
        yield at_op(op, f"{op.name} has a size of {op.arguments['size']}, so it would end before it starts")


@TOPIC.rule(
    "slice-size-not-a-factor", ERROR, source=f"{_HANDLERS}/SliceOps.cpp:283", bad=_slice_of(3), good=_slice_of(2)
)
def _slice_factor(trace: Trace, settings: EffectiveSettings) -> TraceFindings:
    """The size of a `dynamic_slice` must divide the dimension that it slices."""
    for op in trace.named("poptorch.dynamic_slice"):
        size, length = op.arguments["size"], op.inputs[0].shape[op.arguments["dim"]]
        if size > 0 and length % size:
            message = f"{op.name} has a size of {size}, which does not divide the dimension's {length}"
            yield at_op(op, message, f"pad that dimension to {length + size - length % size}")


TOPIC.declare(
    "dynamic-update-mismatch",
    ERROR,
    "The two tensors of `dynamic_update` have the same type, and as many dimensions.",
    source="poptorch:python/ops.py:349",
    bad=forward("return poptorch.dynamic_update(x, x[0], 0, x.argmax(), 1)"),
    good=forward("return poptorch.dynamic_update(x, x[:1], 0, x.argmax(), 1)"),
)


@TOPIC.rule(
    "strided-slice-written",
    ERROR,
    source="poptorch:poptorch/source/PopartCanonicalization.cpp:126",
    bad=forward("x = self.first(x)", "x[:, ::2] += 1", "return x"),
    good=forward("x = self.first(x)", "x[:, :2] += 1", "return x"),
)
def _strided_write(trace: Trace, settings: EffectiveSettings) -> TraceFindings:
    """PopTorch cannot write in place into a slice whose step is not 1."""
    strided = set()
    for op in trace.named("slice"):
        if op.arguments.get("step", 1) != 1 or op.inputs[0].id in strided:
            strided.add(op.outputs[0].id)
    for op in once_a_line([op for op in trace.ops if op.writes and op.is_placed and op.inputs[0].id in strided]):
        yield at_op(op, "a slice with a step other than 1 is changed in place", "build the result with torch.stack")


@TOPIC.rule(
    "multiconv-nested",
    ERROR,
    source="poptorch:poptorch/source/PopartLateCanonicalization.cpp:36",
    bad=forward(f"with poptorch.MultiConv(), poptorch.MultiConv(): return {_CONVOLVE}"),
    good=forward(f"with poptorch.MultiConv(): return {_CONVOLVE}"),
)
def _multiconv_nested(trace: Trace, settings: EffectiveSettings) -> TraceFindings:
    """A `MultiConv` cannot open inside another."""
    marks = trace.named("poptorch.begin_multi_conv", "poptorch.end_multi_conv")
    for before, op in zip(marks, marks[1:]):
        if before.name == op.name == "poptorch.begin_multi_conv":
            yield at_op(op, "a MultiConv opens inside another", "keep only the outer one")


@TOPIC.rule(
    "multiconv-empty",
    ERROR,
    source="poptorch:poptorch/source/PopartLateCanonicalization.cpp:44",
    bad=forward("with poptorch.MultiConv(): return self.first(x)"),
    good=forward(f"with poptorch.MultiConv(): return {_CONVOLVE}"),
)
def _multiconv_empty(trace: Trace, settings: EffectiveSettings) -> TraceFindings:
    """A `MultiConv` must hold a convolution whose result is used."""
    marks = trace.named("poptorch.begin_multi_conv", "convolution", "poptorch.end_multi_conv")
    for op, after in zip(marks, marks[1:]):
        if (op.name, after.name) == ("poptorch.begin_multi_conv", "poptorch.end_multi_conv"):
            yield at_op(op, "this MultiConv holds no convolution", "remove it")


TOPIC.declare(
    "multiconv-option-invalid",
    ERROR,
    "Each setter of `MultiConv` takes one type of value.",
    source="poptorch:python/ops.py:1219",
    bad="poptorch.MultiConv().partialsTypes('half')",
    good="poptorch.MultiConv().partialsTypes(torch.half)",
)


@TOPIC.rule(
    "custom-attribute-range",
    ERROR,
    source="poptorch:poptorch/source/SessionOptionsParser.cpp:15",
    bad=_custom_op("{'limit': 1e300}"),
    good=_custom_op("{'limit': 1e30}"),
)
def _attribute_range(trace: Trace, settings: EffectiveSettings) -> TraceFindings:
    """PopART holds a custom op's float attributes in 32 bits, and PopTorch refuses what is larger, even infinity."""
    for op in trace.named("poptorch.custom_operation"):
        for name, value in op.arguments["attributes"].items():
            items = value if isinstance(value, (list, tuple)) else [value]
            if any(isinstance(item, float) and abs(item) > _LARGEST_FLOAT32 for item in items):
                yield at_op(op, f"attribute {name!r} of the custom op {op.arguments['op']} is beyond float32")


TOPIC.declare(
    "custom-attribute-not-ascii",
    ERROR,
    "The names of a custom op's attributes, and the strings among their values, are ASCII.",
    source="poptorch:python/ops.py:847",
    bad=_custom_op("{'unit': '\\u00b5s'}"),
    good=_custom_op("{'unit': 'us'}"),
)
TOPIC.declare(
    "op-argument-invalid",
    ERROR,
    "PopTorch's own ops test the types and values of their arguments as they are called.",
    source="poptorch:python/ops.py:1047",
    bad=forward("return poptorch.identity_loss(x, 'average')"),
    good=forward("return poptorch.identity_loss(x, 'mean')"),
)
