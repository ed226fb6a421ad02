"""The multiply-adds of a forward pass, which stand for its compute."""

from __future__ import annotations

import math

from ipuopts.model.outline import Step
from ipuopts.sdk.aten import RECURRENT

# The position of the left operand among each product's tensors. The right one follows it.
PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "dot": 0, "addmm": 1, "baddbmm": 1, "addmv": 1}


def multiply_adds(step: Step) -> int:
    """Count those of matrix products, convolutions, attention and recurrent layers. Other ops count as none."""
    op = step.op
    if op is None or not op.is_placed:
        return 0
    if op.name in PRODUCTS:
        return op.outputs[0].elements * op.inputs[PRODUCTS[op.name]].shape[-1]
    if op.name == "convolution":
        images, kernel = op.inputs[:2]
        centres = images if op.arguments["transposed"] else op.outputs[0]
        return centres.elements * math.prod(kernel.shape[1:])
    if "scaled_dot_product" in op.name:
        query, key, value = op.inputs[:3]
        return math.prod(query.shape[:-1]) * key.shape[-2] * (key.shape[-1] + value.shape[-1])
    if op.name in RECURRENT:
        matrices = [value for value in op.inputs if value.kind == "parameter" and len(value.shape) == 2]
        return math.prod(op.inputs[0].shape[:-1]) * sum(matrix.elements for matrix in matrices)
    return 0
