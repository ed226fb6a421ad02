"""The forms of an op that PopTorch refuses"""

from __future__ import annotations

from typing import Iterator

from ipuopts.diagnostics import ERROR, WARNING
from ipuopts.rules.job import Job
from ipuopts.rules.rule import ANY_TRACE, MODEL, Finding, Findings, declare, rule
from ipuopts.rules.traced.common import HANDLERS, at_op, called, forward, once_a_line
from ipuopts.sdk.graph import Op, Trace, Value
from ipuopts.sdk.routes import FILLINGS

_SPREADS = ("std", "var", "std_mean", "var_mean")
_OPEN_SLICES = ("cumulative_trapezoid", "gradient", "slice", "trapezoid", "trapz")
_NEED_A_DIMENSION = ("gather", "scatter", "scatter_add", "scatter_reduce")
_GIVE_ONE_RESULT = ("log_sigmoid_forward", "native_batch_norm", "native_group_norm", "native_layer_norm")
_GIVE_SEVERAL_RESULTS = ("lstm", "median", "sort", "topk")


@rule(
    "op-form-unsupported",
    ERROR,
    needs=ANY_TRACE,
    source=f"{HANDLERS}/ArithmeticOps.cpp:239",
    bad=forward("return x / x.std()"),
    good=forward("return x / x.std(dim=(0, 1))"),
)
def _forms(job: Job) -> Findings:
    """PopTorch has this op, but fails on these arguments, often with an internal error that does not name it."""
    for op in once_a_line([op for op in job.trace.ops if op.is_placed and _fault_of(op)]):
        yield at_op(op, *_fault_of(op))
    for op in once_a_line([op for op in job.trace.every_op if op.arguments.get("generator") is not None]):
        yield at_op(op, f"{called(op)} is given a generator, which PopTorch refuses", "set the options' random seed")
    for op in once_a_line([op for op in job.trace.every_op if _takes_a_bool_for_a_number(op)]):
        message = f"PopTorch cannot take {called(op)} with True or False for a number"
        yield at_op(op, message, "use 1 or 0; for a mask, use ~, & and |")
    for op in once_a_line(list(_lacking_results(job.trace))):
        yield at_op(op, f"PopTorch gives only the first result of {called(op)}", "use only that")
    for op in once_a_line(list(_clamps_from_above(job.trace))):
        message = f"{called(op)} has only an upper bound, and PopTorch fails on that for an input, a weight or topk"
        lowest = "-math.inf" if "float" in op.inputs[0].dtype else "torch.iinfo(x.dtype).min"
        yield at_op(op, message, "use torch.minimum" if len(op.inputs) > 1 else f"give a lower bound too: {lowest}")


def _fault_of(op: Op) -> tuple[str, ...]:
    """Return the message and the fix, if the op's handler cannot take its arguments."""
    name, given, call = op.plain_name, op.arguments, called(op)
    if name in _SPREADS and given.get("correction") is None:
        every = tuple(range(len(op.inputs[0].shape)))
        return f"PopTorch cannot take {call} without dim or correction", f"use {call}(dim={every})"
    if name == "fill" and isinstance(given["value"], Value) and op.function != "__setitem__":
        return f"PopTorch cannot take {call} with a tensor for its value", "use copy_, or expand the value"
    if name == "trunc" and op.writes:
        return f"PopTorch cannot take {call} in place", "use x = x.trunc()"
    if name == "random" and op.overload != "from":
        return "PopTorch cannot take random_ without both bounds", "use random_(low, high), or torch.randint"
    if name == "nansum" and op.function == "nanmean" and given.get("dim") is None:
        return "PopTorch cannot take nanmean without dim", "pass dim"
    if name == "slice" and op.function in _OPEN_SLICES and None in (given.get("start"), given.get("end")):
        return f"{call} takes a slice with an open end, which PopTorch refuses", "slice with an index, as in x[1:]"
    if name in _NEED_A_DIMENSION and not op.inputs[0].shape:
        return f"PopTorch cannot take {call} on a tensor of no dimensions", "give it one, with x[None]"
    if name == "linalg_cross" and op.inputs[0].shape != op.inputs[1].shape:
        return f"PopTorch does not broadcast the tensors of {call}", "use torch.broadcast_tensors first"
    if name == "linalg_cross" and given.get("dim", -1) < 0:
        return f"PopTorch crashes on {call} with a negative dim", "count dim from the front"
    if name == "im2col" and len(op.inputs[0].shape) != 4:
        return f"PopTorch cannot take {call} without a batch dimension", "give it one, with x[None]"
    for key in ("padding", "stride", "dilation") if name == "convolution" else ():
        if len(given[key]) < len(given["weight"].shape) - 2:
            cause = "'valid' or [0]" if given[key] == [0] else "a list of one"
            message = f"the {key} of {call} is {cause}, and PopART wants a value for each dimension"
            return message, f"pass {key}={given[key][0]}"
    return ()


