"""Turn one line of Python into a model and its inputs.

`f32[2, 3]` stands for an input of that type and shape. `parameter(...)`, `buffer(...)` and `on_cpu(...)` make such a
tensor part of the model instead, and so does any call that starts with `nn.`. The last statement is returned.
"""

import ast
import math

import torch
from torch import nn

TYPES = {
    "f16": torch.float16,
    "f32": torch.float32,
    "f64": torch.float64,
    "bf16": torch.bfloat16,
    "c64": torch.complex64,
    "b8": torch.bool,
    "u8": torch.uint8,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
}
NAMES = {"torch": torch, "nn": nn, "F": nn.functional, "aten": torch.ops.aten, "inf": math.inf, "nan": math.nan}


class Zeros:
    def __init__(self, dtype):
        self.dtype = dtype

    def __getitem__(self, shape):
        return torch.zeros(shape, dtype=self.dtype)


MAKERS = {name: Zeros(dtype) for name, dtype in TYPES.items()}
MAKERS.update(parameter=nn.Parameter, buffer=lambda tensor: tensor, on_cpu=lambda tensor: tensor)


class OneLiner(nn.Module, ast.NodeTransformer):
    """Like any real model, it has more than one tensor to read: `spare` is the other."""

    def __init__(self, line, poptorch):
        super().__init__()
        self.names, self.tensors, self.count = {**NAMES, "poptorch": poptorch}, [], 0
        *steps, last = self.visit(ast.parse(line)).body
        tree = ast.parse("def body(self, tensors): pass")
        tree.body[0].body = [*steps, ast.Return(last.value)]
        exec(compile(ast.fix_missing_locations(tree), __file__, "exec"), self.names)

    @property
    def inputs(self):
        return torch.ones(1), self.tensors

    def forward(self, spare, tensors):
        return spare + 1, self.names["body"](self, tensors)

    def visit_Subscript(self, node):
        if getattr(node.value, "id", "") not in TYPES:
            return self.generic_visit(node)
        self.tensors.append(self.evaluated(node))
        return ast.parse(f"tensors[{len(self.tensors) - 1}]", mode="eval").body

    def visit_Call(self, node):
        maker = getattr(node.func, "id", "")
        if maker not in MAKERS and not is_layer(node):
            return self.generic_visit(node)
        self.count += 1
        name = f"part{self.count}"
        (self.register_buffer if maker == "buffer" else self.__setattr__)(name, self.evaluated(node))
        return ast.parse(f"self.{name}", mode="eval").body

    def evaluated(self, node):
        return eval(compile(ast.Expression(node), __file__, "eval"), {**self.names, **MAKERS})


def is_layer(node):
    """`nn.Linear(2, 2)` is one, and so is `nn.Linear(2, 2).half()`."""
    while isinstance(node, (ast.Call, ast.Attribute)):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Call):
            return False
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "id", "") == "nn"
