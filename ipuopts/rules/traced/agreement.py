"""The model and its config"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, WARNING
from ipuopts.rules.rule import MODEL, NOT_TRACED, declare
from ipuopts.rules.traced.common import forward

LAYOUT_DIFFERS = "layout-differs-from-model"
PRECISION_DIFFERS = "precision-differs-from-model"

_TWO_STAGES = "options = {'layers_per_ipu': [1, 1], 'device_iterations': 2}"

declare(
    NOT_TRACED,
    ERROR,
    "`forward` raised for a reason that is not one of PopTorch's refusals: a fault of the model's own, or an op that "
    "torch cannot run on its meta device. It says nothing about whether the model compiles, and the rules that need "
    "the model have not run. A command then exits with status 3.",
    form=MODEL,
    firm=True,
    bad=forward("return self.first(x.t())"),
    good=forward("return self.first(x)"),
)
declare(
    LAYOUT_DIFFERS,
    ERROR,
    "The config's layout keys describe the model, and every check of the pipeline believes them. They must give the "
    "stages that the model opens, and name modules and blocks that it has.",
    form=MODEL,
    bad=_TWO_STAGES,
    good=f"{_TWO_STAGES}; poptorch.BeginBlock(model.second, ipu_id=1)",
)
declare(
    PRECISION_DIFFERS,
    WARNING,
    "`precision` says which types the model computes in and keeps its weights in. A type counts when most of the "
    "weights, or most results of the matrix products and convolutions, have it, so islands of float32 are fine.",
    form=MODEL,
    bad="options = {'precision': '16.16'}",
    good="options = {'precision': '16.16'}; model.half(); inputs = inputs.half()",
)
