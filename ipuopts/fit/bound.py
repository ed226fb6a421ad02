"""The lower bound on each IPU's memory, and the verdict."""

from __future__ import annotations

from typing import NamedTuple

from ipuopts.fit.costs import Load, total
from ipuopts.fit.target import Target, Verdict
from ipuopts.model.outline import Outline
from ipuopts.model.placement import stage_starts

LEFT_OUT = ("activations", "gradients in flight", "code", "exchange buffers", "module buffers")


class Bound(NamedTuple):
    """The least that each IPU of a replica must hold."""

    outline: Outline
    target: Target
    loads: list[Load]
    """One for each IPU."""
    is_placed: bool
    """False where nothing says where the stages start, so that the loads are an even spread."""

    @property
    def fullest(self) -> int:
        """The bytes of the fullest IPU."""
        return max(load.bytes for load in self.loads)

    @property
    def verdict(self) -> Verdict:
        return self.target.verdict_on(self.fullest)

    @property
    def assumptions(self) -> list[str]:
        target, lines = self.target, []
        if target.layout.key is None:
            lines.append("no layout is given, so the whole model is on one IPU")
        elif not self.is_placed:
            lines.append("the config does not say where stages start, so this is an even spread, which no split beats")
        if target.stated_chip is None:
            lines.append("no system or offline target names a chip, so it is a Mk2")
        floats = {tensor.element_bytes for tensor in self.outline.tensors() if tensor.is_float}
        precision = target.config.precision
        if precision and floats - {2 if precision == "16.16" else 4}:
            lines.append(f"precision is {precision} but the model has weights of another type, so the narrower counts")
        return [
            *lines,
            *target.costs.assumptions,
            "the forward pass uses every parameter, in the order that the model declares them",
        ]


def lower_bound(outline: Outline, target: Target) -> Bound:
    """Raises `ConfigError` if the layout does not match the model."""
    layout, costs = target.layout, target.costs
    starts = stage_starts(outline, target.config, layout)
    if starts is None:
        return Bound(outline, target, _evenly([costs.of(tensor) for tensor in outline.tensors()], layout.ipus), False)
    loads = [Load()] * layout.ipus
    for ipu, start, end in zip(layout.path, starts, [*starts[1:], len(outline.parts)]):
        loads[ipu] = total([loads[ipu], *map(costs.of, outline.tensors(start, end))])
    return Bound(outline, target, loads, True)


def _evenly(tensors: list[Load], ipus: int) -> list[Load]:
    """Share the tensors out as if they could be cut anywhere, except that some IPU must hold the largest whole."""
    whole, largest = total(tensors), max(tensors, key=lambda load: load.bytes, default=Load())
    alone = [largest] if ipus > 1 and largest.bytes * ipus > whole.bytes else []
    sharing = ipus - len(alone)
    # The odd bytes of each term go round in turn, so that no IPU ends above the rounded-up mean.
    columns, turn = [], 0
    for amount, taken in zip(whole, total(alone)):
        share, odd = divmod(amount - taken, sharing)
        columns.append([share + ((ipu - turn) % sharing < odd) for ipu in range(sharing)])
        turn += odd
    return [*alone, *(Load(*row) for row in zip(*columns))]
