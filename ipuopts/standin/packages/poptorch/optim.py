"""PopTorch's optimizers: torch's own, with the arguments that only the IPU takes kept as attributes."""

from __future__ import annotations

import inspect
import math
from typing import Any, Callable, ClassVar, Iterable

import torch

from ipuopts.model.callers import user_place
from ipuopts.offline.store import refusal, require
from ipuopts.standin.lacking import NotInStandIn, module_getattr

_MOMENT_TYPES = dict.fromkeys(
    ("accum_type", "first_order_momentum_accum_type", "second_order_momentum_accum_type"), torch.float32
)
_IPU_STATE = ("ipu_state", "ipu_param")


class VariableAttributes:
    """Which of an optimizer's values may change after the compile. Those that were passed to it may."""

    def __init__(self, variable: Iterable[str], allowed: Iterable[str]) -> None:
        self._variable, self._allowed = set(variable), list(allowed)

    def isConstant(self, attr: str) -> bool:
        return attr not in self._variable

    def markAsConstant(self, attr: str) -> None:
        self._variable.discard(self._known(attr))

    def markAsVariable(self, attr: str) -> None:
        self._variable.add(self._known(attr))

    def _known(self, attr: str) -> str:
        require(attr in self._allowed, f"Unknown attribute {attr}: this optimizer has {', '.join(self._allowed)}")
        return attr


class Optimizer(torch.optim.Optimizer):
    """The base of PopTorch's optimizers. Each lists its arguments in their order; None asks for the default."""

    _FOR_TORCH: ClassVar[str]  # the arguments that torch's optimizer takes
    _FOR_THE_IPU: ClassVar[dict[str, Any]]  # those that follow, with their defaults

    def __init__(self, params: Iterable[Any], *args: Any, **kwargs: Any) -> None:
        names = [*self._FOR_TORCH.split(), *self._FOR_THE_IPU]
        if "max_grad_norm" in kwargs and "max_grad_norm" not in names:
            message = f"{type(self).__name__} takes no max_grad_norm: only SGD, Adam and AdamW clip gradients"
            raise refusal(TypeError, message, "clipping-unsupported")
        signature = inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None) for name in names]
        )
        given = {name: value for name, value in signature.bind(*args, **kwargs).arguments.items() if value is not None}
        self._start(params, {name: value for name, value in given.items() if name not in self._FOR_THE_IPU})
        if isinstance(given.get("betas"), list):  # a newer torch makes it a tuple, and the SDK's keeps it
            for group in (self.defaults, *self.param_groups):
                if list(group["betas"]) == given["betas"]:
                    group["betas"] = given["betas"]
        for name, default in self._FOR_THE_IPU.items():
            setattr(self, name, given.get(name, default))
            if name.endswith("accum_type"):
                message = f"{name} must be either torch.float32 or torch.float16, not {getattr(self, name)}"
                require(getattr(self, name) in (torch.float16, torch.float32), message, "accumulator-dtype")
        if given.get("use_combined_accum"):
            for group in (self.defaults, *self.param_groups):
                group.setdefault("velocity_scaling", given.get("velocity_scaling", 1.0))
        self.variable_attrs = VariableAttributes(given, [*self.defaults, "loss_scaling"])
        self._ipu_state: dict[str, Any] = dict.fromkeys(_IPU_STATE)
        self._place = user_place()

    def _start(self, params: Iterable[Any], arguments: dict[str, Any]) -> None:
        super().__init__(params, **arguments)

    def state_dict(self) -> dict[str, Any]:
        return {**self._ipu_state, **super().state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.set_state_dict(state_dict)
        super().load_state_dict(state_dict)

    def get_state_dict(self) -> dict[str, Any]:
        return Optimizer.state_dict(self)

    def set_state_dict(self, state_dict: dict[str, Any]) -> None:
        if any(key not in state_dict for key in _IPU_STATE):
            raise RuntimeError("this state is that of one of torch's optimizers, and PopTorch loads only its own")
        self._ipu_state = {key: state_dict[key] for key in _IPU_STATE}

    def has_state(self) -> bool:
        return all(value is not None for value in self._ipu_state.values())

    def __getstate__(self) -> dict[str, Any]:
        names = (*self._FOR_THE_IPU, "variable_attrs", "_ipu_state", "_place")
        return {**super().__getstate__(), **{name: getattr(self, name) for name in names}}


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


class LAMB(Optimizer):
    """LAMB, of which torch has no twin. It holds its values, and cannot take a step on the host."""

    _FOR_TORCH = "lr betas eps weight_decay"
    _FOR_THE_IPU = {"bias_correction": True, "loss_scaling": 1.0, "max_weight_norm": 65500.0, **_MOMENT_TYPES}
    max_weight_norm: float

    def __init__(self, params: Iterable[Any], *args: Any, **kwargs: Any) -> None:
        super().__init__(params, *args, **kwargs)
        for group in (self.defaults, *self.param_groups):
            group.setdefault("max_weight_norm", self.max_weight_norm)
        self.variable_attrs._allowed.append("max_weight_norm")

    def _start(self, params: Iterable[Any], arguments: dict[str, Any]) -> None:
        defaults = {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 1e-2}
        super()._start(params, {"defaults": {**defaults, **arguments}})

    def step(self, closure: Callable[[], float] | None = None) -> Any:
        """Scripts call this with no gradients, to quiet a scheduler's warning."""
        if closure or any(weight.grad is not None for group in self.param_groups for weight in group["params"]):
            raise NotInStandIn("poptorch.optim.LAMB.step for the host")


__getattr__ = module_getattr("poptorch.optim")
