"""Where a person would start a stage, and what keeps tied weights on one IPU."""

from __future__ import annotations

from collections import Counter
from typing import Iterator, NamedTuple, Sequence

from ipuopts.config import Config
from ipuopts.fit.placing import Subject
from ipuopts.model import names
from ipuopts.model.outline import Part, is_inside
from ipuopts.rules.bound.ops import multiply_adds


class Tie(NamedTuple):
    """The steps that read one parameter, by their positions."""

    early: list[int]
    """Those before the first block."""
    between: list[int]
    """Those between two blocks, in a module that can be pinned."""
    late: list[int]
    """Those after the last block."""
    inner: list[int]
    """All others."""

    @property
    def readers(self) -> list[int]:
        return sorted([*self.early, *self.between, *self.late, *self.inner])

    @property
    def goes_home(self) -> bool:
        """Whether its readers are best put on the first stage's IPU, as an embedding and a head are."""
        return not self.inner and sum(map(bool, (self.early, self.between, self.late))) > 1


def blocks_as_run(subject: Subject, config: Config) -> list[Part]:
    """Return the blocks of `layer_modules`, or else of all the model's lists, in order of execution."""
    outline = subject.outline
    listed = {name for blocks in outline.block_lists for name in blocks}
    blocks = names.selected(outline, config.layer_modules) or [part for part in outline.parts if part.name in listed]
    entered = _first_entries(subject)
    if all(block.identity in entered for block in blocks):
        return sorted(blocks, key=lambda block: entered[block.identity])
    return blocks


def stage_starts(subject: Subject, blocks: Sequence[Part], stages: int) -> list[Part]:
    """Return the modules that `pipeline_splits` may name, in order of execution.

    Those are the blocks and what stands beside them. Another module is opened only if it is too large for one stage,
    and a block only if there are too few places without.
    """
    sizes = _sizes(subject)
    whole = {block.identity for block in blocks}
    holders = {outer for block in blocks for outer in _outer_names(block.name)}
    large = {name for name, size in sizes.items() if size * stages > sizes[""]}
    closed = {name for name in large if any(is_inside(name, block) for block in whole)}
    for opened in (holders | (large - closed), holders | large, set(sizes)):
        starts = list(_starts(subject, opened | {""}))
        if len(starts) >= stages - 1:
            break
    return starts


def _sizes(subject: Subject) -> Counter[str]:
    """Return the multiply-adds inside each module, or if there are none, the parameters."""
    own: Counter[str] = Counter()
    for step, op in zip(subject.steps, subject.trace.ops):
        own[step.module] += multiply_adds(op)
    if not any(own.values()):
        own.update({part.name: sum(tensor.elements for tensor in part.tensors) for part in subject.outline.parts})
    sizes: Counter[str] = Counter()
    for name, size in own.items():
        sizes.update(dict.fromkeys({name, *_outer_names(name)}, size))
    return sizes


def _outer_names(name: str) -> list[str]:
    words = name.split(".")
    return [".".join(words[:length]) for length in range(len(words))]


def _starts(subject: Subject, opened: set[str]) -> Iterator[Part]:
    """Yield, for each gap between two uses of parameters, the outermost module that starts with the second."""
    parts = {part.name: part for part in subject.outline.parts}
    calls = Counter(step.module for step in subject.steps if step.kind == "enter")
    entered: list[str] = []  # since parameters were last read, and still running
    has_begun = False
    for step in subject.steps:
        if step.kind == "enter" and calls[step.module] == 1 and opened.issuperset(_outer_names(step.module)):
            entered.append(step.module)
        elif step.kind == "leave" and step.module in entered:
            entered.remove(step.module)
        elif step.parameters:
            if entered and has_begun:
                yield parts[entered[0]]
            entered, has_begun = [], True


def ties(subject: Subject, blocks: Sequence[Part]) -> list[Tie]:
    """Return the readers of each parameter that has several."""
    whole = {block.identity for block in blocks}
    holders = {outer for block in blocks for outer in _outer_names(block.name)}
    edges = [position for position, step in enumerate(subject.steps) if step.module in whole and step.kind != "compute"]
    if not edges:  # then the first and the last use of parameters stand for the embedding and the head
        readers = [position for position, step in enumerate(subject.steps) if step.parameters]
        modules = [subject.steps[position].module for position in readers]
        edges = [at for at, module in zip(readers, modules) if module not in (modules[0], modules[-1])]
        holders = {step.module for step in subject.steps}
    found: dict[str, Tie] = {}
    depth = 0
    for position, step in enumerate(subject.steps):
        if step.module in whole:
            depth += {"enter": 1, "leave": -1}.get(step.kind, 0)
        for name in step.parameters:
            tie = found.setdefault(name, Tie([], [], [], []))
            if edges and position < edges[0]:
                tie.early.append(position)
            elif edges and position > edges[-1]:
                tie.late.append(position)
            elif depth or step.module in holders:
                tie.inner.append(position)
            else:
                tie.between.append(position)
    return [tie for tie in found.values() if len(tie.readers) > 1]


def _first_entries(subject: Subject) -> dict[str, int]:
    return {
        step.module: position for position, step in reversed(list(enumerate(subject.steps))) if step.kind == "enter"
    }
