"""A model as it was at its compile, with weights of its own.

An IPU runs a graph, which nothing on the host changes: not `eval()`, a new hook, another dropout rate or a write to a
weight. The stand-in runs the model's Python again for each micro batch, so each module first gets back the attributes
that it had. They go on the same objects, since `forward` may reach a module through a closure.
"""

from __future__ import annotations

import contextlib
import copy
from typing import Any, Iterable, Iterator, Mapping, NamedTuple, Sequence

import torch
from torch import Tensor, nn

_BACKWARD_HOOKS = ("_backward_hooks", "_backward_pre_hooks")  # PopART makes the backward pass, with no Python


class _Slot(NamedTuple):
    """One place where a module holds a parameter or a buffer. Tied weights have one name and several slots."""

    table: dict[str, Any]
    key: str
    name: str


def named_weights(model: Any) -> dict[str, Tensor]:
    """Return the parameters and buffers of a module. A function has none."""
    return dict([*model.named_parameters(), *model.named_buffers()]) if isinstance(model, nn.Module) else {}


class FrozenModel:
    """`rows` gives, for each grouped parameter, the row that each replica sees."""

    def __init__(
        self,
        model: Any,
        user_model: Any,
        device: torch.device,
        replicas: int,
        rows: Mapping[str, Sequence[int]],
        trains: bool,
    ) -> None:
        self._model, self._rows = model, rows
        modules = [*model.modules(), user_model] if isinstance(model, nn.Module) else []
        self._attributes = {id(module): (module, _attributes_of(module)) for module in modules}
        self._host = named_weights(model)
        names = {id(tensor): name for name, tensor in self._host.items()}
        tables = [held[kind] for _, held in self._attributes.values() for kind in ("_parameters", "_buffers")]
        self._slots = [
            _Slot(table, key, names[id(tensor)])
            for table in tables
            for key, tensor in table.items()
            if id(tensor) in names
        ]
        self.parameters: dict[str, Tensor] = {}
        self._buffers: list[dict[str, Tensor]] = [{} for _ in range(replicas)]
        self._constants: dict[str, Tensor] = {}  # PopART has variables only of floats
        for name, tensor in self._host.items():
            own = on_device(tensor, device)
            if not own.is_floating_point():
                self._constants[name] = own
            elif isinstance(tensor, nn.Parameter):
                self.parameters[name] = nn.Parameter(own, trains and tensor.requires_grad)
                vars(self.parameters[name]).update(vars(tensor))
            else:
                for buffers in self._buffers:
                    buffers[name] = own.clone()
        self._lent_constants = {name: tensor.clone() for name, tensor in self._constants.items()}

    def variables(self, replica: int = 0) -> dict[str, Tensor]:
        """Return the weights that go to and from the host. A grouped one is whole."""
        return {**self.parameters, **self._buffers[replica]}

    def seen_by(self, replica: int) -> dict[str, Tensor]:
        """Return every weight as one replica's `forward` sees it."""
        rows = {name: self.parameters[name][rows[replica]] for name, rows in self._rows.items()}
        return {**self._lent_constants, **self.variables(replica), **rows}

    def host_variables(self) -> dict[str, Tensor]:
        """Return the host's side of `variables`. The script may have put other tensors under the same names."""
        self._host.update(named_weights(self._model))
        return {name: self._host[name] for name in self.variables()}

    @torch.no_grad()
    def copy_from_host(self, names: Iterable[str] | None = None) -> None:
        host = self.host_variables()
        for name in host if names is None else host.keys() & names:
            holders = [self.parameters] if name in self.parameters else self._buffers
            for holder in holders:
                _copy(name, host[name], holder[name])

    @torch.no_grad()
    def copy_to_host(self) -> None:
        """The host gets the buffers of the first replica."""
        own = self.variables()
        for name, tensor in self.host_variables().items():
            _copy(name, own[name], tensor)

    @contextlib.contextmanager
    def buffers_kept(self) -> Iterator[None]:
        """Undo what the first replica does to its buffers inside."""
        kept = self._buffers[0]
        self._buffers[0] = {name: tensor.clone() for name, tensor in kept.items()}
        try:
            yield
        finally:
            self._buffers[0] = kept

    @contextlib.contextmanager
    def as_replica(self, replica: int) -> Iterator[Any]:
        """Yield the model, for one micro batch. Afterwards the modules are the script's again."""
        modules = self._attributes.values()
        attributes = [vars(module) for module, _ in modules]
        held = [slot.table[slot.key] for slot in self._slots]  # TorchScript's tables are not copies
        weights = self.seen_by(replica)
        versions = [tensor._version for tensor in self._lent_constants.values()]
        for slot in self._slots:
            slot.table[slot.key] = weights[slot.name]
        for module, frozen in modules:
            object.__setattr__(module, "__dict__", dict(frozen))
        try:
            yield self._model
        finally:
            for (module, _), own in zip(modules, attributes):
                object.__setattr__(module, "__dict__", own)
            for slot, tensor in zip(self._slots, held):
                slot.table[slot.key] = tensor
            self._end_micro_batch(replica, versions)

    def _end_micro_batch(self, replica: int, versions: list[int]) -> None:
        for buffer in self._buffers[replica].values():
            if buffer.requires_grad:  # `forward` has written an activation into it
                buffer.detach_()
        for (name, lent), version in zip(self._lent_constants.items(), versions):
            if lent._version != version:
                lent.copy_(self._constants[name])


def on_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Return a copy with the values that an IPU would get. An int64 keeps its type, which torch wants of indices."""
    narrowed = {torch.float64: torch.float32, torch.bfloat16: torch.float32, torch.int64: torch.int32}
    own = tensor.detach().to(device, narrowed.get(tensor.dtype, tensor.dtype), copy=True)
    return own.long() if tensor.dtype == torch.int64 else own


def _attributes_of(module: nn.Module) -> dict[str, Any]:
    attributes = dict(vars(module))
    for name, value in attributes.items():
        if name in _BACKWARD_HOOKS:
            attributes[name] = type(value)()
        elif isinstance(value, Tensor):
            attributes[name] = value.detach().clone()
        elif type(value).__name__ in ("dict", "OrderedDict", "list"):  # a subclass may be more than its items
            attributes[name] = copy.copy(value)
    return attributes


def _copy(name: str, source: Tensor, target: Tensor) -> None:
    if source.shape != target.shape:
        shapes = f"{list(source.shape)} and {list(target.shape)}"
        raise RuntimeError(f"{name} has changed its shape since the compile: the two sides have {shapes}")
    target.copy_(source)
