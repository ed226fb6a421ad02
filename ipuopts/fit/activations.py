"""The activations that training must keep on chip until the backward pass. Only what PopART's source proves counts.

A pipeline recomputes each stage from its inputs and checkpoints. It stashes those for every micro batch that is in
flight, which for stage `i` of `n` is `2 * (n - i) - 1` (popart: willow/src/transforms/pipeline.cpp:611 and :1477).
Without recomputation, what the gradients of products, convolutions and norms read is kept in their place.
"""

from __future__ import annotations

from typing import Collection, Iterable, Iterator, Literal, Sequence

from ipuopts.fit.work import PRODUCTS
from ipuopts.model.outline import Step
from ipuopts.model.placement import Seat
from ipuopts.rules.job import NO_RECOMPUTATION, RECOMPUTE_PIPELINE, Job
from ipuopts.sdk.aten import LOSSES, NORMS
from ipuopts.sdk.graph import CHECKPOINT, Op, Value
from ipuopts.sdk.layout import least_accumulation
from ipuopts.sdk.popart_keys import ENUMS

Kept = Literal["nothing", "stash", "checkpoints", "gradient inputs"]

_RECOMPUTE_ALL = ENUMS["RecomputationType"].index("RecomputeAll")
# Torch copies here, but PopART may only make a view.
_MAY_BE_VIEWS = frozenset(
    """_to_copy cat clone col2im constant_pad_nd flip im2col index index_select pixel_shuffle reflection_pad2d repeat
    replication_pad2d roll stack upsample_nearest1d upsample_nearest2d upsample_nearest3d""".split()
)


def kept_under(settings: Job) -> Kept:
    """Say which activations a config is sure to keep on chip."""
    is_on_chip = (settings.poptorch.get("location_activation") or {}).get("onChip", True)
    is_serialised = settings.popart.get("batchSerializationSettings.factor", 0) > 1
    if not settings.training or settings.phased or is_serialised or not is_on_chip:
        return "nothing"
    if settings.pipelining and not settings.implicit_pipelining:
        return "nothing"
    if settings.recomputation == NO_RECOMPUTATION:
        return "gradient inputs"
    if settings.pipelining:
        return "stash" if settings.recomputation == RECOMPUTE_PIPELINE else "nothing"
    return "checkpoints" if settings.recomputation == _RECOMPUTE_ALL else "nothing"


