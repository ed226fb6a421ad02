"""Read a torch model's outline: its modules, their parameters, and its lists of repeated blocks."""

from __future__ import annotations

import itertools
from typing import Iterator, NamedTuple

from torch import nn

from ipuopts.model.outline import Outline, Part, Tensor

_LISTS = (nn.ModuleList, nn.Sequential, nn.ModuleDict)
_NEVER_CALLED = (nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict)


class _Node(NamedTuple):
    """A module in the model's tree. `children` holds only those with parameters, tied or not."""

    name: str
    module: nn.Module
    children: list[_Node]
    has_parameters: bool


def outline_of(model: nn.Module) -> Outline:
    """Read a model, and change nothing. A lazy parameter has no elements yet."""
    parts: list[Part] = []
    first_names: dict[int, str] = {}  # of modules and parameters, by id

    def visit(module: nn.Module, name: str, ancestors: tuple[int, ...]) -> _Node:
        prefix = f"{name}." if name else ""
        tensors, tied = [], []
        for key, parameter in module.named_parameters(recurse=False):
            if id(parameter) in first_names:
                tied.append(first_names[id(parameter)])
            else:
                first_names[id(parameter)] = prefix + key
                tensors.append(_tensor(prefix + key, parameter))
        is_called = not isinstance(module, _NEVER_CALLED)
        parts.append(Part(name, tuple(tensors), is_called, tuple(tied), first_names.get(id(module))))
        first_names.setdefault(id(module), name)
        ancestors = (*ancestors, id(module))
        # named_children() would skip a block that a list holds twice.
        children = [
            visit(child, prefix + key, ancestors)
            for key, child in module._modules.items()
            if child is not None and id(child) not in ancestors
        ]
        children = [child for child in children if child.has_parameters]
        return _Node(name, module, children, bool(tensors or tied or children))

    root = visit(model, "", ())
    lists = [tuple(block.name for block in blocks) for blocks in _without_minor_lists(_lists_of_blocks(root))]
    longest, *others = sorted(_every_list(root), key=len, reverse=True)
    is_alone = not others or len(longest) > len(others[0])
    return Outline(tuple(parts), tuple(lists), tuple(block.name for block in longest) if is_alone else ())


def _tensor(name: str, parameter: nn.Parameter) -> Tensor:
    elements = 0 if isinstance(parameter, nn.UninitializedParameter) else parameter.numel()
    return Tensor(elements, parameter.element_size(), parameter.is_floating_point(), parameter.requires_grad, name)


def _lists_of_blocks(node: _Node) -> list[list[_Node]]:
    """Return the lists at and below a module, in the order of their declaration."""
    blocks = _repeated(node)
    inner = {child.name: _lists_of_blocks(child) for child in node.children}
    if blocks and not _are_groups(blocks, [inner[block.name] for block in blocks]):
        inner.update({block.name: [] for block in blocks})
        inner[blocks[0].name] = [blocks]
    return [found for lists in inner.values() for found in lists]


def _every_list(node: _Node) -> Iterator[list[_Node]]:
    """A list inside each of several like blocks is a detail of that block, and is left out."""
    blocks = _repeated(node)
    yield blocks
    shapes = {tuple(map(type, block.module.modules())) for block in blocks}
    closed = {block.name for block in blocks} if len(blocks) > 1 and len(shapes) == 1 else set()
    for child in node.children:
        if child.name not in closed:
            yield from _every_list(child)


def _repeated(node: _Node) -> list[_Node]:
    """Return a container's longest run of one class, or all of a `ModuleList` that mixes classes throughout."""
    if not isinstance(node.module, _LISTS) or not node.children:
        return []
    run = max((list(run) for _, run in itertools.groupby(node.children, lambda child: type(child.module))), key=len)
    if isinstance(node.module, nn.ModuleList) and (len(run) == 1 or 2 * len(run) < len(node.children)):
        return node.children
    return run if len(run) > 1 or len(node.children) == 1 else []


def _are_groups(items: list[_Node], inner: list[list[list[_Node]]]) -> bool:
    """Tell groups of blocks, such as Swin's stages, from blocks that have a list inside, such as their experts.

    Groups differ from one another, and each is mostly lists of whole blocks of one class.
    """
    if any(isinstance(item.module, _NEVER_CALLED) for item in items):
        return True
    shapes = {tuple(_size(part, recurse=False) for part in item.module.modules()) for item in items}
    if len(shapes) == 1 and len(items) > 1:
        return False
    for item, lists in zip(items, inner):
        whole = [blocks for blocks in lists if _is_composite(blocks) and len({type(one.module) for one in blocks}) == 1]
        if 3 * _parameters_in(whole) <= _size(item.module):
            return False
    return True


def _without_minor_lists(lists: list[list[_Node]]) -> list[list[_Node]]:
    """Beside a model's real blocks, a row of plain layers is its stem or its head."""
    composite = [blocks for blocks in lists if _is_composite(blocks)]
    return composite if 2 * _parameters_in(composite) >= _parameters_in(lists) else lists


def _is_composite(blocks: list[_Node]) -> bool:
    return any(block.children for block in blocks)


def _parameters_in(lists: list[list[_Node]]) -> int:
    return sum(_size(block.module) for blocks in lists for block in blocks)


def _size(module: nn.Module, recurse: bool = True) -> int:
    return sum(_tensor("", parameter).elements for parameter in module.parameters(recurse))
