"""The weight update of each optimizer, as PopART defines it in its patterns/*decompose.cpp.

An update has two halves, because the clipping between them needs the norm over all weights.
The tensors of the state have torch's names.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Callable, Sequence

import torch
from torch import Tensor

from ipuopts.optim.values import Group, OptimizerValues

_EXPONENT_BITS = 0x7F800000  # of a float32
_HALF_PRECISION = 2.0**-10
_HALF_SMALLEST = 2.0**-24


class Rounding:
    """How a float32 result is stored in a float16 tensor: to the nearest value, or with a seed, stochastically."""

    def __init__(self, seed: int | None = None) -> None:
        self._seed = seed
        self._generators: dict[torch.device, torch.Generator] = {}  # the script's own random numbers stay as they are

    def store(self, target: Tensor, result: Tensor) -> None:
        if result is target:
            return
        if target.dtype == torch.float16 and self._seed is not None:
            if result.device not in self._generators:
                self._generators[result.device] = torch.Generator(result.device).manual_seed(self._seed)
            chance = torch.rand(result.shape, generator=self._generators[result.device], device=result.device)
            power_of_two = (result.view(torch.int32) & _EXPONENT_BITS).view(torch.float32)
            spacing = (power_of_two * _HALF_PRECISION).clamp_(min=_HALF_SMALLEST)
            exact = result / spacing
            below = exact.floor()
            result = (below + (chance < exact - below)) * spacing
        target.copy_(result)


def widened(tensor: Tensor) -> Tensor:
    """Return a 16-bit tensor as float32, and any other itself."""
    return tensor.float() if tensor.element_size() == 2 else tensor


@dataclass
class Trained:
    """A weight, with its group's values and its optimizer state."""

    weight: Tensor
    group: Group
    state: dict[str, Any]
    is_grouped: bool = False
    """Whether each row is the weight of one group of replicas."""


def initial_state(values: OptimizerValues, trained: Trained) -> dict[str, Callable[[], Tensor]]:
    """Return what makes each tensor of a weight's state."""
    weight, group = trained.weight, trained.group

    def filled(value: float, type_name: str = "") -> Callable[[], Tensor]:
        dtype = torch.float64 if weight.dtype == torch.float64 else values.types.get(type_name, torch.float32)
        return lambda: torch.full_like(weight, value, dtype=dtype)

    first, second = "first_order_momentum_accum_type", "second_order_momentum_accum_type"
    if values.family == "sgd" and not group.has_momentum:
        return {}
    if values.kind == "sgd":
        return {"momentum_buffer": filled(0, "velocity_accum_type")}
    if values.kind == "sgd_combined":
        return {"combined": lambda: (widened(weight.detach()) * _velocity_decay(group)).to(weight.dtype)}
    if values.family == "rmsprop":
        state = {"square_avg": filled(1 if values.kind == "rmsprop_tf" else 0, first)}
        if values.is_centered:
            state["grad_avg"] = filled(0, second)
        if group.has_momentum:
            state["momentum_buffer"] = filled(0)
        return state
    state = {"exp_avg": filled(0, first), "exp_avg_sq": filled(0, second)}
    if values.kind != "lamb_no_bias_correction":  # AdamW corrects its bias whatever it is told
        state["step"] = lambda: torch.zeros(weight.shape[: int(trained.is_grouped)], dtype=torch.float32, device="cpu")
    return state


def complete_state(values: OptimizerValues, trained: Trained) -> None:
    """Make those tensors of a weight's state that it does not have yet."""
    for name, make in initial_state(values, trained).items():
        if trained.state.get(name) is None:
            trained.state[name] = make()


