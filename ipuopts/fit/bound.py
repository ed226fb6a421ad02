"""The lower bound on each IPU's memory, and the verdict."""

from __future__ import annotations

from ipuopts.checker.effective import EffectiveSettings
from ipuopts.checker.examine import examine
from ipuopts.config import Config
from ipuopts.diagnostics import Mode
from ipuopts.fit.costs import Costs, Load, total
from ipuopts.model.outline import Outline
from ipuopts.model.placement import stage_starts
from ipuopts.sdk.hardware import BYTES_PER_TILE, SYSTEMS, TILES

CANNOT_FIT, NOT_RULED_OUT = "cannot-fit", "not-ruled-out"
LEFT_OUT = ("activations", "gradients in flight", "code", "exchange buffers", "module buffers")
CHIP_NAMES = {1: "Mk1", 2: "Mk2", 21: "C600"}


class Target:
    """What one mode of a config decides before any module is placed. `config` is that mode's own."""

    def __init__(self, source: Config, mode: Mode) -> None:
        examination = examine(source, mode)
        self.config, self.mode, self.diagnostics = examination.config, mode, examination.diagnostics
        self.settings, self.layout = examination.settings, examination.settings.layout
        self.costs = Costs(self.settings)
        self.stated_chip = _stated_chip(self.settings)
        self.chip = self.stated_chip or 2
        self.capacity = TILES[self.chip] * BYTES_PER_TILE[self.chip]

    def verdict_on(self, fullest: int) -> str:
        return CANNOT_FIT if fullest > self.capacity else NOT_RULED_OUT


def _stated_chip(settings: EffectiveSettings) -> int | None:
    """The offline version decides where it is compiled for, and otherwise yields to the system."""
    offline = settings.given.get("offline_target_ipu_version")
    system = SYSTEMS[settings.given["system"]][1] if "system" in settings.given else None
    return next(
        (chip for chip in ((offline, system) if settings.offline else (system, offline)) if chip in TILES), None
    )


class Bound:
    """`loads` has one item for each IPU of a replica. Raises `ConfigError` if the layout does not match the model."""

    def __init__(self, outline: Outline, target: Target) -> None:
        self.outline, self.target = outline, target
        layout, costs = target.layout, target.costs
        starts = stage_starts(outline, target.config, layout)
        self.is_placed = starts is not None
        if starts is None:
            self.loads = _evenly([costs.of(tensor) for tensor in outline.tensors()], layout.ipus)
        else:
            self.loads = [Load()] * layout.ipus
            for ipu, start, end in zip(layout.path, starts, [*starts[1:], len(outline.parts)]):
                self.loads[ipu] = total([self.loads[ipu], *map(costs.of, outline.tensors(start, end))])
        self.fullest = max(load.bytes for load in self.loads)
        self.verdict = target.verdict_on(self.fullest)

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
