"""How one replica is spread over IPUs."""

from __future__ import annotations

from typing import NamedTuple


class Seat(NamedTuple):
    """Where one op runs. `stage` is PopTorch's id, before neighbours on one IPU are merged."""

    stage: int
    ipu: int


class Layout(NamedTuple):
    """Where the stages of one replica run."""

    path: tuple[int, ...] = (0,)
    """The IPU of each stage, in the order of the forward pass."""
    ipus: int = 1
    """The IPUs of one replica, which may be more than the path visits."""
    key: str | None = None
    """The option that states the layout. None if none does, and one IPU is only assumed."""

    @property
    def stages(self) -> int:
        """Stages as PopTorch counts them: one, and one more for each change of IPU, starting from IPU 0."""
        return 1 + sum([here != before for before, here in zip((0, *self.path), self.path)])

    @property
    def is_spread(self) -> bool:
        """Whether the model runs on more than one IPU."""
        return len(set(self.path)) > 1


def least_accumulation(stages: int) -> int:
    """Return the micro batches that a training pipeline needs: one for each forward and each backward stage.

    The last stage's forward and backward passes are one stage.
    """
    return 2 * stages - 1
