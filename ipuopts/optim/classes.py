"""Optimizers with the arguments of PopTorch's, whose `step` updates weights on the host."""

from __future__ import annotations

import dataclasses
import inspect
import math
from typing import TYPE_CHECKING, Any, Callable, ClassVar, Iterable

import torch

from ipuopts.offline.store import refusal, require
from ipuopts.optim.arithmetic import Rounding, Trained, Update, complete_state, widened
from ipuopts.optim.values import Group, values_of

if TYPE_CHECKING:
    Mixin = torch.optim.Optimizer
else:
    Mixin = object  # PopTorch's base class is no torch optimizer either

_MOMENT_TYPES = dict.fromkeys(
    ("accum_type", "first_order_momentum_accum_type", "second_order_momentum_accum_type"), torch.float32
)
_UNSCALED = {"loss_scaling": 1.0, "velocity_scaling": 1.0}


class VariableAttributes:
    """Which of an optimizer's values may change after the compile. Those that were passed to it may."""

    def __init__(self, variable_attributes: Iterable[str], allowed_attributes: Iterable[str]) -> None:
        self._variable_attributes, self._allowed_attributes = list(variable_attributes), list(allowed_attributes)

    def isConstant(self, attr: str) -> bool:
        return attr not in self._variable_attributes

    def markAsConstant(self, attr: str) -> None:
        self._require_known(attr)
        self._variable_attributes = [name for name in self._variable_attributes if name != attr]

    def markAsVariable(self, attr: str) -> None:
        self._require_known(attr)
        self._variable_attributes.append(attr)

    def _require_known(self, attr: str) -> None:
        known = self._allowed_attributes
        require(attr in known, f"Unknown attribute {attr}: this optimizer has {', '.join(known)}")


def _constructor(name: str, arguments: list[str], required: str) -> Callable[..., None]:
    """Return an `__init__` that takes these arguments, in this order. None asks for the default."""
    kind, no_default = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    names = ["self", "params", *arguments]
    needed = ("self", "params", required)
    signature = inspect.Signature(
        [inspect.Parameter(one, kind, default=no_default if one in needed else None) for one in names]
    )

    def __init__(self: Optimizer, *args: Any, **kwargs: Any) -> None:
        if "max_grad_norm" in kwargs and "max_grad_norm" not in arguments:
            message = f"{name} takes no max_grad_norm: only SGD, Adam and AdamW clip gradients"
            raise refusal(TypeError, message, "clipping-unsupported")
        bound = signature.bind(self, *args, **kwargs).arguments
        self._start(bound["params"], {one: bound[one] for one in arguments if bound.get(one) is not None})

    vars(__init__)["__signature__"] = signature
    return __init__


