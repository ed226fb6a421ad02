"""The bytes that one parameter tensor keeps on its IPU, under a config's precision, optimizer and locations."""

from __future__ import annotations

from typing import Iterable, NamedTuple

from ipuopts.checker.effective import EffectiveSettings
from ipuopts.model.outline import Tensor
from ipuopts.wording import counted, listed

_BYTES = {"float16": 2, "float32": 4}
_WIDEST = 4  # PopTorch narrows 64-bit types
_FIRST, _SECOND = "first_order_momentum_accum_type", "second_order_momentum_accum_type"


class Load(NamedTuple):
    """A count of parameters, and the bytes of each term of the bound."""

    parameters: int = 0
    weights: int = 0
    accumulators: int = 0
    optimizer_state: int = 0

    @property
    def bytes(self) -> int:
        return self.weights + self.accumulators + self.optimizer_state


def total(loads: Iterable[Load]) -> Load:
    return Load(*map(sum, zip(*loads)))


class Location(NamedTuple):
    """Where one kind of tensor lives. Below the two sizes, PopART keeps a tensor on chip and whole."""

    on_chip: bool
    shards: int
    least_off_chip: int
    least_sharded: int

    @classmethod
    def of(cls, settings: EffectiveSettings, kind: str) -> Location:
        stated = settings.poptorch.get(f"location_{kind}") or {}
        return cls(
            # Any field of a location takes away phased execution's off-chip default.
            bool(stated.get("onChip", bool(stated) or not settings.phased)),
            settings.replicas if stated.get("useReplicatedTensorSharding") else 1,
            stated.get("minElementsForOffChip", 2),
            stated.get("minElementsForReplicatedTensorSharding", 8192),
        )

    def kept(self, elements: int) -> int:
        """Return how many of a tensor's elements one replica keeps on chip."""
        if not self.on_chip:
            return elements if elements < self.least_off_chip else 0
        return elements if elements < self.least_sharded else -(-elements // self.shards)

    def __str__(self) -> str:
        if not self.on_chip:
            return "off chip"
        return f"on chip, sharded over {self.shards} replicas" if self.shards > 1 else "on chip"


class Costs:
    """`assumptions` says what stands in for each fact that the config lacks."""

    def __init__(self, settings: EffectiveSettings) -> None:
        self._given, self._is_training = settings.given, settings.training
        self.assumptions: list[str] = []
        self._widest_float = 2 if self._given.get("precision") == "16.16" else _WIDEST
        if "precision" not in self._given:
            self.assumptions.append("precision is not given, so weights have the types that the model function gave")
        self._optimizer: str = self._given.get("optimizer", "sgd")
        if settings.training and "optimizer" not in self._given:
            self.assumptions.append("optimizer is not given, so it is SGD, PopTorch's default")
        self._accumulates = settings.training and self._has_accumulation(settings)
        self._is_combined = self._optimizer == "sgd_combined" and bool(self._given.get("momentum"))
        self._accumulator_bytes = self._accumulator_type() if self._accumulates else None
        self._state_bytes = self._state_types() if settings.training else []

        self._weights, self._state = Location.of(settings, "weight"), Location.of(settings, "optimizer")
        # PopART reads no size thresholds for accumulators, except the optimizer's for a combined tensor.
        least = (self._state.least_off_chip, self._state.least_sharded) if self._is_combined else (0, 0)
        self._accumulators = Location.of(settings, "accumulator")._replace(
            least_off_chip=least[0], least_sharded=least[1]
        )

    def _has_accumulation(self, settings: EffectiveSettings) -> bool:
        is_stated = "gradient_accumulation" in self._given or "global_batch_size" in self._given
        if not is_stated and settings.pipelined and settings.layout.is_spread:
            self.assumptions.append("gradient_accumulation is not given, but no pipeline trains without it")
            return True
        return settings.accumulation > 1

    def _accumulator_type(self) -> int | None:
        """None is the weight's own type."""
        if self._optimizer == "sgd_combined":
            return None
        if "accum_type" not in self._given:
            self.assumptions.append(
                "accum_type is not given, so accumulators have the weights' type; PopTorch's default is float32"
            )
        return _BYTES.get(self._given.get("accum_type", ""))

    def _state_types(self) -> list[int]:
        """Return the element size of each state tensor that has a type of its own."""
        has_momentum, fixed = bool(self._given.get("momentum")), []
        if self._optimizer.startswith(("adam", "lamb")):
            keys = [_FIRST, _SECOND]
        else:
            if "momentum" not in self._given:
                self.assumptions.append("momentum is not given, so there is none")
            if self._optimizer.startswith("rmsprop"):
                keys, fixed = [_FIRST], [_BYTES["float32"]] * has_momentum
            else:
                keys = ["velocity_accum_type"] * (has_momentum and not self._is_combined)
        absent = [key for key in keys if key not in self._given]
        if absent:
            self.assumptions.append(f"float32, PopTorch's default, stands in for {listed(absent)}")
        return [_BYTES[self._given.get(key, "float32")] for key in keys] + fixed

    def weight_bytes(self, tensor: Tensor) -> int:
        """Where the model's type and the config's precision differ, the narrower keeps the bound true."""
        return min(tensor.element_bytes, self._widest_float if tensor.is_float else _WIDEST)

    def _extra_bytes(self, weight: int) -> tuple[int, int]:
        """Return the bytes of accumulator and of optimizer state for each element of a trained weight."""
        if self._is_combined and self._is_training:
            combined = weight * (2 if self._given.get("nesterov") else 1)
            return (combined, 0) if self._accumulates else (0, combined)
        return (self._accumulator_bytes or weight) * self._accumulates, sum(self._state_bytes)

    def of(self, tensor: Tensor) -> Load:
        elements, weight = tensor.elements, self.weight_bytes(tensor)
        accumulator, state = self._extra_bytes(weight) if tensor.is_trainable else (0, 0)
        return Load(
            elements,
            weight * self._weights.kept(elements),
            accumulator * self._accumulators.kept(elements),
            state * self._state.kept(elements),
        )

    def describe(self, tensors: Iterable[Tensor]) -> dict[str, str]:
        """Say for each term what a parameter costs, and where."""
        kinds = {(self.weight_bytes(tensor), tensor.is_trainable) for tensor in tensors}
        extras = [self._extra_bytes(weight) for weight, is_trainable in kinds if is_trainable]
        terms = {
            "weights": ({weight for weight, _ in kinds}, self._weights),
            "accumulators": ({accumulator for accumulator, _ in extras}, self._accumulators),
            "optimizer_state": ({state for _, state in extras}, self._state),
        }
        return {term: _described(sorted(sizes), location) for term, (sizes, location) in terms.items()}


def _described(sizes: list[int], location: Location) -> str:
    if not any(sizes):
        return "none"
    return f"{listed([*sizes[:-1], counted(sizes[-1], 'byte')], 'or')} a parameter, {location}"
