"""What one mode of a config decides before any module is placed: the chip, the layout and a parameter's cost."""

from __future__ import annotations

from typing import Any, Literal, Mapping, NamedTuple

from ipuopts.config import Config
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import Diagnostic, Mode
from ipuopts.fit.costs import Costs, costs_of
from ipuopts.rules.job import Job
from ipuopts.rules.run import examine
from ipuopts.sdk.hardware import BYTES_PER_TILE, SYSTEMS, TILES
from ipuopts.sdk.layout import Layout

Verdict = Literal["cannot-fit", "not-ruled-out"]
CANNOT_FIT: Verdict = "cannot-fit"
NOT_RULED_OUT: Verdict = "not-ruled-out"
MK2, C600 = 2, 21
CHIP_NAMES = {1: "Mk1", MK2: "Mk2", C600: "C600"}


class Target(NamedTuple):
    """One mode of a config, as the memory bound reads it."""

    settings: Job
    mode: Mode
    diagnostics: list[Diagnostic]
    """What `check` finds in the config."""
    costs: Costs
    stated_chip: int | None
    """The IPU version that the config names, if it names one."""

    @property
    def config(self) -> Config:
        """The config of this mode."""
        return self.settings.config

    @property
    def layout(self) -> Layout:
        return self.settings.layout

    @property
    def chip(self) -> int:
        return self.stated_chip or MK2

    @property
    def capacity(self) -> int:
        """The bytes of SRAM on one IPU."""
        return TILES[self.chip] * BYTES_PER_TILE[self.chip]

    def changed(self, overrides: Mapping[str, Any]) -> Target:
        """Return the target of this mode's config with some overrides."""
        return target_of(Loader.with_overrides(dict(overrides)).load(self.config), self.mode)

    def verdict_on(self, fullest: int) -> Verdict:
        """Judge the bytes of the fullest IPU."""
        return CANNOT_FIT if fullest > self.capacity else NOT_RULED_OUT


def target_of(config: Config, mode: Mode) -> Target:
    """Check one mode of a config, and read from it what the bound needs."""
    examination = examine(config, mode)
    settings = examination.job
    return Target(settings, mode, list(examination.diagnostics), costs_of(settings), _stated_chip(settings))


def _stated_chip(settings: Job) -> int | None:
    """The offline version decides where it is compiled for, and otherwise yields to the system."""
    offline = settings.given.get("offline_target_ipu_version")
    system = SYSTEMS[settings.given["system"]][1] if "system" in settings.given else None
    chips = (offline, system) if settings.offline else (system, offline)
    return next((chip for chip in chips if chip in TILES), None)
