"""What traced ops are sure to become on an IPU: the work that they do, and the memory that their results take."""

from __future__ import annotations

import itertools
import math
from typing import Any, Dict, Hashable, Iterable, Sequence

from ipuopts.sdk.aten import NORMS, RECURRENT
from ipuopts.sdk.graph import Op, Trace, Value

# The position of the left operand among each product's tensors. The right one follows it.
PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "dot": 0, "addmm": 1, "baddbmm": 1, "addmv": 1}
_LOOK_UPS = ("embedding", "gather", "index", "index_select")
_BINARY = frozenset("add atan2 div eq ge gt le lt maximum minimum mul ne pow rsub sub".split())
# Each has a result for each element of its inputs, and may write it over one that nothing reads later.
_ELEMENTWISE = _BINARY | frozenset(
    """_log_softmax _safe_softmax _softmax abs clamp cos elu erf exp gelu hardsigmoid hardswish hardtanh leaky_relu log
    masked_fill mish neg reciprocal relu rsqrt sigmoid silu sin softplus sqrt tanh where""".split()
)

Held = Dict[int, int]  # the bytes of each storage, by the id of the value that made it


def multiply_adds(op: Op) -> int:
    """Count those of matrix products, convolutions, attention and recurrent layers. Other ops count as none."""
    if not op.is_placed:
        return 0
    if op.name in PRODUCTS:
        return op.outputs[0].elements * operands(op)[0].shape[-1]
    if op.name == "convolution":
        images, kernel = operands(op)
        centres = images if op.arguments["transposed"] else op.outputs[0]
        return centres.elements * math.prod(kernel.shape[1:])
    if "scaled_dot_product" in op.name:
        query, key, value = op.inputs[:3]
        return math.prod(query.shape[:-1]) * key.shape[-2] * (key.shape[-1] + value.shape[-1])
    if op.name in RECURRENT:
        matrices = [value for value in op.inputs if value.kind == "parameter" and len(value.shape) == 2]
        return math.prod(op.inputs[0].shape[:-1]) * sum(matrix.elements for matrix in matrices)
    return 0


def is_product(op: Op) -> bool:
    return op.name in PRODUCTS or op.name == "convolution"


def is_norm(op: Op) -> bool:
    return any(norm in op.name for norm in NORMS)


def operands(op: Op) -> Sequence[Value]:
    """Return the inputs that an op reads at one moment. PopTorch may add the rest, such as a bias, in a later op."""
    if is_product(op):
        first = PRODUCTS.get(op.name, 0)
        return op.inputs[first : first + 2]
    return op.inputs if op.name.rstrip("_") in (*_BINARY, "cat", "stack") else op.inputs[:1]


def together(parts: Iterable[Held]) -> Held:
    """Return the memory of several tensors. Views of one storage may overlap, so only the largest counts."""
    held: Held = {}
    for part in parts:
        for storage, size in part.items():
            held[storage] = max(size, held.get(storage, 0))
    return held


class Memory:
    """The memory that each value of a trace is sure to take while it is live.

    Only an op that is known to write a whole result gets a storage of its own. Any other may be a view on an IPU, as a
    pad, a repeat or a cast to the same type is, so its result counts as the tensor that it is made from. PopART merges
    equal ops (ir.cpp:1768), and may fold what depends on no input, so neither of those counts.
    """

    def __init__(self, trace: Trace, computes_in_half: bool) -> None:
        # Torch and PopTorch differ in what they compute in float32 inside a float16 model.
        has_half = any(value.dtype == "float16" for op in trace.ops for value in op.inputs)
        self._widest_float = 2 if computes_in_half or has_half else 4
        self._held = {value.id: {value.id: self.size(value)} for value in trace.inputs}
        self._whole = {value.id for value in (*trace.inputs, *trace.weights)}  # of which no element repeats another
        self._from_inputs = set(self._held)
        self._same_as: dict[int, int] = {}
        made: dict[Hashable, Op] = {}
        for op in trace.ops:
            first = made.setdefault((op.name, self._described(list(op.arguments.items()))), op)
            if first is op:
                self._add(op)
            else:
                self._same_as.update((value.id, twin.id) for value, twin in zip(op.outputs, first.outputs))

    def of(self, value: Value) -> Held:
        return self._held.get(self._id(value), {})

    def has_storage(self, value: Value) -> bool:
        return value.id in self._held.get(value.id, ())

    def size(self, value: Value) -> int:
        return min(value.bytes, value.elements * self._widest_float) if "float" in value.dtype else value.bytes

    def _id(self, value: Value) -> int:
        return self._same_as.get(value.id, value.id)

    def _described(self, argument: Any) -> Hashable:
        if isinstance(argument, Value):
            return argument.shape if argument.kind == "constant" else self._id(argument)
        return tuple(map(self._described, argument)) if isinstance(argument, (list, tuple)) else repr(argument)

    def _add(self, op: Op) -> None:
        if not any(map(self._is_from_inputs, op.inputs)):
            self._whole.update(value.id for value in op.outputs if self._keeps_whole(op.inputs[:1], value))
            return
        for value in op.outputs:
            self._from_inputs.add(value.id)
            if value is op.outputs[0] and self._writes_its_result(op):
                self._held[value.id] = {value.id: self.size(value)}
                self._whole.add(value.id)
                continue
            if op.name in ("cat", "stack"):
                sources = op.inputs
            elif value.storage != value.id:
                sources = op.inputs[:1]
            else:
                sources = (max(op.inputs, key=lambda source: sum(self.of(source).values())),)
            self._held[value.id] = _at_most(together(map(self.of, sources)), self.size(value))
            if self._keeps_whole(sources, value):
                self._whole.add(value.id)

    def _keeps_whole(self, sources: Sequence[Value], result: Value) -> bool:
        distinct = {self._id(source): source.elements for source in sources if self._is_whole(source)}
        return result.elements <= sum(distinct.values())

    def _is_from_inputs(self, value: Value) -> bool:
        return self._id(value) in self._from_inputs

    def _is_whole(self, value: Value) -> bool:
        return self._id(value) in self._whole

    def _writes_its_result(self, op: Op) -> bool:
        if is_product(op) or op.name == "one_hot":
            return True
        if op.name in _LOOK_UPS:  # with constant indices it may be a slice, and with one row it is the table itself
            table, *indices = op.inputs
            return any(map(self._is_from_inputs, indices)) and op.outputs[0].elements != table.elements
        if is_norm(op):
            return self._is_whole(op.inputs[0])
        if op.name not in _ELEMENTWISE or any(op.arguments.get(key) in (0, 1) for key in ("other", "exponent")):
            return False  # x * 1 may be x
        shapes = [reversed(value.shape) for value in op.inputs if self._is_whole(value)]
        broadcast = math.prod(map(max, itertools.zip_longest(*shapes, fillvalue=1)))
        return bool(shapes) and broadcast == op.outputs[0].elements


def _at_most(held: Held, size: int) -> Held:
    """A part of a concatenation may lie in any of its sources, so none of them is sure to be live."""
    if sum(held.values()) <= size:
        return held
    return dict.fromkeys(held, size) if len(held) == 1 else {}