@dataclass
class Update:
    """One update of all weights.

    SGD clips what it is about to subtract, as the device holds it (clipweightgradientsbynorm.cpp): the gradient or the
    velocity, scaled. The two factors say how many times larger than ours the device's tensors are.
    """

    values: OptimizerValues
    rounding: Rounding
    gradient_factor: float = 1
    combined_factor: float = 1

    @torch.no_grad()
    def apply(self, pairs: Sequence[tuple[Trained, Tensor]]) -> None:
        """Update each weight and its complete state in place. Gradients are scaled, and may be overwritten."""
        begin, finish = {
            "sgd": (self._begin_sgd, self._finish_sgd),
            "rmsprop": (self._unscaled, self._finish_rmsprop),
        }.get(self.values.family, (self._unscaled, self._finish_adam))
        directions = [begin(trained, widened(gradient)) for trained, gradient in pairs]
        share = self._share_kept([trained for trained, _ in pairs], directions)
        for (trained, _), direction in zip(pairs, directions):
            weight = widened(trained.weight)
            finish(trained, weight, direction, share)
            self.rounding.store(trained.weight, weight)

    def _share_kept(self, weights: list[Trained], directions: list[Tensor]) -> float:
        """Return the factor by which clipping multiplies every direction."""
        if self.values.max_grad_norm == math.inf or not directions:
            return 1.0
        norms = [direction.norm() * self._factor(trained) for trained, direction in zip(weights, directions)]
        norm = float(torch.stack([one.to(norms[0]) for one in norms]).norm())
        return self.values.max_grad_norm / norm if norm > self.values.max_grad_norm else 1.0

    def _factor(self, trained: Trained) -> float:
        if self.values.family == "sgd" and not trained.group.has_momentum:
            return self.gradient_factor
        return self.combined_factor if self.values.kind == "sgd_combined" else 1

    def _kept(self, trained: Trained, name: str, change: Callable[[Tensor], Tensor]) -> Tensor:
        """Change a tensor of the state in float32, and return it as its own type keeps it."""
        stored = trained.state[name]
        self.rounding.store(stored, change(widened(stored)))
        return widened(stored)

    def _begin_sgd(self, trained: Trained, gradient: Tensor) -> Tensor:
        group = trained.group
        if not group.has_momentum:
            return gradient
        rescale = group["velocity_scaling"] / group["loss_scaling"]

        def advance(velocity: Tensor) -> Tensor:
            if self.values.kind == "sgd":
                self._decay_velocity(velocity, trained.weight, group)
            return velocity.add_(gradient, alpha=(1 - group["dampening"]) * rescale)

        velocity = self._kept(trained, "momentum_buffer" if self.values.kind == "sgd" else "combined", advance)
        if not (group["nesterov"] and group["momentum"]):
            return velocity
        ahead = gradient.mul_(rescale).add_(velocity, alpha=group["momentum"])
        return ahead.add_(trained.weight, alpha=_velocity_decay(group)) if group["weight_decay"] else ahead

    @staticmethod
    def _decay_velocity(velocity: Tensor, weight: Tensor, group: Group) -> Tensor:
        velocity.mul_(group["momentum"])
        return velocity.add_(weight, alpha=_velocity_decay(group)) if group["weight_decay"] else velocity

    def _finish_sgd(self, trained: Trained, weight: Tensor, direction: Tensor, share: float) -> None:
        group = trained.group
        if not group.has_momentum:
            rate = group["lr"] * (1 - group["dampening"])
            if group["weight_decay"]:
                weight.mul_(1 - rate * group["weight_decay"])
            weight.add_(direction, alpha=-rate * share / group["loss_scaling"])
            return
        weight.add_(direction, alpha=-group["lr"] * share / group["velocity_scaling"])
        if self.values.kind == "sgd_combined":  # the next gradients accumulate into it, so it decays ahead of them
            self._kept(trained, "combined", lambda velocity: self._decay_velocity(velocity, weight, group))

    def _unscaled(self, trained: Trained, gradient: Tensor) -> Tensor:
        group = trained.group
        if group["loss_scaling"] != 1:
            gradient.div_(group["loss_scaling"])
        if group["weight_decay"] and not self._decays_apart:
            gradient.add_(trained.weight, alpha=group["weight_decay"])
        return gradient

    @property
    def _decays_apart(self) -> bool:
        """AdamW and LAMB decay the weight itself. The others add the decay to the gradient, before any clipping."""
        return self.values.kind == "adamw" or self.values.family == "lamb"

    def _finish_adam(self, trained: Trained, weight: Tensor, gradient: Tensor, share: float) -> None:
        group = trained.group
        if share != 1:
            gradient.mul_(share)
        beta1, beta2 = group["betas"]
        mean = self._kept(trained, "exp_avg", lambda mean: _average(mean, gradient, beta1))
        square = self._kept(trained, "exp_avg_sq", lambda square: _average_square(square, gradient, beta2))
        bias1 = bias2 = 1.0
        if self.values.kind != "lamb_no_bias_correction":
            steps = max(1.0, float(trained.state["step"].add_(1).flatten()[0]))
            bias1, bias2 = 1 - beta1**steps, 1 - beta2**steps
        denominator = square.sqrt().div_(math.sqrt(bias2)).add_(group["eps"])
        decay = group["weight_decay"] if self._decays_apart else 0
        if self.values.family == "lamb":
            direction = (mean / denominator).div_(bias1).add_(weight, alpha=decay)
            for part, change in zip(weight, direction) if trained.is_grouped else [(weight, direction)]:
                part.sub_(change.mul_(_trust(part, change, group["max_weight_norm"])), alpha=group["lr"])
            return
        if decay:
            weight.mul_(1 - group["lr"] * decay)
        weight.addcdiv_(mean, denominator, value=-group["lr"] / bias1)

    def _finish_rmsprop(self, trained: Trained, weight: Tensor, gradient: Tensor, _share: float) -> None:
        group, as_tensorflow = trained.group, self.values.kind == "rmsprop_tf"
        square = self._kept(trained, "square_avg", lambda square: _average_square(square, gradient, group["alpha"]))
        if self.values.is_centered:
            mean = self._kept(trained, "grad_avg", lambda mean: _average(mean, gradient, group["alpha"]))
            square = square.addcmul(mean, mean, value=-1)
        gradient.div_((square + group["eps"]).sqrt_() if as_tensorflow else square.sqrt().add_(group["eps"]))
        if not group.has_momentum:
            weight.sub_(gradient, alpha=group["lr"])
            return
        before, after = (group["lr"], 1) if as_tensorflow else (1, group["lr"])  # where the rate is applied
        velocity = trained.state["momentum_buffer"]
        weight.sub_(velocity.mul_(group["momentum"]).add_(gradient, alpha=before), alpha=after)


def _velocity_decay(group: Group) -> float:
    return float((1 - group["dampening"]) * group["weight_decay"] * group["velocity_scaling"])


def _average(mean: Tensor, gradient: Tensor, decay: float) -> Tensor:
    return mean.mul_(decay).add_(gradient, alpha=1 - decay)


def _average_square(square: Tensor, gradient: Tensor, decay: float) -> Tensor:
    return square.mul_(decay).addcmul_(gradient, gradient, value=1 - decay)


def _trust(weight: Tensor, direction: Tensor, max_weight_norm: float) -> Tensor:
    """LAMB's ratio of the two norms. It is 1 if either is 0, which a `max_weight_norm` of 0 makes it always."""
    weight_norm, direction_norm = weight.norm().clamp(max=max_weight_norm), direction.norm()
    is_defined = (weight_norm > 0) & (direction_norm > 0)
    return torch.where(is_defined, weight_norm / direction_norm, torch.ones_like(weight_norm))
