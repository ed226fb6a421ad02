"""The bytes that one parameter tensor keeps on its IPU, under a config's precision, optimizer and locations."""

from __future__ import annotations

import re
from typing import Any, Iterable, Mapping, NamedTuple, Sequence

from ipuopts.rules.job import Job
from ipuopts.sdk.graph import Value
from ipuopts.wording import counted, listed

_BYTES = {"float16": 2, "float32": 4}
_FIRST, _SECOND = "first_order_momentum_accum_type", "second_order_momentum_accum_type"


class Load(NamedTuple):
    """A count of parameters, the bytes of each term of the bound, and the work that is done with them."""

    parameters: int = 0
    weights: int = 0
    accumulators: int = 0
    optimizer_state: int = 0
    activations: int = 0
    multiply_adds: int = 0
    """Of the forward pass, for one micro batch."""
    one_op: int = 0
    """The part of `activations` that one op holds beyond what is kept for the backward pass."""

    @property
    def bytes(self) -> int:
        return self.weights + self.accumulators + self.optimizer_state + self.activations


def total(loads: Iterable[Load]) -> Load:
    """Add loads up, term by term."""
    return Load(*map(sum, zip(*loads)))


class Location(NamedTuple):
    """Where one kind of tensor lives. Below the two sizes, PopART keeps a tensor on chip and whole."""

    on_chip: bool
    shards: int
    least_off_chip: int
    least_sharded: int

    @classmethod
    def of(cls, job: Job, kind: str) -> Location:
        """Read the location of "weight", "accumulator" or "optimizer" tensors."""
        stated = job.poptorch.get(f"location_{kind}") or {}
        return cls(
            # Any field of a location takes away phased execution's off-chip default.
            bool(stated.get("onChip", bool(stated) or not job.phased)),
            job.replicas if stated.get("useReplicatedTensorSharding") else 1,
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


class Costs(NamedTuple):
    """What a parameter costs under one mode of a config. Sizes are the bytes of one element."""

    widest_float: int
    """The size of a weight under the config's precision."""
    accumulates: bool
    accumulator_size: int | None
    """None stands for the weight's own size."""
    state_size: int
    """All optimizer state that has a type of its own."""
    combined_tensors: int
    """The tensors of the weight's type that `sgd_combined` keeps in place of an accumulator and state."""
    weight_location: Location
    accumulator_location: Location
    state_location: Location
    assumptions: tuple[str, ...]
    """What stands in for each fact that the config lacks."""

    def weight_size(self, weight: Value) -> int:
        """Where the model's type and the config's precision differ, the narrower keeps the bound true."""
        bits = re.search(r"\d+", weight.dtype)
        return min(int(bits[0]) // 8 if bits else 1, self.widest_float if "float" in weight.dtype else 4)

    def whole(self, weight: Value) -> int:
        return self.weight_size(weight) * weight.elements

    def fetched(self, weight: Value) -> int:
        """Return the bytes of a weight that are on chip only while an op reads it."""
        return self.whole(weight) - self.of(weight).weights

    def _training_sizes(self, weight: Value) -> tuple[int, int]:
        """Return the size of a tensor's accumulator and of its optimizer state."""
        if not weight.requires_grad:
            return 0, 0
        size = self.weight_size(weight)
        if self.combined_tensors:
            combined = size * self.combined_tensors
            return (combined, 0) if self.accumulates else (0, combined)
        if self.accumulates:
            return self.accumulator_size or size, self.state_size
        return 0, self.state_size

    def of(self, weight: Value) -> Load:
        """Return what one replica keeps on chip for a parameter."""
        accumulator, state = self._training_sizes(weight)
        return Load(
            parameters=weight.elements,
            weights=self.weight_size(weight) * self.weight_location.kept(weight.elements),
            accumulators=accumulator * self.accumulator_location.kept(weight.elements),
            optimizer_state=state * self.state_location.kept(weight.elements),
        )

    def describe(self, weights: Sequence[Value]) -> dict[str, str]:
        """Say for each term what a parameter costs, and where."""
        trained = [self._training_sizes(weight) for weight in weights if weight.requires_grad]
        return {
            "weights": _described({self.weight_size(weight) for weight in weights}, self.weight_location),
            "accumulators": _described({accumulator for accumulator, _ in trained}, self.accumulator_location),
            "optimizer_state": _described({state for _, state in trained}, self.state_location),
        }


def costs_of(job: Job) -> Costs:
    """Read the precision, the optimizer and the tensor locations."""
    given, assumptions = dict(job.given), []
    for key in filter(given.get, job.context.off_in_some_group):
        assumptions.append(f"only some parameter groups have {key}, so none is counted")
        given[key] = 0
    if "precision" not in given:
        assumptions.append("precision is not given, so weights have the types that the model function gave")
    if job.training and "optimizer" not in given:
        assumptions.append("optimizer is not given, so it is SGD, PopTorch's default")
    optimizer = given.get("optimizer", "sgd")

    accumulates = job.training and _accumulates(job, assumptions)
    accumulator_size = None
    if accumulates and optimizer != "sgd_combined":
        accumulator_size = _BYTES.get(given.get("accum_type", ""))
        if accumulator_size is None:
            assumptions.append(
                "accum_type is not given, so accumulators have the weights' type; PopTorch's default is float32"
            )
    state_size = _state_size(optimizer, given, assumptions) if job.training else 0

    state_location = Location.of(job, "optimizer")
    # PopART reads no size thresholds for accumulators, except the optimizer's for a combined tensor.
    accumulator_location = Location.of(job, "accumulator")._replace(least_off_chip=0, least_sharded=0)
    combined_tensors = 0
    if job.training and optimizer == "sgd_combined" and given.get("momentum"):
        combined_tensors = 2 if given.get("nesterov") else 1
        accumulator_location = accumulator_location._replace(
            least_off_chip=state_location.least_off_chip, least_sharded=state_location.least_sharded
        )
    return Costs(
        widest_float=2 if given.get("precision") == "16.16" else 4,
        accumulates=accumulates,
        accumulator_size=accumulator_size,
        state_size=state_size,
        combined_tensors=combined_tensors,
        weight_location=Location.of(job, "weight"),
        accumulator_location=accumulator_location,
        state_location=state_location,
        assumptions=tuple(assumptions),
    )


def _accumulates(job: Job, assumptions: list[str]) -> bool:
    is_stated = "gradient_accumulation" in job.given or "global_batch_size" in job.given
    if job.accumulation == 1 and not is_stated and job.pipelined and job.layout.is_spread:
        assumptions.append("gradient_accumulation is not given, but no pipeline trains without it")
        return True
    return job.accumulation > 1


def _state_size(optimizer: str, given: Mapping[str, Any], assumptions: list[str]) -> int:
    type_keys, size = [], 0
    if optimizer.startswith(("adam", "lamb")):
        type_keys = [_FIRST, _SECOND]
    else:
        if "momentum" not in given:
            assumptions.append("momentum is not given, so there is none")
        if optimizer.startswith("rmsprop"):
            type_keys = [_FIRST]
            if given.get("momentum"):
                size = _BYTES["float32"]
        elif optimizer != "sgd_combined" and given.get("momentum"):
            type_keys = ["velocity_accum_type"]
    absent = [key for key in type_keys if key not in given]
    if absent:
        assumptions.append(f"float32, PopTorch's default, stands in for {listed(absent)}")
    return size + sum(_BYTES[given.get(key, "float32")] for key in type_keys)


def _described(sizes: set[int], location: Location) -> str:
    if not any(sizes):
        return "none"
    *smaller, largest = sorted(sizes)
    return f"{listed([*smaller, counted(largest, 'byte')], 'or')} a parameter, {location}"
