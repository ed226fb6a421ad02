"""What `show`, `scale` and `diff` do, for a script or a notebook. None of it needs torch or the SDK."""

from __future__ import annotations

import os
from typing import Any, Sequence

from ipuopts.api import Source
from ipuopts.builder.building import preview_build
from ipuopts.builder.reporting import log, report, warn
from ipuopts.config import Config
from ipuopts.config.loading import Loader
from ipuopts.config.scaling import scaled_config, scaling_to
from ipuopts.diagnostics import ERROR, WARNING, ConfigError, Mode, Origin, errors_in, mode_named
from ipuopts.diff import comparing, ranks
from ipuopts.diff.comparing import Change
from ipuopts.diff.records import config_of
from ipuopts.files import reading_once
from ipuopts.report.overview import overview
from ipuopts.rules.run import examine, reading_problems
from ipuopts.sources.text import MOST_BYTES, ReadBytes


def describe(source: Source, mode: str | None = None, **overrides: Any) -> str:
    """Return what `ipuopts show` prints. What the compiler would refuse is a warning here, so that it can be seen."""
    config, chosen = _load(source, mode, overrides)
    build = preview_build(config, chosen)
    text = overview(config, build.examination, build.calls())
    report(found.replace(severity=WARNING) if found.severity == ERROR else found for found in build.diagnostics)
    return text


def scale(source: Source, ipus: int, mode: str | None = None, *, nearest: bool = False, **overrides: Any) -> Config:
    """Return the config for another number of IPUs, at the same global batch.

    Where no accumulation keeps that batch it raises `ConfigError`, or with `nearest` warns and takes the nearest.
    """
    if not isinstance(ipus, int) or isinstance(ipus, bool) or ipus < 1:
        raise ValueError(f"ipus must be a whole number from 1 up, not {ipus!r}")
    read_bytes = reading_once(MOST_BYTES + 1)
    config, chosen = _load(source, mode, overrides, read_bytes)
    scaling = scaling_to(config, chosen, ipus)
    if not scaling.is_exact and not nearest:
        fix = f"nearest=True, for {scaling.describe(scaling.choices[0])}"
        raise ConfigError.at(Origin("override"), "invalid-value", scaling.refusal(), "global_batch_size", fix)
    scaled = scaled_config(scaling, config, source, overrides, chosen if mode else None, read_bytes)
    report(examine(scaled, chosen).diagnostics)
    if not scaling.is_exact:
        warn(f"on {ipus} IPUs: {scaling.describe(scaling.choices[0])}")
    for reminder in scaling.reminders():
        log.info("%s", reminder)
    return scaled


def compare(old: Source, new: Source, mode: str | None = None, **overrides: Any) -> list[Change]:
    """Return what `ipuopts diff` lists for two sources or run folders. The overrides apply to both."""
    configs = [_load(config_of(source), mode, overrides)[0] for source in (old, new)]
    for config in configs:
        report(reading_problems(config))
    return comparing.compare(configs[0], configs[1], mode_named(mode) if mode else None)


def compare_ranks(
    folder: str | os.PathLike[str], mode: str | None = None, selected_ranks: Sequence[int] | None = None
) -> list[tuple[int, Change]]:
    """Return each rank's differences from the lowest in a run folder's latest launch, as (rank, change).

    It raises `ConfigError` if a rank saved nothing in that launch. With `selected_ranks`, only those are compared.
    """
    path = os.fsdecode(folder)
    if not os.path.isdir(path):
        raise ConfigError.at(Origin("source"), "source-not-found", f"there is no run folder {path}")
    comparison = ranks.compare_ranks(path, mode_named(mode) if mode else None, selected_ranks)
    if comparison.missing:
        message = f"rank {comparison.missing[0]} saved no options in the latest launch into {path}"
        raise ConfigError.at(Origin("source"), "source-not-found", message)
    return comparison.changes


def _load(
    source: Source, mode: str | None, overrides: dict[str, Any], read_bytes: ReadBytes | None = None
) -> tuple[Config, Mode]:
    wanted = mode_named(mode) if mode else None
    config = Loader.with_overrides(overrides, wanted, read_bytes).load(source)
    chosen = wanted or config.modes[0]
    report(errors_in(reading_problems(config) if chosen in config.modes else examine(config, chosen).diagnostics))
    return config, chosen
