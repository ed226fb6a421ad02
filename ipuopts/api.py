"""The public functions that need neither torch nor the SDK."""

from __future__ import annotations

import logging
import os
from typing import Any, Iterable, Mapping, Sequence, Union

from ipuopts.building import prepare_build, preview_build, unused_overrides
from ipuopts.config import Config, allow_in_torch_load
from ipuopts.config.loading import Loader, from_settings
from ipuopts.config.scaling import scaled_config, scaling_to
from ipuopts.diagnostics import (
    ERROR,
    INFERENCE,
    TRAIN,
    ConfigError,
    Diagnostic,
    Mode,
    Origin,
    as_warnings,
    errors_in,
    mode_named,
)
from ipuopts.diff import comparing, ranks
from ipuopts.diff.comparing import Change
from ipuopts.diff.records import config_of
from ipuopts.files import reading_once
from ipuopts.redaction import hides_a_secret
from ipuopts.report.export import complete, dump_yaml
from ipuopts.report.overview import overview
from ipuopts.reporting import log, report, warn
from ipuopts.rules.checking import Checker
from ipuopts.rules.run import check_job, examine, reading_problems
from ipuopts.sdk.settings import Settings, is_options
from ipuopts.sources.text import MOST_BYTES, ReadBytes
from ipuopts.wording import printable

# A path, a preset's name, a Config, a Mapping, a Namespace, or any other object whose attributes are options.
Source = Union[str, "os.PathLike[str]", Config, Mapping[str, Any], object]


def build_train_options(source: Source, opts: Any = None, *, backend: str = "auto", **overrides: Any) -> Any:
    """Check the config, then return `poptorch.Options` for training. Given `opts`, it adds to them."""
    return _build(source, TRAIN, opts, backend, overrides)


def build_inference_options(source: Source, opts: Any = None, *, backend: str = "auto", **overrides: Any) -> Any:
    """The same for inference or validation. It leaves torch's global RNG as it was."""
    return _build(source, INFERENCE, opts, backend, overrides)


def _build(source: Source, mode: Mode, opts: Any, backend: str, overrides: dict[str, Any]) -> Any:
    config = Loader(overrides, mode).load(source)  # load
    build = prepare_build(config, mode, opts, backend, wants_notes=log.isEnabledFor(logging.INFO))  # mode and plan
    found = check_job(build.job) + unused_overrides(config, overrides)  # check
    build.report(_not_yet_reported(source, found))
    return build.apply()  # apply


def load(source: Source, **overrides: Any) -> Config:
    """Read a Namespace, Mapping, Config, path or preset name. Raises `ConfigError` for what cannot be read."""
    config = Loader(overrides).load(source)
    report(_not_yet_reported(source, reading_problems(config)))
    for key, value in {**config.given, **config.extra}.items():
        if hides_a_secret(value):
            warn(printable(f"{config.origin(key)}: {key} held a secret, which was not saved: give it again"))
    allow_in_torch_load()
    return config


def check(source_or_options: Source, mode: str | None = None, **overrides: Any) -> list[Diagnostic]:
    """Return all that is wrong with a source, a folder, or options built by hand. A bad config never raises."""
    wanted = None if mode is None else mode_named(mode)
    checker = Checker(Loader(overrides, wanted), wanted)
    checker.check(source_or_options)
    return checker.diagnostics


def dump(source: Source) -> str:
    """Return a source as complete YAML, less its secrets. It loads to the same options with no other file at hand."""
    return dump_yaml(complete(load(source)))


def from_options(options: Any, mode: str, **facts: Any) -> Config:
    """Return the config of real or offline options, or of their `toDict()`. `facts` add what options do not hold."""
    if not is_options(options):
        raise TypeError(f"from_options takes an Options or its toDict(), not {type(options).__name__}")
    config = from_settings(Settings.of(options), mode_named(mode), facts)
    report(reading_problems(config))
    return config


def describe(source: Source, mode: str | None = None, **overrides: Any) -> str:
    """Return what `ipuopts show` prints. What the compiler would refuse is a warning here, so that it can be seen."""
    config, chosen = _load_in_mode(source, mode, overrides)
    build = preview_build(config, chosen)
    text = overview(config, build.examination, build.calls())
    report(as_warnings(build.diagnostics))
    return text


def scale(source: Source, ipus: int, mode: str | None = None, *, nearest: bool = False, **overrides: Any) -> Config:
    """Return the config for another number of IPUs, at the same global batch.

    Where no accumulation keeps that batch it raises `ConfigError`, or with `nearest` warns and takes the nearest.
    """
    if not isinstance(ipus, int) or isinstance(ipus, bool) or ipus < 1:
        raise ValueError(f"ipus must be a whole number from 1 up, not {ipus!r}")
    read_bytes = reading_once(MOST_BYTES + 1)
    config, chosen = _load_in_mode(source, mode, overrides, read_bytes)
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
    configs = [_load_in_mode(config_of(source), mode, overrides)[0] for source in (old, new)]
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


def _load_in_mode(
    source: Source, mode: str | None, overrides: dict[str, Any], read_bytes: ReadBytes | None = None
) -> tuple[Config, Mode]:
    wanted = mode_named(mode) if mode else None
    config = Loader(overrides, wanted, read_bytes).load(source)
    chosen = wanted or config.modes[0]
    report(errors_in(reading_problems(config) if chosen in config.modes else examine(config, chosen).diagnostics))
    return config, chosen


def _not_yet_reported(source: Source, diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Whoever loaded a Config has had its warnings."""
    known = list(reading_problems(source)) if isinstance(source, Config) else []
    return [found for found in diagnostics if found.severity == ERROR or found not in known]
