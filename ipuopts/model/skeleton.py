"""Build a model without memory for its parameters, and read its outline."""

from __future__ import annotations

import contextlib
import itertools
import re
import weakref
from typing import Any, Iterator, NamedTuple, Sequence

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ipuopts.config import Config
from ipuopts.model.function import ModelError, ModelFunction, make_model
from ipuopts.model.outline import Blocks, Outline, Part, Tensor

_MOVES = ("to", "cpu", "cuda", "pin_memory")
_LISTS = (nn.ModuleList, nn.Sequential, nn.ModuleDict)
_NEVER_CALLED = (nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict)


def build_on_meta(function: ModelFunction, config: Config) -> nn.Module:
    """Call the model function with as little real memory as it will stand.

    First every tensor is on meta; then only parameters, for code such as `linspace(...).tolist()`; and last
    none, for loaders that refuse meta tensors.
    """
    for default_device in (torch.device("meta"), contextlib.nullcontext()):
        try:
            with _parameters_on_meta(), _StayOnMeta(), default_device:
                return make_model(function, config)[0]
        except (RuntimeError, TypeError, ValueError) as error:
            if not re.search(r"\bmeta\b", str(error), re.IGNORECASE):
                raise
    return make_model(function, config)[0]


class _StayOnMeta(TorchFunctionMode):
    """A meta tensor has no data to move, so `.to("cpu")` and its like change only the type."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in _MOVES and args and isinstance(args[0], torch.Tensor) and args[0].is_meta:
            asked = [getattr(value, "dtype", value) for value in (*args[1:], *kwargs.values())]
            return args[0].to(next((value for value in asked if isinstance(value, torch.dtype)), args[0].dtype))
        return func(*args, **kwargs)


@contextlib.contextmanager
def _parameters_on_meta() -> Iterator[None]:
    """Swap each real parameter for a meta twin as a module takes it: the same twin every time, to keep ties."""
    register = nn.Module.register_parameter
    twins: dict[int, tuple[weakref.ref[nn.Parameter], nn.Parameter]] = {}

    def register_twin(self: nn.Module, name: str, param: nn.Parameter | None) -> None:
        if type(param) is nn.Parameter and not param.is_meta:
            if id(param) not in twins or twins[id(param)][0]() is not param:
                twin = nn.Parameter(torch.empty_like(param, device="meta"), param.requires_grad)
                twins[id(param)] = weakref.ref(param), twin
            param = twins[id(param)][1]
        register(self, name, param)

    nn.Module.register_parameter = register_twin  # type: ignore[method-assign]
    try:
        yield
    finally:
        nn.Module.register_parameter = register  # type: ignore[method-assign]


class _Node(NamedTuple):
    """`start` and `end` are positions in the parts. `children` holds only those with parameters, tied or not."""

    module: nn.Module
    start: int
    end: int
    children: list[_Node]
    owns_parameters: bool


def outline_of(model: nn.Module) -> Outline:
    """Read the modules of a model, their parameters and the longest list of repeated blocks."""
    parts: list[Part] = []
    counted: set[int] = set()

    def visit(module: nn.Module, name: str, ancestors: tuple[int, ...]) -> _Node:
        start, prefix = len(parts), f"{name}." if name else ""
        owned = {id(value): (prefix + key, value) for key, value in module.named_parameters(recurse=False)}
        tensors = tuple(_tensor(*named) for identity, named in owned.items() if identity not in counted)
        counted.update(owned)
        parts.append(Part(name, tensors, not isinstance(module, _NEVER_CALLED)))
        ancestors = (*ancestors, id(module))
        # named_children() would skip a block that a list holds twice.
        children = [
            visit(child, prefix + key, ancestors)
            for key, child in module._modules.items()
            if child is not None and id(child) not in ancestors
        ]
        weighty = [child for child in children if child.children or child.owns_parameters]
        return _Node(module, start, len(parts), weighty, bool(owned))

    root = inner = visit(model, "", ())
    wrappers = []
    while len(inner.children) == 1 and not inner.owns_parameters:
        inner = inner.children[0]
        wrappers.append(parts[inner.start].name + ".")
    outline = Outline(tuple(parts), None, tuple(wrappers))
    longest = max(
        _lists_of_blocks(root, parts),
        key=lambda blocks: (blocks.length, outline.parameters(blocks.edges[0], blocks.edges[-1])),
        default=None,
    )
    return outline._replace(blocks=longest)


def _tensor(name: str, parameter: nn.Parameter) -> Tensor:
    if isinstance(parameter, nn.UninitializedParameter):
        raise ModelError(f"{name} is lazy and has no size yet; call the model once before the function returns it")
    return Tensor(parameter.numel(), parameter.element_size(), parameter.is_floating_point(), parameter.requires_grad)


def _lists_of_blocks(node: _Node, parts: Sequence[Part]) -> Iterator[Blocks]:
    blocks = _repeated(node)
    if blocks:
        yield Blocks(parts[node.start].name, (*(block.start for block in blocks), blocks[-1].end))
    # A list inside each of several like blocks, such as its heads or experts, is a detail of that block.
    shapes = {tuple(type(module) for module in block.module.modules()) for block in blocks}
    closed = {block.start for block in blocks} if len(blocks) > 1 and len(shapes) == 1 else set()
    for child in node.children:
        if child.start not in closed:
            yield from _lists_of_blocks(child, parts)


def _repeated(node: _Node) -> list[_Node]:
    """Return a container's longest run of one class, or all of a `ModuleList` that mixes classes throughout."""
    if not isinstance(node.module, _LISTS) or not node.children:
        return []
    run = max((list(run) for _, run in itertools.groupby(node.children, lambda child: type(child.module))), key=len)
    if isinstance(node.module, nn.ModuleList) and (len(run) == 1 or 2 * len(run) < len(node.children)):
        return node.children
    return run if len(run) > 1 or len(node.children) == 1 else []
