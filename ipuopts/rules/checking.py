"""The static check of any number of sources: every entry, each mode, and each finding once."""

from __future__ import annotations

import os
from typing import Any, Iterator

from ipuopts.config import Config
from ipuopts.config.finding import Unrelated, configs_found, configs_named, files_in
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import ERROR, INFERENCE, TRAIN, ConfigError, Diagnostic, Mode
from ipuopts.rules.assembling import blank_config, job_of
from ipuopts.rules.job import Context
from ipuopts.rules.run import examine, identity, once_each, reading_problems, unknown_keys
from ipuopts.sdk.settings import Settings, is_options
from ipuopts.sources.presets import preset_path


class Checker:
    """Collects the findings of every source that it is given. `mode` is the only one to check, if any.

    With `skips_unrelated`, a file that is named is treated like one found in a folder: another tool's is skipped.
    """

    def __init__(self, loader: Loader, mode: Mode | None = None, skips_unrelated: bool = False) -> None:
        self._loader, self.mode, self._skips_unrelated = loader, mode, skips_unrelated
        self._found: list[Diagnostic] = []
        self.results: dict[tuple[str | None, Mode | None], list[Diagnostic]] = {}  # by config and mode
        self.missing_facts: dict[str, set[str | None]] = {}  # absent fact: the configs whose checks wanted it
        self.skipped: list[str] = []

    @property
    def diagnostics(self) -> list[Diagnostic]:
        files = {file: rank for rank, file in enumerate(dict.fromkeys(found.file for found in self._found))}
        return sorted(once_each(self._found), key=lambda d: (files[d.file], d.line is None, d.line or 0, d.column or 0))

    def check(self, source: object) -> None:
        """Check a folder, a file, an entry, a preset, an object, or options that were built by hand."""
        if is_options(source):
            return self._check_options(Settings.of(source))
        for configs in self.configs_in(source):
            for config in configs:
                for mode in self.modes_of(config):
                    self._record(config.name, mode, self.findings_of(config, mode))
            self._found += unknown_keys(*configs)

    def findings_of(self, config: Config, mode: Mode) -> list[Diagnostic]:
        """Check one mode of one config."""
        examination = examine(config, mode)
        for fact in examination.job.missing_facts:
            self.missing_facts.setdefault(fact, set()).add(config.name)
        return examination.diagnostics

    def modes_of(self, config: Config) -> tuple[Mode, ...]:
        return (self.mode,) if self.mode else config.modes

    def configs_in(self, source: Any) -> Iterator[list[Config]]:
        """Yield the configs of each file that a source stands for. What cannot be opened becomes a diagnostic."""
        is_path = isinstance(source, (str, os.PathLike))
        is_folder = is_path and os.path.isdir(source) and not (isinstance(source, str) and preset_path(source))
        holds_a_config = False
        for item in files_in(os.fsdecode(source)) if is_folder else [source]:
            try:
                if is_folder or (self._skips_unrelated and is_path and os.path.isfile(item)):
                    configs = self._serving(configs_found(self._loader, os.fsdecode(item)))
                else:
                    configs = configs_named(self._loader, item) if is_path else [self._loader.load(item)]
                    configs = self._serving(configs) if len(configs) > 1 else configs
            except Unrelated as reason:
                self.skipped.append(f"{item} ({reason})")
                continue
            except ConfigError as error:
                self._record(os.fsdecode(item) if is_path else None, None, error.diagnostics)
            else:
                yield configs
            holds_a_config = True
        if is_folder and not holds_a_config:
            name = os.fsdecode(source)
            self._record(name, None, [Diagnostic("source-not-found", ERROR, f"{name} holds no IPU config")])

    def _serving(self, configs: list[Config]) -> list[Config]:
        """Skip the configs that are not for the mode that was asked for. What they lose in reading still counts."""
        others = [config for config in configs if self.mode is not None and self.mode not in config.modes]
        for config in others:
            self.skipped.append(f"{config.name} (not for {self.mode})")
            self._found += reading_problems(config)
        return [config for config in configs if self.mode is None or self.mode in config.modes]

    def _check_options(self, settings: Settings) -> None:
        """With no mode, accumulation means training; otherwise only what holds in both modes is reported."""
        accumulates = settings.poptorch["gradient_accumulation"] != 1
        runs = []
        possible: tuple[Mode, ...] = (TRAIN,) if accumulates else (TRAIN, INFERENCE)
        for mode in (self.mode,) if self.mode else possible:
            config = self._loader.load(blank_config(mode))
            overridden = job_of(config, mode, Context(settings)).plan.settings
            runs.append((mode, examine(config, mode, Context(overridden, by_hand=True)).diagnostics))
        in_all = set.intersection(*({identity(found) for found in run} for _, run in runs))
        for mode, diagnostics in runs:
            self._record(None, mode, [found for found in diagnostics if identity(found) in in_all])

    def _record(self, name: str | None, mode: Mode | None, diagnostics: list[Diagnostic]) -> None:
        self.results[name, mode] = diagnostics
        self._found += diagnostics
