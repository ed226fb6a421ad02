"""The notebook of a trace: which value each tensor holds, and the ops so far."""

from __future__ import annotations

import itertools
from types import FrameType
from typing import Any, Callable, Iterable, Mapping, Sequence, TypeVar

import torch

from ipuopts.diagnostics import ERROR, Diagnostic, Origin
from ipuopts.model.callers import callers, library_among, user_place
from ipuopts.model.ops.structure import tensors_in
from ipuopts.sdk.graph import Kind, Op, Site, Trace, Value
from ipuopts.trace.numbering import Numbering

T = TypeVar("T")


class Recorder:
    """`start` is the line for whatever has no line of the user's below the frame `caller`."""

    def __init__(self, blocks: Numbering, caller: FrameType, start: Origin) -> None:
        self.blocks = blocks
        self.ops: list[Op] = []
        self.faults: list[Diagnostic] = []
        self.function = ""  # the torch call that is running
        self.is_inside_op = False  # whether ATen ops are parts of an op that is recorded whole
        self.running_modules = [""]
        self.called_modules: dict[str, None] = {}
        self._caller, self._start = caller, start
        self._mistakes: set[object] = set()
        self._ids = itertools.count()
        self._values: dict[int, tuple[torch.Tensor, Value]] = {}  # holding the tensor keeps its id() its own
        self._parameters: dict[int, str] = {}  # by storage
        self._varying: set[int] = set()  # the storages that are no constants

    def place(self) -> Origin:
        """Return the user's line that is running."""
        return user_place(self._caller, self._start)

    def site(self) -> Site:
        """Return that line with the module and the library's line that are running."""
        return Site(self.place(), self.running_modules[-1], library_among(callers(self._caller)))

    def fault(self, rule: str, message: str, fix: str = "", place: Origin | None = None) -> None:
        """Note what PopTorch would stop at, and go on, so that one run finds the rest as well."""
        site = Site(place) if place else self.site()
        mistake = rule, message, site.place, site.library
        if mistake not in self._mistakes:  # a loop over layers repeats it
            self._mistakes.add(mistake)
            self.faults.append(site.finding(rule, ERROR, message, fix))

    def declare(self, tensor: torch.Tensor, kind: Kind, name: str) -> Value:
        """Give a parameter, buffer or input its value, before any op reads it."""
        value = self._assign(tensor, kind, tensor.requires_grad, name=name)
        if kind == "parameter":
            self._parameters[value.storage] = name
        if kind == "input" or value.is_variable:
            self._varying.add(value.storage)
        return value

    def value_of(self, tensor: torch.Tensor) -> Value:
        """Return a tensor's value. One that no op made, such as that of `torch.tensor`, is a constant."""
        known = self._values.get(id(tensor))
        return known[1] if known else self._assign(tensor, "constant", False)

    def run_whole(self, name: str, compute: Callable[[], T], arguments: Mapping[str, Any], is_view: bool = False) -> T:
        """Record one op for all that `compute` does."""
        if self.is_inside_op:
            return compute()
        self.is_inside_op = True
        try:
            result = compute()
            shared = tensors_in(dict(arguments))[0] if is_view else None
            self.record(name, name, arguments, tensors_in(result), shared)
        finally:
            self.is_inside_op = False
        return result

    def record(
        self,
        name: str,
        function: str,
        arguments: Mapping[str, Any],
        results: Sequence[torch.Tensor],
        viewed: torch.Tensor | None = None,
        written: Sequence[torch.Tensor] = (),
        is_supported: bool = True,
        is_random: bool = False,
    ) -> None:
        """Add an op. Its `results` share the memory of `viewed`, if given; it changed the `written` in place."""
        inputs: list[Value] = []
        described = {key: self._described(argument, inputs) for key, argument in arguments.items()}
        is_varying = is_random or any(value.storage in self._varying for value in inputs)
        kind: Kind = "activation" if is_varying else "constant"
        has_gradient = name != "detach" and torch.is_grad_enabled() and any(value.requires_grad for value in inputs)
        outputs = []
        for tensor in {id(tensor): tensor for tensor in (*results, *written)}.values():
            shared = tensor if any(tensor is changed for changed in written) else viewed
            storage = None if shared is None else self.value_of(shared).storage
            outputs.append(self._assign(tensor, kind, has_gradient and tensor.is_floating_point(), storage))
        if is_varying:
            self._varying.update(value.storage for value in outputs)
        read = tuple(dict.fromkeys(self._parameters[v.storage] for v in inputs if v.storage in self._parameters))
        site, block = self.site(), self.blocks.current
        flow = tuple(inputs), tuple(outputs), read, described, bool(written)
        self.ops.append(Op(name, function, site.module, block, *flow, is_supported, site.place, site.library))

    def finish(self, inputs: Iterable[Value], results: Iterable[torch.Tensor], weights: Iterable[Value]) -> Trace:
        """Return the trace of a forward pass that returned these tensors."""
        inputs, weights = tuple(inputs), tuple(weights)
        outputs = tuple(self.value_of(tensor) for tensor in results if tensor.is_meta)
        lasting = [*inputs, *(weight for weight in weights if weight.is_variable)]
        ops = _without_dead_code(self.ops, outputs, lasting)
        before_any, *blocks = self.blocks.opened
        if not blocks or any(op.block is before_any and op.is_placed for op in ops):
            blocks.insert(0, before_any)
        return Trace(ops, tuple(blocks), inputs, outputs, weights, tuple(self.called_modules), tuple(self.faults))

    def _described(self, argument: Any, inputs: list[Value]) -> Any:
        if isinstance(argument, torch.Tensor):
            inputs.append(self.value_of(argument))
            return inputs[-1]
        if isinstance(argument, (list, tuple)):
            return [self._described(item, inputs) for item in argument]
        return argument

    def _assign(
        self, tensor: torch.Tensor, kind: Kind, requires_grad: bool, storage: int | None = None, name: str | None = None
    ) -> Value:
        number = next(self._ids)
        dtype = str(tensor.dtype)[len("torch.") :]
        value = Value(
            number, tuple(tensor.shape), dtype, kind, name, requires_grad, number if storage is None else storage
        )
        self._values[id(tensor)] = tensor, value
        return value


def _without_dead_code(ops: Sequence[Op], outputs: Sequence[Value], lasting: Sequence[Value]) -> tuple[Op, ...]:
    """Keep the marks, the ops that lead to an output, and those that change memory which is read later or lasts."""
    needed = {value.id for value in outputs}
    needed_storages = {value.storage for value in (*outputs, *lasting)}
    kept = []
    for op in reversed(ops):
        if op.writes:
            is_needed = any(value.storage in needed_storages for value in op.outputs)
        else:
            is_needed = not op.outputs or any(value.id in needed for value in op.outputs)
        if is_needed:
            kept.append(op)
            needed.update(value.id for value in op.inputs)
            needed_storages.update(value.storage for value in op.inputs)
    return tuple(reversed(kept))
