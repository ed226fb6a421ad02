"""What a trace and an optimizer say, under the config keys that the rules on options read."""

from __future__ import annotations

import math
import numbers
from collections import Counter
from typing import Any, Iterable, NamedTuple

import torch

from ipuopts.diagnostics import Origin
from ipuopts.options.optimizer import TAKES
from ipuopts.rules.job import Fact
from ipuopts.sdk.graph import OVERLAP_INPUT, OVERLAP_OUTPUT, Trace, Value

_THE_MODEL = Origin("the model")
_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "convolution")
_NUMBERS = "lr weight_decay momentum dampening eps alpha loss_scaling max_weight_norm".split()
_ATTRIBUTE_OF = {"optimizer_eps": "eps", "rmsprop_decay": "alpha"}


class Types(NamedTuple):
    """The floating-point types that a model mostly has. Each is None if the model has nothing of that sort."""

    compute: str | None
    weights: str | None

    @property
    def precision(self) -> str | None:
        """The value of the key `precision` that says so, if one does."""
        bits = {"float16": "16", "float32": "32", "float64": "32"}
        compute, weights = (bits.get(name or "") for name in (self.compute or self.weights, self.weights))
        spelled = f"{compute}.{weights}"
        return spelled if spelled in ("16.16", "16.32", "32.32") else None


def types_of(trace: Trace) -> Types:
    """Weigh the types of the parameters by their elements, and those of the products by their number."""
    products = [op.outputs[0] for op in trace.named(*_PRODUCTS) if op.parameters]
    products = products or [op.outputs[0] for op in trace.named(*_PRODUCTS)]
    parameters = [weight for weight in trace.weights if weight.kind == "parameter"]
    return Types(_commonest((value, 1) for value in products), _commonest((one, one.elements) for one in parameters))


def _commonest(weighted: Iterable[tuple[Value, int]]) -> str | None:
    totals: Counter[str] = Counter()
    for value, weight in weighted:
        if "float" in value.dtype:
            totals[value.dtype] += weight
    return max(totals, key=totals.__getitem__, default=None)


def facts_of_trace(trace: Trace) -> dict[str, Fact]:
    """Return the layout, the precision and the overlap."""
    stages, marks = trace.stages, trace.named(OVERLAP_INPUT, OVERLAP_OUTPUT)
    facts = {
        "stage_ipus": Fact(tuple(stage.ipu for stage in stages), stages[-1].blocks[0].place.replace(label="the model")),
        "overlap_io": Fact(False, _THE_MODEL),
    }
    for op in reversed(marks):
        if op.arguments["mode"] != "no_overlap":
            facts["overlap_io"] = Fact(True, op.place.replace(label="the model"))
    precision = types_of(trace).precision
    if precision is not None:
        facts["precision"] = Fact(precision, _THE_MODEL)
    return facts


def facts_of_optimizer(optimizer: Any, place: Origin | None) -> dict[str, Fact]:
    """Return the name and the values of one of torch's or PopTorch's optimizers. Of its groups, the first counts."""
    name = optimizer_name(optimizer)
    if name is None:
        return {}
    origin = place.replace(label="the optimizer") if place else Origin("the optimizer")
    facts = {"optimizer": Fact(name, origin)}
    group = optimizer.param_groups[0] if optimizer.param_groups else optimizer.defaults
    for key in TAKES[name]:
        attribute = _ATTRIBUTE_OF.get(key, key)
        value = group.get(attribute, getattr(optimizer, attribute, None))
        if isinstance(value, torch.dtype):
            facts[key] = Fact(str(value)[len("torch.") :], origin)
        elif isinstance(value, (tuple, list)):
            facts[key] = Fact(tuple(map(float, value)), origin)
        elif isinstance(value, (bool, int, float)) and math.isfinite(value):
            facts[key] = Fact(value, origin)
    return facts


def off_in_some_group(optimizer: Any) -> list[str]:
    """Return those of the values that cost memory which not every parameter group has."""
    return [key for key in ("momentum", "nesterov") if not all(group.get(key) for group in optimizer.param_groups)]


def mistyped_value(optimizer: Any) -> str | None:
    """Describe the first of an optimizer's values that torch takes and PopTorch does not."""
    own = {"loss_scaling": getattr(optimizer, "loss_scaling", 1.0)}
    for group in (optimizer.defaults, *optimizer.param_groups, own):
        if not isinstance(group.get("betas", ()), tuple):
            return f"the optimizer's betas are a {type(group['betas']).__name__}, and PopTorch takes only a tuple"
        for name in _NUMBERS:
            if not isinstance(group.get(name, 0), numbers.Number):
                return f"the optimizer's {name} is a {type(group[name]).__name__}, and PopTorch takes only a number"
    return None


def optimizer_name(optimizer: Any) -> str | None:
    """Return the value of the key `optimizer` for an optimizer, or None if PopTorch has no such optimizer."""
    classes = (kind.__name__.lower() for kind in type(optimizer).__mro__)
    name = next((name for name in classes if name in TAKES), None)
    if name == "sgd" and getattr(optimizer, "use_combined_accum", False):
        return "sgd_combined"
    if name == "rmsprop" and getattr(optimizer, "use_tf_variant", False):
        return "rmsprop_tf"
    if name == "lamb" and not getattr(optimizer, "bias_correction", True):
        return "lamb_no_bias_correction"
    return name