def _takes_a_bool_for_a_number(op: Op) -> bool:
    """TorchScript, which holds PopTorch's graph, then finds no op with such arguments."""
    is_compared = op.overload == "Scalar" and op.plain_name in ("eq", "ge", "gt", "le", "lt", "ne")
    number = op.arguments.get("other" if is_compared else FILLINGS.get(op.plain_name, ""))
    return isinstance(number, bool) and called(op) in (op.plain_name, "where")


def _lacking_results(trace: Trace) -> Iterator[Op]:
    read = {value.id for op in trace.ops for value in op.inputs} | {value.id for value in trace.outputs}
    for op in trace.named(*_GIVE_ONE_RESULT):
        is_direct = op.name == op.function and not op.arguments.get("training")
        if op.is_placed and is_direct and any(value.id in read for value in op.outputs[1:]):
            yield op


def _clamps_from_above(trace: Trace) -> Iterator[Op]:
    """The handler takes the tensor from the node that made it, and fails if that made several. One node makes all the
    inputs and weights."""
    sources = [*trace.inputs, *(weight for weight in trace.weights if weight.is_variable)]
    one_of_several = {value.id for value in sources} if len(sources) > 1 else set()
    for op in trace.ops:
        if op.plain_name in ("clamp", "clamp_max") and op.arguments.get("min") is None:
            if op.inputs[0].id in one_of_several:
                yield op
        elif op.is_placed and (_gives_several(op) or (_is_no_op(op) and op.inputs[0].id in one_of_several)):
            one_of_several.update(value.id for value in op.outputs)


def _gives_several(op: Op) -> bool:
    if op.name in ("max", "min"):
        return bool(op.arguments.get("keepdim"))
    if op.name == "native_batch_norm":
        return bool(op.arguments["training"]) and len(op.inputs[0].shape) == 4 and op.function == "batch_norm"
    return op.name in _GIVE_SEVERAL_RESULTS and len(op.outputs) > 1 and op.function != "argsort"


def _is_no_op(op: Op) -> bool:
    return op.function == "data" or (op.name == "expand" and op.inputs[0].shape == op.outputs[0].shape)


@rule(
    "mask-not-bool",
    ERROR,
    needs=ANY_TRACE,
    source="poplibs:lib/popops/codelets/elemwiseUnaryCodelets.cpp:1321",
    bad=forward("return torch.logical_not(x)"),
    good=forward("return torch.logical_not(x != 0)"),
)
def _masks(job: Job) -> Findings:
    """The masks of `where` and `masked_fill` are bool on the SDK's torch, not uint8. Poplar has the logical and, or and
    not only for bool too, and PopTorch does not cast. SDK 3.3 has refused them for floats. For integers that is read
    from its source, and so a warning."""
    for op in once_a_line([op for op in job.trace.every_op if _mask_type(op) != "bool"]):
        yield at_op(op, f"{called(op)} is given a mask of {_mask_type(op)}", "cast it with .bool()")
    logical = [op for op in job.trace.ops if op.plain_name in ("logical_and", "logical_not", "logical_or")]
    for op in once_a_line([op for op in logical if op.is_placed and any(one.dtype != "bool" for one in op.inputs)]):
        dtype = min(value.dtype for value in op.inputs if value.dtype != "bool")  # a float, if there is one
        message = f"{called(op)} is given {dtype}, and Poplar has it only for bool"
        yield Finding(message, fix="cast with .bool()", place=op.site, severity=None if "float" in dtype else WARNING)


def _mask_type(op: Op) -> str:
    mask = op.arguments.get({"where": "condition", "masked_fill": "mask"}.get(op.plain_name, ""))
    return mask.dtype if isinstance(mask, Value) else "bool"


declare(
    "mixed-types",
    ERROR,
    "PopTorch casts where float16 meets float32, but the SDK's torch refuses some calls first: a linear layer or a 2D "
    "convolution with a bias, attention, `scatter` and a few more. In a model of float16, one `torch.zeros` or "
    "`torch.arange` without a dtype is enough.",
    source="poptorch:poptorch/source/dispatch_tracer/TypeInferenceHandler.cpp:59",
    form=MODEL,
    bad=forward("return self.first(x.half() + torch.ones(4))", before="model.half()"),
    good=forward("return self.first(x.half() + torch.ones(4).half())", before="model.half()"),
)
