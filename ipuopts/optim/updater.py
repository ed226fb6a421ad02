"""The optimizer of a compiled model: it updates the executor's weights, and keeps its state as an IPU would.

A checkpoint has PopART's names, types and scales (tensornames.hpp), so that it moves to an IPU and back.
"""

from __future__ import annotations

import dataclasses
from typing import Any, Collection, Iterator, Mapping

import torch
from torch import Tensor

from ipuopts.offline import MeanReductionStrategy, ReductionType
from ipuopts.optim.arithmetic import Rounding, Trained, Update, complete_state
from ipuopts.optim.scaling import AutomaticScale
from ipuopts.optim.values import Group, OptimizerValues
from ipuopts.reporting import warn
from ipuopts.sdk.popart_keys import KEYS
from ipuopts.sdk.settings import MEAN_STRATEGY, REDUCTION

_STATE_PREFIXES = {
    "sgd": {"momentum_buffer": "Accl1", "combined": "Accl"},
    "adam": {"exp_avg": "Accl1", "exp_avg_sq": "Accl2", "step": "Step"},
    "rmsprop": {"square_avg": "Accl1", "grad_avg": "Accl2", "momentum_buffer": "Accl3"},
}
_STATE_PREFIXES["lamb"] = _STATE_PREFIXES["adam"]
_UPDATE_COUNT = "standInUpdateCount"  # it seeds the stochastic rounding; PopTorch passes over names that it lacks
_SCALE_CEILING = "standInLossScaleCeiling"
_SCALE_EDGE = "automaticLossScalingSettings.binEdgeLocation"


