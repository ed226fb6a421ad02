"""A model as plain data: its modules in the order of their declaration, and the parameters that each adds."""

from __future__ import annotations

from typing import Literal, NamedTuple

from ipuopts.sdk.graph import Op


class Tensor(NamedTuple):
    """One parameter."""

    elements: int
    element_bytes: int
    is_float: bool = True
    is_trainable: bool = True
    name: str = ""
    """Its dotted name. A tied parameter goes by its first."""


class Part(NamedTuple):
    """One module."""

    name: str
    """Its dotted path, which is empty for the model itself."""
    tensors: tuple[Tensor, ...] = ()
    """The parameters that no earlier module holds."""
    is_called: bool = True
    """False for a container such as `ModuleList`, whose hooks never run."""
    tied: tuple[str, ...] = ()
    """The names of the parameters that it shares with earlier modules."""
    same_as: str | None = None
    """The first path of a module that the model holds in several places."""

    @property
    def identity(self) -> str:
        """The one name of the module itself, by whichever path it was reached."""
        return self.name if self.same_as is None else self.same_as


class Step(NamedTuple):
    """One event of a forward pass: a module is entered or left, or something is computed."""

    kind: Literal["enter", "leave", "compute"]
    module: str
    parameters: tuple[str, ...] = ()
    """The names of the parameters that it reads."""
    op: Op | None = None
    """What it computes, if the pass was traced."""
    results: tuple[int, ...] = ()
    """The ids of the traced values that a module returns as it is left."""


class Outline(NamedTuple):
    """What a model declares. Its forward pass may use that in another order."""

    parts: tuple[Part, ...]
    """Each module before those that it holds."""
    block_lists: tuple[tuple[str, ...], ...] = ()
    """The names of the blocks in each list of repeated blocks, such as an encoder's and a decoder's layers."""
    longest_list: tuple[str, ...] = ()
    """The one list at any depth that is longer than all others, if there is one."""

    def tensors(self) -> list[Tensor]:
        return [tensor for part in self.parts for tensor in part.tensors]

    def parameters(self) -> int:
        return sum(tensor.elements for tensor in self.tensors())

    def declared_steps(self) -> list[Step]:
        """Return the forward pass of a model that calls each module once, in the order of declaration."""
        steps: list[Step] = []
        running: list[Part] = []
        for part in self.parts:
            while running and not is_inside(part.name, running[-1].name):
                steps.append(Step("leave", running.pop().identity))
            if part.is_called:
                running.append(part)
                steps.append(Step("enter", part.identity))
            if part.tensors or part.tied:
                steps.append(Step("compute", part.identity, (*(tensor.name for tensor in part.tensors), *part.tied)))
        return steps + [Step("leave", part.identity) for part in reversed(running)]


def is_inside(name: str, outer: str) -> bool:
    """Say whether a module is another one, or part of it."""
    return not outer or f"{name}.".startswith(f"{outer}.")
