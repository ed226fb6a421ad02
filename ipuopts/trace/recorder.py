"""The notebook of a trace: which value each tensor holds, and the ops so far."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from types import FrameType
from typing import Any, Callable, Iterable, Iterator, Mapping, Sequence, TypeVar

import torch

from ipuopts.diagnostics import ERROR, Diagnostic, Origin
from ipuopts.model.callers import callers, library_among, user_place
from ipuopts.model.ops.errors import Error
from ipuopts.model.ops.recording import type_on_ipu
from ipuopts.model.ops.structure import tensors_in
from ipuopts.sdk.graph import Kind, Op, Site, Trace, Value
from ipuopts.trace.numbering import Numbering

T = TypeVar("T")

_MOST_GUESSES = 32  # at one line. A loop that waits for a value may never end on guesses.
_SUBGRAPH_DEPTH = {
    "poptorch.start_for_loop": 1,
    "poptorch.end_for_loop": -1,
    "poptorch.start_if_block": 1,
    "poptorch.end_if_block": -1,
}


class Recorder:
    """`start` is the line for whatever has no line of the user's below the frame `caller`.

    `narrows` says whether tensors of 64 bits get 32, as they do on an IPU.
    """

    def __init__(self, blocks: Numbering, caller: FrameType, start: Origin, narrows: bool = True) -> None:
        self.blocks = blocks
        self.has_narrowed = False
        self.first_guess: Diagnostic | None = None
        self.ops: list[Op] = []
        self.faults: list[Diagnostic] = []
        self.function = ""  # the torch call that is running
        self.is_inside_op = False  # whether ATen ops are parts of an op that is recorded whole
        self.running_modules = [""]
        self.called_modules: dict[str, None] = {}
        self._caller, self._start = caller, start
        self._narrows = narrows
        self._mistakes: dict[object, Diagnostic] = {}
        self._guesses: Counter[Site] = Counter()
        self._ids = itertools.count()
        self._values: dict[int, tuple[torch.Tensor, Value]] = {}  # holding the tensor keeps its id() its own
        self._parameters: dict[int, str] = {}  # by storage
        self._makers: dict[int, Op] = {}  # by value
        self._subgraphs = 0  # the loops and branches that are open

    def place(self) -> Origin:
        """Return the user's line that is running."""
        return user_place(self._caller, self._start)

    def site(self) -> Site:
        """Return that line with the module and the library's line that are running."""
        return Site(self.place(), self.running_modules[-1], library_among(callers(self._caller)))

    def fault(self, rule: str, message: str, fix: str = "", site: Site | None = None) -> Diagnostic:
        """Note what PopTorch would stop at, and go on, so that one run finds the rest as well."""
        site = site or self.site()
        mistake = rule, message, site.place, site.library
        if mistake not in self._mistakes:  # a loop over layers repeats it
            self._mistakes[mistake] = site.finding(rule, ERROR, message, fix)
            self.faults.append(self._mistakes[mistake])
        return self._mistakes[mistake]

    def guess(self, rule: str, message: str, fix: str) -> None:
        """Note a fault after which forward goes on with a made-up value or shape, and so shows only one of its ways."""
        found = self.fault(rule, message, fix)
        self.first_guess = self.first_guess or found
        site = self.site()
        self._guesses[site] += 1
        if self._guesses[site] > _MOST_GUESSES:
            raise Error(message, [found])

    def ipu_type(self, dtype: torch.dtype) -> torch.dtype:
        """Return the type that a tensor of this one gets."""
        narrow = type_on_ipu(dtype) if self._narrows else dtype
        self.has_narrowed |= narrow != dtype
        return narrow

    def twin_of(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return what a tensor becomes on an IPU: contiguous, of a type that it has, and without data."""
        return torch.empty(tensor.shape, dtype=self.ipu_type(tensor.dtype), device="meta")

    def declare(self, tensor: torch.Tensor, kind: Kind, name: str) -> Value:
        """Give a parameter, buffer or input its value, before any op reads it."""
        value = self._assign(tensor, kind, tensor.requires_grad, name=name)
        if kind == "parameter":
            self._parameters[value.storage] = name
        return value

    def knows(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._values

    def value_of(self, tensor: torch.Tensor) -> Value:
        """Return a tensor's value. One that no op made is a constant."""
        known = self._values.get(id(tensor))
        return known[1] if known else self._assign(tensor, "constant", False)

    def maker_of(self, value: Value) -> Op | None:
        return self._makers.get(value.id)

    def disguised(self, tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """Return a tensor that has another type for torch, and the same value in the trace."""
        with self._unrecorded():
            twin = tensor.to(dtype)
        self._values[id(twin)] = twin, self.value_of(tensor)
        return twin

    def run_whole(self, name: str, compute: Callable[[], T], arguments: Mapping[str, Any], is_view: bool = False) -> T:
        """Record one op for all that `compute` does."""
        if self.is_inside_op:
            return compute()
        with self._unrecorded():
            result = compute()
            shared = tensors_in(dict(arguments))[0] if is_view else None
            self.record(name, arguments, tensors_in(result), shared, function=name)
        return result

    def record(
        self,
        name: str,
        arguments: Mapping[str, Any],
        results: Sequence[torch.Tensor],
        viewed: torch.Tensor | None = None,
        written: Sequence[torch.Tensor] = (),
        *,
        overload: str = "",
        function: str = "",
        is_random: bool = False,
    ) -> None:
        """Add an op. Its `results` share the memory of `viewed`, if given; it changed the `written` in place."""
        inputs: list[Value] = []
        described = {key: self._described(argument, inputs) for key, argument in arguments.items()}
        # PopTorch computes no constants ahead inside a loop or a branch.
        is_varying = is_random or self._subgraphs or not all(value.is_constant for value in inputs)
        self._subgraphs += _SUBGRAPH_DEPTH.get(name, 0)
        kind: Kind = "activation" if is_varying else "constant"
        has_gradient = name != "detach" and torch.is_grad_enabled() and any(value.requires_grad for value in inputs)
        outputs = []
        for tensor in {id(tensor): tensor for tensor in (*results, *written)}.values():
            shared = tensor if any(tensor is changed for changed in written) else viewed
            storage = None if shared is None else self.value_of(shared).storage
            outputs.append(self._assign(tensor, kind, has_gradient and tensor.is_floating_point(), storage))
        read = tuple(dict.fromkeys(self._parameters[v.storage] for v in inputs if v.storage in self._parameters))
        site = self.site()
        op = Op(
            name=name,
            overload=overload,
            function=function or self.function or name,
            module=site.module,
            block=self.blocks.current,
            inputs=tuple(inputs),
            outputs=tuple(outputs),
            parameters=read,
            arguments=described,
            writes=bool(written),
            place=site.place,
            library=site.library,
        )
        self.ops.append(op)
        self._makers.update((value.id, op) for value in outputs)

    def finish(self, inputs: Iterable[Value], results: Iterable[torch.Tensor], weights: Iterable[Value]) -> Trace:
        """Return the trace of a forward pass that returned these tensors."""
        inputs, weights = tuple(inputs), tuple(weights)
        outputs = tuple(self.value_of(tensor) for tensor in results if tensor.is_meta)
        lasting = [*inputs, *(weight for weight in weights if weight.is_variable)]
        ops, unused = _used_and_unused(self.ops, outputs, lasting)
        before_any, *blocks = self.blocks.opened
        if not blocks or any(op.block is before_any and op.is_placed for op in ops):
            blocks.insert(0, before_any)
        modules, faults = tuple(self.called_modules), tuple(self.faults)
        return Trace(ops, tuple(blocks), inputs, outputs, weights, modules, faults, unused)

    def so_far(self, inputs: Iterable[Value], weights: Iterable[Value]) -> Trace:
        """Return the trace of a forward pass that did not finish. Any of its ops might have been used."""
        blocks, modules = tuple(self.blocks.opened), tuple(self.called_modules)
        return Trace(tuple(self.ops), blocks, tuple(inputs), (), tuple(weights), modules, tuple(self.faults))

    @contextlib.contextmanager
    def _unrecorded(self) -> Iterator[None]:
        self.is_inside_op = True
        try:
            yield
        finally:
            self.is_inside_op = False

    def _described(self, argument: Any, inputs: list[Value]) -> Any:
        if isinstance(argument, torch.Tensor):
            inputs.append(self.value_of(argument))
            return inputs[-1]
        if isinstance(argument, (list, tuple)):
            return [self._described(item, inputs) for item in argument]
        if isinstance(argument, (torch.dtype, torch.device, torch.layout, torch.memory_format)):
            return _without_prefix(argument)
        return "a generator" if isinstance(argument, torch.Generator) else argument

    def _assign(
        self, tensor: torch.Tensor, kind: Kind, requires_grad: bool, storage: int | None = None, name: str | None = None
    ) -> Value:
        number = next(self._ids)
        dtype = _without_prefix(tensor.dtype)
        value = Value(
            number, tuple(tensor.shape), dtype, kind, name, requires_grad, number if storage is None else storage
        )
        self._values[id(tensor)] = tensor, value
        return value


def _without_prefix(constant: object) -> str:
    return str(constant).rpartition("torch.")[2]


def _used_and_unused(
    ops: Sequence[Op], outputs: Sequence[Value], lasting: Sequence[Value]
) -> tuple[tuple[Op, ...], tuple[Op, ...]]:
    """Used are marks, the ops that lead to an output, and those that change memory which is read later or lasts."""
    needed = {value.id for value in outputs}
    needed_storages = {value.storage for value in (*outputs, *lasting)}
    used: list[Op] = []
    unused: list[Op] = []
    for op in reversed(ops):
        if op.writes:
            is_needed = any(value.storage in needed_storages for value in op.outputs)
        elif op.outputs:
            is_needed = any(value.id in needed for value in op.outputs)
        else:
            is_needed = op.name.startswith("poptorch.")
        (used if is_needed else unused).append(op)
        if is_needed:
            needed.update(value.id for value in op.inputs)
            needed_storages.update(value.storage for value in op.inputs)
    return tuple(reversed(used)), tuple(reversed(unused))