class Optimizer(Mixin):
    """The base of the five. Each lists its arguments, and gets its constructor from those lists."""

    _FOR_TORCH: ClassVar[str]  # the arguments that torch's optimizer takes
    _FOR_THE_IPU: ClassVar[dict[str, Any]]  # those that follow and become attributes, with their defaults
    _REQUIRED: ClassVar[str] = ""

    def __init_subclass__(cls) -> None:
        if "_FOR_TORCH" in vars(cls):
            arguments = [*cls._FOR_TORCH.split(), *cls._FOR_THE_IPU]
            cls.__init__ = _constructor(cls.__name__, arguments, cls._REQUIRED)  # type: ignore[method-assign]

    def _start(self, params: Iterable[Any], given: dict[str, Any]) -> None:
        super().__init__(params, **self._for_torch(given))
        if isinstance(given.get("betas"), list):  # a newer torch makes it a tuple, and the SDK's keeps it
            for group in (self.defaults, *self.param_groups):
                if list(group["betas"]) == given["betas"]:
                    group["betas"] = given["betas"]
        for name, default in self._FOR_THE_IPU.items():
            value = given.get(name, default)
            if name.endswith("accum_type"):
                message = f"{name} must be either torch.float32 or torch.float16, not {value}"
                require(value in (torch.float16, torch.float32), message, "accumulator-dtype")
            if name != "velocity_scaling":
                setattr(self, name, value)
        if given.get("use_combined_accum"):
            for group in (self.defaults, *self.param_groups):
                group.setdefault("velocity_scaling", given.get("velocity_scaling", 1.0))
        self.variable_attrs = VariableAttributes(given, [*self.defaults, "loss_scaling"])

    def _for_torch(self, given: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in given.items() if name not in self._FOR_THE_IPU}

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the weights from their `grad`, which is that of the loss itself: nothing is scaled on the host.

        `max_grad_norm` clips as `clip_grad_norm_` does. Float16 weights are rounded stochastically.
        """
        with torch.enable_grad():
            loss = closure() if closure else None
        values = values_of(self)
        pairs = []
        for given, group in zip(self.param_groups, values.groups):
            unscaled = Group({**group.values, **_UNSCALED}, frozenset())
            for weight in given["params"]:
                if weight.grad is not None:
                    gradient = widened(weight.grad.detach().to_dense()) * (-1 if given.get("maximize") else 1)
                    pairs.append((Trained(weight, unscaled, self.state[weight]), gradient))
        if not pairs:
            return loss
        if values.max_grad_norm < math.inf:
            norm = math.hypot(*(float(gradient.norm()) for _, gradient in pairs))
            for _, gradient in pairs if norm > values.max_grad_norm else ():
                gradient.mul_(values.max_grad_norm / norm)
        kind = "sgd" if values.family == "sgd" else values.kind
        steps = [float(trained.state.get("step", 0)) for trained, _ in pairs]
        values = dataclasses.replace(values, kind=kind, max_grad_norm=math.inf)
        for trained, _ in pairs:
            complete_state(values, trained)
        Update(values, Rounding(int(max(steps)))).apply(pairs)
        for (trained, _), count in zip(pairs, steps):
            trained.state["step"] = torch.tensor(count + 1, dtype=torch.float32, device="cpu")
        return loss

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load what this optimizer, or its twin in torch, has saved on the host."""
        if state_dict.get("ipu_state"):
            raise RuntimeError(
                "this state was saved from a trainingModel, and step() cannot go on from it: run the script with "
                "`ipuopts run` and train with poptorch.trainingModel, or load only the model's weights"
            )
        self._load_for_the_host(state_dict)

    def _load_for_the_host(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for group, saved in zip(self.param_groups, state_dict["param_groups"]):
            for weight, number in zip(group["params"], saved["params"]):
                for name, value in state_dict["state"].get(number, {}).items():
                    if torch.is_tensor(value) and name != "step":  # torch has cast it to the weight's type
                        self.state[weight][name] = value.to(weight.device, copy=True)

    def __getstate__(self) -> dict[str, Any]:
        names = (*self._FOR_THE_IPU, "variable_attrs")
        return {**super().__getstate__(), **{name: vars(self)[name] for name in names if name in vars(self)}}


class SGD(Optimizer, torch.optim.SGD):
    """Stochastic gradient descent, with velocity and accumulator apart or combined."""

    _FOR_TORCH = "lr momentum dampening weight_decay nesterov maximize foreach differentiable"
    _FOR_THE_IPU = {
        "loss_scaling": 1.0,
        "velocity_scaling": 1.0,
        "use_combined_accum": False,
        "accum_type": torch.float32,
        "velocity_accum_type": torch.float32,
        "max_grad_norm": math.inf,
    }
    _REQUIRED = "lr"


class Adam(Optimizer, torch.optim.Adam):
    """Adam, with loss scaling and gradient clipping."""

    _FOR_TORCH = "lr betas eps weight_decay amsgrad foreach maximize capturable differentiable fused"
    _FOR_THE_IPU = {"loss_scaling": 1.0, **_MOMENT_TYPES, "max_grad_norm": math.inf}


class AdamW(Optimizer, torch.optim.AdamW):
    """Adam with decoupled weight decay."""

    _FOR_TORCH = "lr betas eps weight_decay amsgrad maximize foreach capturable differentiable fused"
    _FOR_THE_IPU = {"loss_scaling": 1.0, "bias_correction": True, **_MOMENT_TYPES, "max_grad_norm": math.inf}


class RMSprop(Optimizer, torch.optim.RMSprop):
    """RMSprop, as in torch or as in TensorFlow."""

    _FOR_TORCH = "lr alpha eps weight_decay momentum centered foreach maximize differentiable"
    _FOR_THE_IPU = {"loss_scaling": 1.0, **_MOMENT_TYPES, "use_tf_variant": False}


class LAMB(Optimizer, torch.optim.Optimizer):
    """Adam with a step for each weight in proportion to its norm. Torch has no twin of it."""

    _FOR_TORCH = "lr betas eps weight_decay"
    _FOR_THE_IPU = {"bias_correction": True, "loss_scaling": 1.0, "max_weight_norm": 65500.0, **_MOMENT_TYPES}

    def _for_torch(self, given: dict[str, Any]) -> dict[str, Any]:
        usual = {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 1e-2, "max_weight_norm": 65500.0}
        return {"defaults": {name: given.get(name, value) for name, value in usual.items()}}
