"""One call of a compiled model: its micro batches, replicas and weight updates, and what comes back."""

from __future__ import annotations

import itertools
import math
from typing import Any, Iterable, Mapping, Sequence

import torch
from torch import Tensor

from ipuopts.model.ops.structure import map_tensors, tensors_in
from ipuopts.offline import OutputMode, ReductionType
from ipuopts.optim import Updater
from ipuopts.sdk.settings import REDUCTION
from ipuopts.standin import collectives
from ipuopts.standin.computing.frozen import FrozenModel, on_device
from ipuopts.standin.computing.micro_batches import MicroBatches
from ipuopts.standin.computing.randomness import DeviceRandomness, HostRandomness
from ipuopts.standin.executables import GRADIENT, UPDATED, Compiled, Executable
from ipuopts.standin.steps import Returned, group_of_each_replica, micro_batches_in

_LOSS_SCALE = "finalLossScale"  # PopART's name


class ComputingExecutable(Executable):
    """The replicas take turns on one device. They share the parameters, and each has buffers of its own."""

    def __init__(self, compiled: Compiled, device: str, host_randomness: HostRandomness) -> None:
        super().__init__(compiled)
        options = compiled.options
        self._device = torch.device(device)
        self._replicas, self._accumulation = options.replication_factor, options.Training.gradient_accumulation
        self._processes = options.Distributed.numProcesses
        self._input_groups = group_of_each_replica(options.input_cgt, options.input_group_size, self._replicas)
        if compiled.rows and self._processes > 1:
            raise NotImplementedError("ipuopts' stand-in cannot spread replica groups over processes: run only one")
        with torch.inference_mode(False):
            self._model = FrozenModel(
                compiled.model, compiled.user_model, self._device, self._replicas, compiled.rows, compiled.trains
            )
        self._micro_batches = MicroBatches(compiled.trace, self._device, compiled.trains, options._Popart.options)
        self._randomness = DeviceRandomness(self._device, self._seed, options.Distributed.processId)
        self._host_randomness = host_randomness
        self._sums: dict[str, Tensor] = {}  # of the gradients of float16 weights, in float32
        self._anchored: dict[str, _Results] = {}

    @property
    def parameters(self) -> Mapping[str, Tensor]:
        return self._model.parameters

    @property
    def rng_state(self) -> list[int]:
        return self._randomness.state

    def set_rng_state(self, state: Sequence[int]) -> None:
        self._randomness.state = state

    def host_weights(self) -> Iterable[Tensor]:
        return self._model.host_variables().values()

    def copy_from_host(self, names: Iterable[str] | None = None) -> None:
        self._model.copy_from_host(names)

    def copy_to_host(self) -> None:
        self._model.copy_to_host()

    def anchored(self, short_name: str) -> Tensor:
        if short_name not in self._anchored:
            raise NotImplementedError(
                f"ipuopts' stand-in has no value for {self.anchors[short_name].long_name}. Of PopART's tensors it "
                f"has the weights, and in training {GRADIENT}NAME and {UPDATED}NAME of those that are trained"
            )
        return self._anchored[short_name].whole()

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any], updater: Updater | None) -> Any:
        options = self.compiled.options
        inputs = map_tensors((args, kwargs), Tensor.contiguous)
        returned = Returned.of(options)
        outputs = [_Results(returned, like.dtype) for like in tensors_in(self.compiled.output)]
        self._anchored = {}
        with torch.inference_mode(False), torch.enable_grad():
            if self._micro_batches.is_rehearsal:
                self._rehearse(inputs)
            try:
                with self._randomness.in_use():
                    for iteration in range(options.device_iterations):
                        self._iterate(iteration, inputs, outputs, updater)
            finally:
                self._drop_gradients()
        wholes = (results.whole() for results in outputs)
        return map_tensors(self.compiled.output, lambda _: next(wholes))

    def _rehearse(self, inputs: Any) -> None:
        try:
            with self._randomness.in_use(advances=False), self._model.buffers_kept():
                self._compute(self._micro_batch(inputs, 0), 0, loss_scaling=1.0)
        finally:
            self._drop_gradients()

    def _iterate(self, iteration: int, inputs: Any, outputs: list[_Results], updater: Updater | None) -> None:
        """Run the micro batches of one weight update. The inputs are ordered by position, and then by input group."""
        positions = range(iteration * self._accumulation, (iteration + 1) * self._accumulation)
        loss_scaling = 1.0 if updater is None else updater.loss_scaling
        for position in positions:
            first = position * (max(self._input_groups) + 1)
            changed: list[tuple[Tensor, Tensor]] = []
            for replica, group in enumerate(self._input_groups):
                on_host = self._micro_batch(inputs, first + group)
                earlier = self._set_anchored_gradients_aside()
                results, written = self._compute(on_host, replica, loss_scaling)
                changed += written
                for output, result in zip(outputs, results):
                    output.add(position, replica, result)
                self._note_anchors(("", GRADIENT), position, replica, loss_scaling)
                self._accumulate(earlier)
            with torch.inference_mode():  # which may write to any tensor
                for given, now in changed:
                    given.copy_(now)
        if updater is not None:
            updater.step(self._reduced_gradients())
            self._drop_gradients()
            for position, replica in itertools.product(positions, range(self._replicas)) if self.anchors else ():
                self._note_anchors((UPDATED,), position, replica, loss_scaling)

    def _micro_batch(self, inputs: Any, index: int) -> Any:
        count = micro_batches_in(self.compiled.options)

        def part_of(tensor: Tensor) -> Tensor:
            rows = len(tensor) // count if tensor.dim() else 0
            return tensor.detach().narrow(0, index * rows, rows) if tensor.dim() else tensor.detach()

        return map_tensors(inputs, part_of)

    def _compute(
        self, on_host: Any, replica: int, loss_scaling: float
    ) -> tuple[list[Tensor], list[tuple[Tensor, Tensor]]]:
        """Return the outputs, and each input that the model changed in place, with its new value."""
        moved: list[tuple[Tensor, Tensor]] = []

        def move(tensor: Tensor) -> Tensor:
            moved.append((tensor, on_device(tensor, self._device)))
            return moved[-1][1]

        args, kwargs = map_tensors(on_host, move)
        with self._model.as_replica(replica) as model, self._host_randomness.replayed():
            results = self._micro_batches.run(model, args, kwargs, loss_scaling)
        shapes, traced = ([list(one.shape) for one in each] for each in (results, tensors_in(self.compiled.output)))
        if list(map(math.prod, shapes)) != list(map(math.prod, traced)):  # the front end may keep a dimension of 1
            raise RuntimeError(
                f"forward returned tensors of the shapes {traced} when it was traced, and {shapes} when computed. An "
                "IPU runs the first for ever: does forward depend on a value outside the model that has changed?"
            )
        return results, [(given, own.detach()) for given, own in moved if own._version]

    def _set_anchored_gradients_aside(self) -> dict[str, Tensor]:
        """An anchor has the gradient of one micro batch, and torch would add it to the earlier ones."""
        earlier = {}
        for anchor in self.anchors.values():
            weight = self.parameters.get(anchor.weight)
            if anchor.prefix == GRADIENT and weight is not None and weight.grad is not None:
                earlier[anchor.weight], weight.grad = weight.grad, None
        return earlier

    def _accumulate(self, earlier: Mapping[str, Tensor]) -> None:
        for name, weight in self.parameters.items():
            if weight.grad is None:
                continue
            if name in earlier:
                weight.grad += earlier[name]
            elif weight.dtype == torch.float16:
                self._sums[name] = self._sums[name].add_(weight.grad) if name in self._sums else weight.grad.float()
                weight.grad = None

    def _reduced_gradients(self) -> dict[str, Tensor]:
        gradients = {name: weight.grad for name, weight in self.parameters.items() if weight.grad is not None}
        gradients.update(self._sums)
        if self._processes > 1:
            collectives.sum_gradients(gradients.values(), self._processes)
        count = self._accumulation * self._replicas * self._processes
        if count > 1 and getattr(self.compiled.options.Training, REDUCTION) == ReductionType.Mean:
            for gradient in gradients.values():
                gradient /= count
        return gradients

    def _drop_gradients(self) -> None:
        self._sums = {}
        for weight in self.parameters.values():
            weight.grad = None

    def _note_anchors(self, prefixes: tuple[str, ...], position: int, replica: int, loss_scaling: float) -> None:
        for short_name, anchor in self.anchors.items():
            if anchor.prefix not in prefixes:
                continue
            value = {**self._model.variables(replica), _LOSS_SCALE: torch.tensor(loss_scaling)}.get(anchor.weight)
            if value is not None and anchor.prefix == GRADIENT:
                value = value.grad
            if value is not None:
                rows = self.compiled.rows.get(anchor.weight)
                results = self._anchored.setdefault(short_name, _Results(anchor.returned, value.dtype))
                results.add(position, replica, value.detach() if rows is None else value.detach()[rows[replica]])


class _Results:
    """What a call returns of one tensor, gathered on the host."""

    def __init__(self, returned: Returned, dtype: torch.dtype) -> None:
        self._returned, self._dtype = returned, dtype
        self._rows: Tensor | None = None

    def add(self, position: int, replica: int, result: Tensor) -> None:
        if self._rows is None:
            self._rows = torch.zeros((self._returned.count, *result.shape), dtype=self._dtype, device="cpu")
        row = self._returned.row(position, replica)
        if row is not None and self._returned.mode == OutputMode.Sum:
            self._rows[row] += result.to("cpu", self._dtype)
        elif row is not None:
            self._rows[row] = result

    def whole(self) -> Tensor:
        assert self._rows is not None
        return self._rows.view(self._returned.shape(self._rows.shape[1:]))
