"""What `fit` knows of a model, as plain data. No config has a part in it, so one trace serves every split."""

from __future__ import annotations

from typing import NamedTuple

from ipuopts.model.outline import Outline, Step, Tensor
from ipuopts.model.placement import Seat


class Subject(NamedTuple):
    """A model and its forward pass."""

    outline: Outline
    steps: list[Step]
    """In order of execution if the model was traced, and otherwise in order of declaration."""
    is_traced: bool = False
    own_seats: list[Seat] | None = None
    """Where the model's own blocks put each step. None if it opens no block."""
    batch_sizes: frozenset[int] = frozenset()
    """The first dimensions of the example inputs."""
    failure: str = ""
    """Why the model could not be traced."""

    @classmethod
    def declared(cls, outline: Outline) -> Subject:
        """Return a model that is known by its outline alone."""
        return cls(outline, outline.declared_steps())

    def first_reads(self) -> dict[int, list[Tensor]]:
        """Return the parameters that each step is the first to read, by the step's position.

        PopTorch drops a parameter that nothing reads, and does not train one that no gradient reaches.
        """
        unread = {tensor.name: tensor for tensor in self.outline.tensors()}
        trained = {name for step in self.steps if _has_gradient(step) for name in step.parameters}
        reads: dict[int, list[Tensor]] = {}
        for position, step in enumerate(self.steps):
            for tensor in [unread.pop(name) for name in step.parameters if name in unread]:
                is_trained = tensor.is_trainable and tensor.name in trained
                reads.setdefault(position, []).append(tensor._replace(is_trainable=is_trained))
        return reads


def _has_gradient(step: Step) -> bool:
    return step.op is None or any(value.requires_grad for value in step.op.outputs)
