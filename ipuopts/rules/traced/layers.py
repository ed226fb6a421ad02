"""The model's torch layers and ops"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, WARNING
from ipuopts.rules.job import Job
from ipuopts.rules.rule import ANY_TRACE, MODEL, Findings, declare, rule
from ipuopts.rules.traced.common import HANDLERS, at_op, forward, once_a_line
from ipuopts.sdk.aten import ADAPTIVE_POOLS, NORMS, RECURRENT
from ipuopts.sdk.graph import Op
from ipuopts.wording import listed

_SHAPES = "poptorch:poptorch/source/dispatch_tracer/RegisterMetaOps.cpp.inc"
_SINGLE_LAYERS = "chain single layers with biases, and run the reverse direction on x.flip(...)"
_BAGS = ("_embedding_bag", "_embedding_bag_forward_only")


@rule(
    "recurrent-layer-unsupported",
    ERROR,
    needs=ANY_TRACE,
    source=f"{HANDLERS}/RNNOps.cpp:129",
    bad=forward("return self.lstm(x)", before="model.lstm = torch.nn.LSTM(4, 4, num_layers=2)"),
    good=forward("return self.lstm(x)", before="model.lstm = torch.nn.LSTM(4, 4)"),
)
def _recurrent(job: Job) -> Findings:
    """An LSTM has one layer, one direction, its biases and no dropout."""
    for op in job.trace.named("lstm"):
        if lacking := _recurrent_extras(op):
            yield at_op(op, f"PopTorch has no LSTM with {lacking}", _SINGLE_LAYERS)


@rule(
    "recurrent-layer-unrolled",
    WARNING,
    needs=ANY_TRACE,
    source="poptorch:docs/user_guide/supported_ops.rst:337",
    bad=forward("return self.gru(x)", before="model.gru = torch.nn.GRU(4, 4, num_layers=2)"),
    good=forward("return self.gru(x)", before="model.gru = torch.nn.GRU(4, 4)"),
)
def _unrolled(job: Job) -> Findings:
    """PopTorch's guide allows a GRU or RNN one layer, one direction and no dropout, and an RNN needs its biases. It
    is a warning because PopTorch 3.4 intercepts only the LSTM: torch unrolls the others into ops that may compile."""
    for op in job.trace.named(*RECURRENT):
        if op.name != "lstm" and (lacking := _recurrent_extras(op)):
            layer = op.name.partition("_")[0].upper()
            yield at_op(op, f"PopTorch's guide says that it has no {layer} with {lacking}", _SINGLE_LAYERS)


def _recurrent_extras(op: Op) -> str:
    given = op.arguments
    extras = {
        f"num_layers={given['num_layers']}": given["num_layers"] != 1,
        f"dropout={given['dropout']}": given["dropout"] != 0,
        "bidirectional=True": given["bidirectional"],
        "bias=False": not given["has_biases"] and op.name != "gru",
    }
    return listed(text for text, holds in extras.items() if holds) if any(extras.values()) else ""


@rule(
    "upsample-mode-unsupported",
    ERROR,
    needs=ANY_TRACE,
    source=f"{HANDLERS}/ReshapeOps.cpp:959",
    bad=forward("return F.interpolate(x[None], scale_factor=2, mode='linear')"),
    good=forward("return F.interpolate(x[None], scale_factor=2, mode='nearest')"),
)
def _upsample(job: Job) -> Findings:
    """PopTorch upsamples by nearest, bilinear and bicubic interpolation, but not by linear or trilinear. Bicubic
    needs `align_corners=False`."""
    for op in once_a_line([op for op in job.trace.named("upsample_linear1d", "upsample_trilinear3d") if op.is_placed]):
        mode = "linear" if op.name == "upsample_linear1d" else "trilinear"
        yield at_op(op, f"PopTorch cannot upsample with mode={mode!r}", "use mode='nearest'")
    bicubic = [op for op in job.trace.named("upsample_bicubic2d") if op.is_placed]
    for op in once_a_line([op for op in bicubic if op.arguments["align_corners"]]):
        yield at_op(
            op, "PopTorch cannot upsample with mode='bicubic' and align_corners=True", "leave out align_corners"
        )


@rule(
    "op-argument-ignored",
    WARNING,
    needs=ANY_TRACE,
    source=f"{HANDLERS}/ReshapeOps.cpp:945",
    bad=forward("return F.interpolate(x[None, None], scale_factor=(2, 3), mode='bilinear')"),
    good=forward("return F.interpolate(x[None, None], scale_factor=(2, 2), mode='bilinear')"),
)
def _ignored(job: Job) -> Findings:
    """PopTorch takes the op, and computes something else. Bilinear upsampling uses the height's factor for the width
    too, and average pooling passes over `divisor_override`."""
    for op in once_a_line([op for op in job.trace.named("upsample_bilinear2d") if op.is_placed]):
        (height, width), (new_height, new_width) = op.inputs[0].shape[2:], op.outputs[0].shape[2:]
        if (given := width * new_height // height) != new_width:
            message = f"PopTorch scales the width as it does the height, so it gives {given} and not {new_width}"
            yield at_op(op, message, "use one factor for both, or mode='nearest'")
    pools = [op for op in job.trace.named("avg_pool2d", "avg_pool3d") if op.is_placed]
    for op in once_a_line([op for op in pools if op.arguments.get("divisor_override")]):
        yield at_op(op, "PopTorch ignores divisor_override", "leave it out, and scale the result")


@rule(
    "embedding-option-unsupported",
    ERROR,
    needs=ANY_TRACE,
    source=f"{HANDLERS}/EmbeddingOps.cpp:27",
    bad=forward("return self.table(x.long())", before="model.table = torch.nn.Embedding(8, 4, sparse=True)"),
    good=forward("return self.table(x.long())", before="model.table = torch.nn.Embedding(8, 4)"),
)
def _embedding(job: Job) -> Findings:
    """An embedding or embedding bag may not be sparse or scale its gradient by frequency, even in inference. A bag
    also takes no `padding_idx`, and only constant offsets."""
    for op in [op for op in job.trace.named("embedding", *_BAGS) if op.is_placed]:
        for option in ("sparse", "scale_grad_by_freq"):
            if op.arguments.get(option):
                yield at_op(op, f"PopTorch refuses an embedding with {option}=True", f"leave out {option}")
    for op in job.trace.named(*_BAGS):
        if op.arguments.get("padding_idx", -1) >= 0:
            yield at_op(op, "PopTorch refuses an embedding bag with a padding_idx", "mask with per_sample_weights")
        if op.arguments["offsets"].kind != "constant":
            message = "PopTorch refuses an embedding bag whose offsets depend on an input"
            yield at_op(op, message, "pad the bags to one length, and pass them as the rows of one tensor")


@rule(
    "norm-needs-weight-and-bias",
    ERROR,
    needs=ANY_TRACE,
    source=f"{HANDLERS}/NormalizationOps.cpp:53",
    bad=forward("return F.layer_norm(x, [4], self.total)"),
    good=forward("return F.layer_norm(x, [4]) * self.total"),
)
def _half_affine(job: Job) -> Findings:
    """A layer, group, batch or instance norm has both a weight and a bias, or neither."""
    norms = [op for op in job.trace.ops if op.is_placed and any(norm in op.name for norm in NORMS)]
    uneven = [op for op in norms if (op.arguments.get("weight") is None) != (op.arguments.get("bias") is None)]
    for op in once_a_line(uneven):
        given, missing = ("bias", "weight") if op.arguments.get("weight") is None else ("weight", "bias")
        message = f"{op.function} has a {given} and no {missing}, and PopTorch needs both or neither"
        yield at_op(op, message, f"normalize without the {given}, and apply it to the result")


declare(
    "one-hot-needs-classes",
    ERROR,
    "`one_hot` needs `num_classes`, since it would otherwise take the shape of its result from the data.",
    source=f"{_SHAPES}:175",
    form=MODEL,
    bad=forward("return F.one_hot(x.argmax(1))"),
    good=forward("return F.one_hot(x.argmax(1), 4)"),
)
declare(
    "bincount-needs-minlength",
    ERROR,
    "`bincount` needs `minlength`, which on an IPU is also the most bins that it has.",
    source=f"{_SHAPES}:42",
    form=MODEL,
    bad=forward("return torch.bincount(x.argmax(1))"),
    good=forward("return torch.bincount(x.argmax(1), minlength=4)"),
)


@rule(
    "strided-slice-written",
    ERROR,
    needs=ANY_TRACE,
    source="poptorch:poptorch/source/PopartCanonicalization.cpp:126",
    bad=forward("x = self.first(x)", "x[:, ::2] += 1", "return x"),
    good=forward("x = self.first(x)", "x[:, :2] += 1", "return x"),
)
def _strided_write(job: Job) -> Findings:
    """PopTorch cannot assign to a slice whose step is not 1."""
    strided = set()
    for op in job.trace.named("slice", "select"):
        if op.is_placed and (op.arguments.get("step", 1) != 1 or op.inputs[0].id in strided):
            strided.add(op.outputs[0].id)
    for op in once_a_line([op for op in job.trace.named("copy_", "fill_") if op.inputs[0].id in strided]):
        yield at_op(op, "a slice with a step other than 1 is assigned to", "build the result with torch.stack")


@rule(
    "adaptive-pool-not-divisible",
    ERROR,
    needs=ANY_TRACE,
    source=f"{HANDLERS}/PoolingOps.cpp:142",
    bad=forward("return F.adaptive_avg_pool1d(x, 3)"),
    good=forward("return F.adaptive_avg_pool1d(x, 2)"),
)
def _adaptive_pool(job: Job) -> Findings:
    """Adaptive average pooling, and interpolation by area, need an output size that divides the input's. VGG and
    AlexNet meet this on images of other sizes than they were made for."""
    for op in job.trace.named(*ADAPTIVE_POOLS):
        sizes = zip(reversed(op.inputs[0].shape), reversed(op.arguments["output_size"]))
        uneven = next(((before, after) for before, after in sizes if after and before % after), None)
        if uneven and op.is_placed:
            message = f"{op.function} pools a dimension of {uneven[0]} to {uneven[1]}, which does not divide it"
            yield at_op(op, message, "change the input's size or the output's, or pool with a fixed kernel")


@rule(
    "triu-not-constant",
    ERROR,
    needs=ANY_TRACE,
    source=f"{HANDLERS}/TensorOps.cpp:490",
    bad=forward("return self.first(x).triu()"),
    good=forward("return self.first(x) * torch.ones_like(x).triu()"),
)
def _triu(job: Job) -> Findings:
    """`triu` works only on constants, which PopTorch computes on the host. A floating-point buffer is no constant."""
    for op in once_a_line([op for op in job.trace.named("triu", "triu_") if op.is_placed]):
        message = "triu is given a tensor that depends on an input or a weight"
        yield at_op(op, message, "multiply by torch.ones_like(x).triu(), or use that as a mask")


@rule(
    "bitwise-on-8-bits",
    ERROR,
    needs=ANY_TRACE,
    source=f"{HANDLERS}/BitwiseOps.cpp:19",
    bad=forward("return (x > 0).byte() & (x < 1).byte()"),
    good=forward("return (x > 0) & (x < 1)"),
)
def _bitwise(job: Job) -> Findings:
    """The bitwise and, or, xor and not do not take uint8 or int8, which older code uses for masks."""
    names = ("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not")
    bitwise = [op for op in job.trace.ops if op.plain_name in names and op.is_placed]
    for op in once_a_line([op for op in bitwise if op.outputs[0].dtype in ("uint8", "int8")]):
        message = f"{op.plain_name} is given {op.outputs[0].dtype}"
        yield at_op(op, message, "cast to bool for a mask, or to int32")
