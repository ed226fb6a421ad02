"""A model as plain data: its modules in the order of their declaration, and the parameters that each adds."""

from __future__ import annotations

from typing import NamedTuple


class Tensor(NamedTuple):
    elements: int
    element_bytes: int
    is_float: bool = True
    is_trainable: bool = True


class Part(NamedTuple):
    """One module, by its dotted name. A tied parameter is among the `tensors` of its first owner only."""

    name: str
    tensors: tuple[Tensor, ...] = ()
    can_start_stage: bool = True


class Blocks(NamedTuple):
    """A list of repeated blocks. `edges` holds the position of each in the parts, and then the end of the last."""

    name: str
    edges: tuple[int, ...]

    @property
    def length(self) -> int:
        return len(self.edges) - 1


class Outline(NamedTuple):
    """`wrappers` are the name prefixes, such as `model.`, that lead to a module which holds every parameter."""

    parts: tuple[Part, ...]
    blocks: Blocks | None = None
    wrappers: tuple[str, ...] = ()

    def tensors(self, start: int = 0, end: int | None = None) -> list[Tensor]:
        return [tensor for part in self.parts[start:end] for tensor in part.tensors]

    def parameters(self, start: int = 0, end: int | None = None) -> int:
        return sum(tensor.elements for tensor in self.tensors(start, end))