class Activations:
    """The data flow of a traced forward pass. `checkpoints` names modules, and adds to the model's own."""

    def __init__(self, steps: Sequence[Step], checkpoints: Collection[str], settings: Job) -> None:
        self._ops = {position: step.op for position, step in enumerate(steps) if step.op is not None}
        self.kept: Kept = kept_under(settings) if self._ops else "nothing"
        self._is_pipeline = bool(settings.pipelining)
        self._widest_float = 2 if (settings.config.precision or "").startswith("16") else 4
        self._values = {value.id: value for op in self._ops.values() for value in (*op.inputs, *op.outputs)}
        self._made_at = {value.id: position for position, op in self._ops.items() for value in op.outputs}
        self._checkpointed_at: dict[int, int] = {}  # by the value's id
        for position, step in enumerate(steps):
            if step.op is not None and step.op.name == CHECKPOINT:
                self._checkpointed_at[step.op.outputs[0].id] = position
            elif step.module in checkpoints:
                for result in step.results:
                    self._checkpointed_at.setdefault(result, position)
        self._read_by_gradient = {position: _read_by_gradient(self._ops[position]) for position in self._trained()}

    def on_each_ipu(self, seats: Sequence[Seat]) -> dict[int, int]:
        """Return the bytes that each IPU keeps."""
        groups = self._groups(seats) if self.kept != "nothing" else []
        kept: dict[int, int] = {}
        for number, (ipu, positions) in enumerate(groups):
            copies = self.copies(number, len(groups))
            kept[ipu] = kept.get(ipu, 0) + copies * self.bytes_of(positions, is_stashed=copies > 1)
        return kept

    def copies(self, stage: int, stages: int) -> int:
        """Return how many micro batches a stage keeps activations for."""
        return least_accumulation(stages - stage) if self._is_pipeline else 1

    def bytes_of(self, positions: Collection[int], is_stashed: bool) -> int:
        """Return what a stage of these steps keeps for one micro batch. A pipeline's last stage is not stashed."""
        reads = [(value, position) for position in positions for value in self._read_by_gradient.get(position, ())]
        values: Iterable[Value] = ()
        if self.kept == "gradient inputs":
            values = (value for value, _ in reads)
        elif self.kept == "stash" and is_stashed:
            values = self._recomputed_from(reads, set(positions))
        elif self.kept != "nothing":
            values = self._checkpoints_needed(reads, set(positions))
        sizes: dict[int, int] = {}
        for value in values:
            for storage, size in self._memory_of(value):
                sizes[storage] = max(size, sizes.get(storage, 0))
        return sum(sizes.values())

    def _trained(self) -> Iterator[int]:
        """Yield the positions of the ops that get a gradient. Without a loss in the trace, every output has one."""
        wanted = {value.id for op in self._ops.values() if op.name in LOSSES for value in op.outputs}
        has_loss = bool(wanted)
        for position, op in reversed(list(self._ops.items())):
            if any(value.requires_grad and (value.id in wanted or not has_loss) for value in op.outputs):
                wanted.update(value.id for value in op.inputs)
                yield position

    def _groups(self, seats: Sequence[Seat]) -> list[tuple[int, list[int]]]:
        """Return the IPU and the ops of each stage as PopART runs them, or without a pipeline, of each IPU."""
        by_seat: dict[Seat, list[int]] = {}
        for position, op in self._ops.items():
            if op.is_placed:
                seat = seats[position]
                by_seat.setdefault(seat if self._is_pipeline else Seat(0, seat.ipu), []).append(position)
        groups: list[tuple[int, list[int]]] = []
        for seat in sorted(by_seat):
            if not groups or groups[-1][0] != seat.ipu:
                groups.append((seat.ipu, []))
            groups[-1][1].extend(by_seat[seat])
        return groups

    def _recomputed_from(self, reads: Iterable[tuple[Value, int]], stage: Collection[int]) -> Iterator[Value]:
        """Go back from each value and the position that reads it, to the stage's inputs and checkpoints."""
        pending, recomputed = list(reads), set()
        while pending:
            value, reader = pending.pop()
            made_at = self._made_at.get(value.id, -1)
            if made_at not in stage or self._checkpointed_at.get(value.id, reader) < reader:
                yield value
            elif made_at not in recomputed and not _reads_only_shapes(self._ops[made_at]):
                recomputed.add(made_at)
                pending += [(source, made_at) for source in self._ops[made_at].inputs]

    def _checkpoints_needed(self, reads: Sequence[tuple[Value, int]], stage: Collection[int]) -> Iterator[Value]:
        """What follows the last checkpoint need not be recomputed, so only the ops before it count."""
        last = max((at for value, at in self._checkpointed_at.items() if self._made_at.get(value) in stage), default=-1)
        for value in self._recomputed_from([read for read in reads if read[1] < last], stage):
            if value.id in self._checkpointed_at:
                yield value

    def _memory_of(self, value: Value) -> Iterator[tuple[int, int]]:
        """Yield each storage that a value is sure to take, and how many bytes of it."""
        owner = self._values.get(value.storage, value)
        if value.kind == "constant" or owner.kind not in ("input", "activation"):
            return
        size = min(self._size(value), self._size(owner))
        maker = self._ops.get(self._made_at.get(owner.id, -1))
        if maker is None or maker.name not in _MAY_BE_VIEWS:
            yield owner.id, size
        elif value.elements >= owner.elements or len(maker.inputs) == 1:
            for source in maker.inputs:
                yield from ((storage, min(size, taken)) for storage, taken in self._memory_of(source))

    def _size(self, value: Value) -> int:
        return min(value.bytes, value.elements * self._widest_float) if "float" in value.dtype else value.bytes


def _read_by_gradient(op: Op) -> list[Value]:
    """Return the inputs that PopART's gradient of an op is known to read."""
    if op.name in PRODUCTS or op.name == "convolution":
        first = PRODUCTS.get(op.name, 0)
        left, right = op.inputs[first : first + 2]
        return [value for value, other in ((left, right), (right, left)) if other.requires_grad]
    if op.name == "embedding":
        return [op.inputs[1]]
    # A batch norm that does not train is a plain scale and shift.
    if any(norm in op.name for norm in NORMS) and op.arguments.get("training", "no_training" not in op.name):
        return [op.inputs[0]]
    return []


def _reads_only_shapes(op: Op) -> bool:
    return op.name.endswith("_like") or op.name.startswith("new_")
