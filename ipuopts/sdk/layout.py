"""How one replica is spread over IPUs."""

from __future__ import annotations

from ipuopts.values import Record


class Layout(Record):
    """`path` holds the IPU of each stage in the forward pass. `key` is the option that says so; None if none does."""

    __slots__ = ("path", "ipus", "key")

    def __init__(self, path: tuple[int, ...] = (0,), ipus: int = 1, key: str | None = None) -> None:
        self.path, self.ipus, self.key = path, ipus, key

    @property
    def stages(self) -> int:
        """Stages as PopTorch counts them: one, and one more for each change of IPU, starting from IPU 0."""
        return 1 + sum([here != before for before, here in zip((0, *self.path), self.path)])

    @property
    def is_spread(self) -> bool:
        return len(set(self.path)) > 1
