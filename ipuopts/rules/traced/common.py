"""What the rules on a model share.

Their examples are Python. They start from a `model` that has two `Linear(4, 4)` layers, `first` and `second`, and a
buffer `total` of four floats; from new `options`; and from `inputs`, a tensor of shape (2, 4).
"""

from __future__ import annotations

from ipuopts.diagnostics import Origin
from ipuopts.fixes import Fix
from ipuopts.rules.rule import Finding
from ipuopts.sdk.graph import Op

HANDLERS = "poptorch:poptorch/source/popart_canonicalization"  # where PopTorch turns each op into PopART's


def forward(*body: str, before: str = "") -> str:
    """Return an example: the lines `before`, and then the model's forward method."""
    lines = ["def forward(self, x):", *(f"    {line}" for line in body)]
    return "; ".join([before, *lines] if before else lines)


def at_op(op: Op, message: str, fix: Fix | str = "", key: str | None = None) -> Finding:
    """Return a finding where an op runs."""
    return Finding(message, key, fix=fix, place=op.site)


def called(op: Op) -> str:
    """Return the call that an op is part of, as the user would name it."""
    return "indexing" if op.function in ("__getitem__", "__setitem__", "alias") else op.function.strip("_")


def once_a_line(ops: list[Op]) -> list[Op]:
    """Keep the first op of each call on each line, since a loop over layers repeats one mistake."""
    first: dict[tuple[Origin, str, str], Op] = {}
    for op in ops:
        first.setdefault((op.place, op.library, op.function), op)
    return list(first.values())
