"""The ops that PopTorch lacks"""

from __future__ import annotations

import math

from ipuopts.diagnostics import ERROR, WARNING
from ipuopts.rules.job import Job
from ipuopts.rules.rule import ANY_TRACE, Findings, rule
from ipuopts.rules.traced.common import at_op, called, forward, once_a_line
from ipuopts.rules.traced.rewrites import REWRITES
from ipuopts.sdk import routes
from ipuopts.sdk.graph import Op

_SOURCE = "poptorch:poptorch/source"
_LARGEST = {"float16": 65504, "int32": 2**31}


@rule(
    "op-unsupported",
    ERROR,
    needs=ANY_TRACE,
    source=f"{_SOURCE}/ErrorOnUnsupportedAten.cpp:30",
    bad=forward("return torch.nan_to_num(x)"),
    good=forward("return torch.where(torch.isnan(x), torch.zeros_like(x), x)"),
)
def _unsupported(job: Job) -> Findings:
    """PopTorch 3.4 has no handler for this op, which matters only if its result is used and is no constant. Or the
    SDK's torch, 2.0.1, cannot run the op on an IPU tensor at all, which has a shape and no memory."""
    for op in once_a_line([op for op in job.trace.every_op if _why_not_recorded(op)]):
        yield at_op(op, _why_not_recorded(op), _rewrite(op))
    for op in once_a_line([op for op in job.trace.ops if op.is_placed and _lacks_handler(op)]):
        if op.function == "as_subclass":
            message = "a tensor on the IPU gets a subclass by way of aten::alias, which PopTorch lacks"
            yield at_op(op, message, "use plain tensors in forward")
        else:
            yield at_op(op, f"PopTorch lacks {_named(op)}", _rewrite(op))


def _why_not_recorded(op: Op) -> str:
    """Say why torch refuses to hand PopTorch an op, if it does."""
    if op.function in routes.NEWER_CALLS:
        return f"the SDK's torch, 2.0.1, has no {op.function}"
    if op.function in ("linalg_matrix_norm", "linalg_norm", "norm") and op.name == "_linalg_svd":
        return "PopTorch has no spectral or nuclear norm of a matrix"
    if _needs_storage(op):
        return f"{_named(op, ',')} needs a tensor's memory, and torch cannot see that of an IPU"
    if _lacks_meta_kernel(op):
        return f"the SDK's torch cannot give the shape of {_named(op, ',')} without data"
    return ""


def _needs_storage(op: Op) -> bool:
    if op.name == "_linalg_svd":  # its matrices are laid out by column
        return bool(op.arguments.get("compute_uv", True))
    if op.name == "_linalg_eigh":
        return bool(op.arguments.get("compute_v", True))
    if op.name in ("empty_strided", "new_empty_strided") and op.name == op.function:
        size = op.arguments["size"]
        return list(op.arguments["stride"]) != [math.prod(size[dim + 1 :]) for dim in range(len(size))]
    if op.name in ("as_strided_", "unsqueeze_"):
        return op.name == op.function or "quantile" in op.function
    return op.plain_name in routes.NEED_STORAGE or (op.name, op.overload) == ("view", "dtype")


def _lacks_meta_kernel(op: Op) -> bool:
    if op.function in routes.WHOLE_CALLS:
        return False
    namespace, _, name = op.plain_name.rpartition(".")
    if namespace:
        return namespace == "torchvision"
    is_asserted = name == op.function == "_assert_async"  # a newer torch also uses it for checks of its own
    return (
        name in routes.NO_META_KERNEL
        or name in routes.BROKEN_META_KERNEL
        or name.startswith(("_foreach", "_sparse"))
        or is_asserted
    )


def _lacks_handler(op: Op) -> bool:
    namespace, _, name = op.plain_name.rpartition(".")
    if _why_not_recorded(op) or op.function in routes.WHOLE_CALLS or _needs_int64(op):
        return False
    if namespace:
        return namespace not in routes.OTHER_NAMESPACES
    if name == "repeat_interleave":  # torch's only op for it, and so fine for a constant
        return op.arguments.get("output_size") is not None
    if name in routes.HANDLED or name in routes.DECOMPOSED or name in routes.REPORTED_OTHERWISE:
        return False
    if name in routes.NO_HANDLER or name in routes.STRIDED_VIEWS or name.startswith("special_") or "_backward" in name:
        return True
    # What is left came with a later torch. If it is only part of a call, the SDK's torch has another way for that.
    return op.name == op.function


def _named(op: Op, after: str = "") -> str:
    name = op.plain_name.replace(".", "::") if "." in op.name else f"aten::{op.plain_name}"
    if op.name.endswith("_") and op.plain_name in routes.HANDLED:
        name += "_"
    is_as_called = called(op).endswith(name.rpartition(":")[2].strip("_"))
    return name if is_as_called else f"{name}, which {called(op)} uses{after}"


def _rewrite(op: Op) -> str:
    if op.name == "unsqueeze_":
        return "use unsqueeze, without the underscore"
    if op.function == "fill_diagonal_":
        return REWRITES["diagonal"]
    if "_backward" in op.name:
        return "leave the backward pass to poptorch.trainingModel"
    return REWRITES.get(op.function) or REWRITES.get(op.plain_name, "write it with other ops")