class Updater:
    """Updates `weights`, an executor's copies of the model's `parameters`. Both are by name.

    As in PopART, every parameter that requires a gradient is trained: one in no group gets the optimizer's defaults.
    The `grouped` weights have a row for each group of replicas.
    """

    def __init__(
        self,
        optimizer: Any,
        values: OptimizerValues,
        parameters: Mapping[str, Tensor],
        options: Any,
        weights: Mapping[str, Tensor] | None = None,
        grouped: Collection[str] = (),
    ) -> None:
        step = type(optimizer).step
        if step.__module__.partition(".")[0] not in ("torch", "ipuopts"):
            warn(f"PopTorch never calls {step.__qualname__}: the IPU computes a plain {values.kind}")
        numbers = {id(one): number for number, group in enumerate(optimizer.param_groups) for one in group["params"]}
        self._group_numbers = {name: numbers.get(id(one)) for name, one in parameters.items() if one.requires_grad}
        self.trained = list(self._group_numbers)
        self._weights = parameters if weights is None else weights
        self._states: dict[str, dict[str, Tensor]] = {}
        self._values, self._grouped = values, grouped
        self._loaded_scalars: dict[str, Tensor] = {}
        self._optimizer: Any = None
        self._updates = 0
        popart = options._Popart.options
        self._rounds_stochastically = bool(popart.get("enableStochasticRounding"))
        self._automatic_scale: AutomaticScale | None = None
        if popart.get("automaticLossScalingSettings.enabled"):
            self._automatic_scale = AutomaticScale(popart.get(_SCALE_EDGE, KEYS[_SCALE_EDGE].default))
        self._accumulation = options.Training.gradient_accumulation
        in_all_processes = options.replication_factor * options.Distributed.numProcesses
        self._replicas = popart.get("globalReplicationFactor", in_all_processes)
        self._is_mean = getattr(options.Training, REDUCTION) == ReductionType.Mean
        self._divides_last = self._is_mean and getattr(options.Training, MEAN_STRATEGY) == MeanReductionStrategy.Post

    @property
    def values(self) -> OptimizerValues:
        return self._values

    @values.setter
    def values(self, new: OptimizerValues) -> None:
        if new != self._values:  # the variant and the types are part of the executable
            self._values = dataclasses.replace(self._values, defaults=new.defaults, groups=new.groups)
            self._loaded_scalars = {}

    @property
    def loss_scaling(self) -> float:
        """What the next backward pass multiplies the loss by."""
        factor = 1.0 if self._automatic_scale is None else self._automatic_scale.factor
        return float(self._values.defaults["loss_scaling"]) * factor

    def step(self, gradients: Mapping[str, Tensor]) -> None:
        """Update the weights from gradients that are summed or averaged, and still scaled. They may be overwritten."""
        scale = self._automatic_scale
        if scale and gradients and not scale.unscale(gradients.values(), self._values.defaults["loss_scaling"]):
            return
        rounding = Rounding(self._updates if self._rounds_stochastically else None)
        update = Update(self._values, rounding, self._divisor, self._combined_factor)
        update.apply([(self._trained(name), gradients[name]) for name in self.trained if name in gradients])
        self._updates += 1

    @property
    def _divisor(self) -> int:
        """What the device divides the sum of the gradients by, as a part of the update."""
        return int(self._accumulation * self._replicas) if self._divides_last else 1

    @property
    def _combined_factor(self) -> int:
        """With accumulation, the replicas add up their combined tensors, and not their gradients."""
        return int(self._replicas) if self._accumulation > 1 else 1

    def _trained(self, name: str) -> Trained:
        """The state is made when it is first needed, which in a trace may be never."""
        number, is_new = self._group_numbers[name], name not in self._states
        group = self._values.defaults if number is None else self._values.groups[number]
        trained = Trained(self._weights[name], group, self._states.setdefault(name, {}), name in self._grouped)
        if is_new:
            complete_state(self._values, trained)
        return trained

    def attach(self, optimizer: Any) -> None:
        """Have one of PopTorch's optimizers save this state, after taking any state that it has loaded."""
        is_new = optimizer is not self._optimizer
        if is_new:
            self.detach()
        if not hasattr(optimizer, "ipu_state_is_dirty"):  # torch's optimizers know nothing of the device
            return
        if (is_new or optimizer.ipu_state_is_dirty) and optimizer.has_state():
            self._load(optimizer.get_state_dict())
        self._optimizer = optimizer
        optimizer.follow(self.state_dict)

    def detach(self) -> None:
        """Leave the optimizer with a copy of the state."""
        if self._optimizer is not None:
            self._optimizer.follow(None)
        self._optimizer = None

    def state_dict(self) -> dict[str, dict[str, Tensor]]:
        """Return a copy of the state on the host. PopTorch reads each tensor's memory as it lies."""
        state = {name: one.to("cpu", copy=True).contiguous() for name, one in self._state_by_popart_name().items()}
        if self._rounds_stochastically:
            state[_UPDATE_COUNT] = torch.tensor(self._updates, device="cpu")
        if self._automatic_scale is not None:
            state[_SCALE_CEILING] = self._automatic_scale.ceiling.clone()
        scalars = {name: torch.tensor(value, dtype=torch.float32, device="cpu") for name, value in self._scalars()}
        scalars.update({name: one.clone() for name, one in self._loaded_scalars.items() if name in scalars})
        return {"ipu_state": state, "ipu_param": scalars}

    def _state_by_popart_name(self) -> dict[str, Tensor]:
        """It must be whole: for a name that a checkpoint lacks, PopTorch writes from a stale buffer."""
        prefixes = _STATE_PREFIXES[self._values.family]
        state = {} if self._automatic_scale is None else dict(self._automatic_scale.state)
        for name in self.trained:
            trained = self._trained(name)
            state.update({f"{prefixes[key]}___{name}": one for key, one in trained.state.items()})
            if "combined" in trained.state and trained.group["nesterov"] and trained.group["momentum"]:
                # It adds up the gradients of one update, and is zero between two (sgd1decompose.cpp).
                state[f"Accl___{name}_nesterovGrad"] = torch.zeros_like(trained.state["combined"])
        return state

    def _load(self, saved: Mapping[str, Mapping[str, Tensor]]) -> None:
        given, own = dict(saved["ipu_state"]), self._state_by_popart_name()
        self._updates = int(given.pop(_UPDATE_COUNT, self._updates))
        if self._automatic_scale is not None and _SCALE_CEILING in given:
            self._automatic_scale.ceiling.copy_(given.pop(_SCALE_CEILING))
        for name in own.keys() & given.keys():
            if given[name].numel() != own[name].numel():
                shapes = f"{list(given[name].shape)}, and this model needs {list(own[name].shape)}"
                raise RuntimeError(f"the optimizer's state is another model's: {name} has the shape {shapes}")
        for name in own.keys() & given.keys():
            own[name].copy_(given[name].reshape(own[name].shape))
        self._loaded_scalars = dict(saved["ipu_param"])  # PopTorch gives them back, and computes with setOptimizer's
        if missing := sorted(own.keys() - given.keys()):
            warn(f"the loaded optimizer state lacks {_some(missing)}, so that part of the state is not restored")
        if unused := sorted(given.keys() - own.keys()):
            warn(f"the loaded optimizer state has {_some(unused)}, for which this model and optimizer have no place")

    def _scalars(self) -> Iterator[tuple[str, float]]:
        """Yield the numbers that PopART streams to the device: those that depend on a variable."""
        if "loss_scaling" in self._values.defaults.variables:
            yield "lossScaling_FLOAT", self._values.defaults["loss_scaling"]
        for name in self.trained:
            trained = self._trained(name)
            owner = f"specific___{name}"
            if self._group_numbers[name] is None:
                owner = "default___FLOAT16" if trained.weight.dtype == torch.float16 else "default___FLOAT"
            for prefix, depends_on, value in self._formulas(trained.group):
                if trained.group.variables.intersection(depends_on.split()):
                    yield f"{prefix}___{owner}", value

    def _formulas(self, group: Group) -> Iterator[tuple[str, str, float]]:
        """Yield each number's name, the values that it depends on, and itself (compoundscalarhelper.cpp)."""
        family, unscale = self._values.family, 1 / (group["loss_scaling"] * self._divisor)
        if family == "sgd":
            yield from self._formulas_of_sgd(group, unscale)
            return
        own = "adaptive" if family == "rmsprop" else "adam"
        yield "learningRate", "lr", group["lr"]
        yield "weightDecay", "weight_decay", group["weight_decay"]
        yield "lossScaling", "loss_scaling", group["loss_scaling"]
        yield f"{own}Eps", "eps", group["eps"]
        yield f"{own}GradientScaling", "loss_scaling", unscale
        if family == "rmsprop":
            yield "adaptiveAlpha", "alpha", group["alpha"]
            yield "adaptiveMomentum", "momentum", group["momentum"]
        else:
            yield "adamBeta1", "betas", group["betas"][0]
            yield "adamBeta2", "betas", group["betas"][1]
        if family == "lamb":
            yield "maxWeightNorm", "max_weight_norm", group["max_weight_norm"]

    def _formulas_of_sgd(self, group: Group, unscale: float) -> Iterator[tuple[str, str, float]]:
        rate, undamped, scale = group["lr"], 1 - group["dampening"], group["velocity_scaling"]
        if not group.has_momentum:
            yield "scaledLearningRate0", "lr dampening loss_scaling", rate * undamped * unscale
            yield "weightDecayScaleFactor0", "lr dampening weight_decay", 1 - rate * undamped * group["weight_decay"]
            return
        variant, copies = 2, 1
        if self._values.kind == "sgd_combined":
            variant, copies = 1, self._combined_factor
            unscale = copies / (group["loss_scaling"] * (self._accumulation * self._replicas if self._is_mean else 1))
        scales = "dampening velocity_scaling loss_scaling"
        yield "scaledWeightDecay1", "dampening weight_decay velocity_scaling", undamped * group["weight_decay"] * scale
        yield f"scaledLearningRate{variant}", "lr velocity_scaling", rate / (scale * copies)
        yield f"scaledMomentum{variant}", "momentum", group["momentum"] / copies
        yield f"dampeningScaleFactor{variant}", scales, undamped * scale * unscale
        if group["nesterov"] and group["momentum"]:
            yield "sgdMomentum", "momentum", group["momentum"]
            yield "sgdWeightDecay", "weight_decay", group["weight_decay"]
            yield f"nesterovGradScaleFactor{variant}", "velocity_scaling", scale * copies
            yield f"nesterovDampeningScaleFactor{variant}", scales, 1 / (scale * unscale * group["loss_scaling"])


def _some(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} more"
