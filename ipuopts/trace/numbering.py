"""What an execution strategy makes of each block that the model opens."""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, Diagnostic, Origin
from ipuopts.model.ops.errors import Error
from ipuopts.sdk.graph import Block
from ipuopts.sdk.strategy import AUTO_INCREMENT, Slot, Strategy
from ipuopts.wording import listed, suggestion


class Numbering:
    """The blocks of one forward pass. `current` is None once a `with Block` has closed."""

    def __init__(self, strategy: Strategy, start: Origin) -> None:
        self._strategy = strategy
        self._slots = dict(strategy.slots)
        self._next_id = 0
        self._ids_of_hooks: dict[object, str] = {}
        self.opened = [Block(0, None, 0, -1, 0, start)]
        self.current: Block | None = self.opened[0]

    def restart_ids(self) -> None:
        self._next_id = 0

    def automatic_id(self) -> str:
        self._next_id += 1
        return str(self._next_id - 1)

    def automatic_id_of(self, hook: object) -> str:
        """A `BeginBlock` keeps the id that it got when its module was first called."""
        if hook not in self._ids_of_hooks:
            self._ids_of_hooks[hook] = self.automatic_id()
        return self._ids_of_hooks[hook]

    def open(self, user_id: str | None, ipu_id: int | None, place: Origin) -> None:
        name = user_id or self.automatic_id()
        if name not in self._slots:
            self._slots[name] = self._new_slot(name, ipu_id, place)
        slot = self._slots[name]
        ipu = next(choice for choice in (slot.ipu, ipu_id, slot.stage) if choice is not None)
        if ipu < 0:
            message = f"block {name!r} has no IPU: neither the block nor the strategy names one"
            raise _refused(place, "block-needs-ipu", message, "give the block an ipu_id")
        self.current = Block(len(self.opened), name, slot.stage, slot.phase, int(ipu), place)
        self.opened.append(self.current)

    def close(self) -> None:
        self.current = None

    def _new_slot(self, name: str, ipu_id: int | None, place: Origin) -> Slot:
        known = list(self._strategy.slots)
        if known:
            message = (
                f"the model opens block {name!r}, but the execution strategy lists only "
                f"{listed(list(map(repr, known)))}{suggestion(str(name), known)}"
            )
            raise _refused(place, "block-unknown", message, "add the block to one of the strategy's stages")
        if self._strategy.auto_stage == AUTO_INCREMENT:
            return Slot(len(self._slots) + 1, -1, None)
        if ipu_id is None:
            message = f"block {name!r} has no ipu_id, which the default strategy, SameAsIpu, takes for its stage"
            raise _refused(place, "block-needs-ipu", message, "give the block an ipu_id")
        return Slot(ipu_id, -1, None)


def _refused(place: Origin, rule: str, message: str, fix: str) -> Error:
    return Error(message, [Diagnostic.at(place, rule, ERROR, message, fix=fix)])