@rule(
    "needs-64-bits",
    ERROR,
    needs=ANY_TRACE,
    source=f"{_SOURCE}/dispatch_tracer/TypeInferenceHandler.cpp:290",
    bad=forward("return (x > 0).sum(1, dtype=torch.int64)"),
    good=forward("return (x > 0).sum(1)"),
)
def _wide(job: Job) -> Findings:
    """On an IPU int64 becomes int32 and float64 becomes float32, also as `forward` sees them. PopTorch hides that from
    torch for most ops. The rest fail, and so does code of your own that insists on 64 bits."""
    for op in once_a_line([op for op in job.trace.every_op if _needs_int64(op)]):
        if op.plain_name in routes.REDUCTIONS:
            narrow = "float32" if op.arguments.get("dtype") == "float64" else "int32"
            yield at_op(op, f"{called(op)} must give 64 bits, and an IPU has 32", f"pass dtype=torch.{narrow}")
        else:
            fix = REWRITES.get(op.plain_name, "use scatter_add, and leave out `out`")
            yield at_op(op, f"the SDK's torch wants int64 for the indices of {called(op)}, and an IPU has int32", fix)


def _needs_int64(op: Op) -> bool:
    if op.plain_name in routes.REDUCTIONS:
        dtype = op.arguments.get("dtype")
        is_of_integers = op.overload == "dim_int" and dtype is None and "float" not in op.inputs[0].dtype
        return dtype in ("int64", "float64") or is_of_integers
    if op.name in routes.GIVE_INT64_INDICES:
        return op.name != "max_pool2d_with_indices" or op.function.endswith("with_indices")
    return op.plain_name == "index_copy" or (op.plain_name, op.overload) in routes.FORMS_WITH_INT64_INDICES


@rule(
    "constant-not-computable",
    ERROR,
    needs=ANY_TRACE,
    source=f"{_SOURCE}/type_and_constant_canonicalization/EvaluateConstexprs.cpp:284",
    bad=forward("return x * torch.ones(4).half().exp()"),
    good=forward("return x * torch.ones(4).exp().half()"),
)
def _constants(job: Job) -> Findings:
    """PopTorch computes whatever depends on no input and no weight ahead, with torch 2.0.1 on the CPU. That lacks many
    ops in float16, wants int64 for some indices, and refuses a number that is too large for its type."""
    folded = [op for op in job.trace.ops if op.outputs and op.outputs[0].kind == "constant"]
    for op in once_a_line([op for op in folded if _why_not_folded(op)]):
        reason, fix = _why_not_folded(op) or ("", "")
        yield at_op(op, f"{called(op)} reads only constants, so PopTorch computes it on the CPU, {reason}", fix)


def _why_not_folded(op: Op) -> tuple[str, str] | None:
    name, dtype = op.plain_name, op.outputs[0].dtype
    has_tensor_bounds = name.startswith("clamp") and op.overload == "Tensor" and len(op.inputs) == 2
    if dtype == "float16" and name in routes.NO_HALF_ON_CPU and not has_tensor_bounds:
        return "which lacks it for float16", "compute it in float32, and cast the result"
    # Transformers 5, which no SDK can run, gathers BERT's token types. The releases that it can run slice them.
    is_token_types = op.library.startswith("transformers/") and op.module.endswith("embeddings") and name == "gather"
    if name in routes.NO_INT32_ON_CPU and op.function not in routes.WHOLE_CALLS and not is_token_types:
        fix = "use x[..., None] == torch.arange(n)" if name == "one_hot" else "compute it in __init__, as a buffer"
        return "where its indices cannot be an IPU's int32", fix
    filling = op.arguments.get(routes.FILLINGS.get(name, ""))
    if isinstance(filling, (int, float)) and _LARGEST.get(dtype, math.inf) < abs(filling) < math.inf:
        return f"where {filling:g} is too large for {dtype}", "use the limit that torch.finfo or torch.iinfo gives"
    return None


@rule(
    "write-into-constant",
    WARNING,
    needs=ANY_TRACE,
    source=f"{_SOURCE}/type_and_constant_canonicalization/EvaluateConstexprs.cpp:316",
    bad=forward("y = torch.zeros(2, 4)", "y[:, 1:] = x[:, :-1]", "return y"),
    good=forward("return torch.cat([torch.zeros(2, 1), x[:, :-1]], 1)"),
)
def _lost_write(job: Job) -> Findings:
    """PopTorch computes a tensor such as `torch.zeros(...)` and its slices ahead, each as a constant of its own. So a
    write into a slice never reaches the whole. The model compiles, and gives wrong results. Circular padding,
    `pad_sequence` and `diag_embed` write in this way."""
    views = {value.id for op in job.trace.ops if op.name in ("select", "slice") for value in op.outputs}
    writes = [op for op in job.trace.ops if op.writes and op.is_placed and "self" in op.arguments]
    lost = [op for op in writes if op.arguments["self"].is_constant and op.arguments["self"].id in views]
    for op in once_a_line([*lost, *(op for op in job.trace.named("diag_embed") if op.is_placed)]):
        message = f"{called(op)} writes into part of a constant, and PopTorch goes on with the constant as it was"
        is_diagonal = op.name == "diag_embed"
        yield at_op(op, message, "multiply by a constant eye" if is_diagonal else "join the parts with torch.cat")
