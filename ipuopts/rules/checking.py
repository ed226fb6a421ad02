"""The static check of any number of sources: every entry, each mode, and each finding once."""

from __future__ import annotations

import os
from typing import Any, Iterator

from ipuopts.config import Config
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import ERROR, INFERENCE, TRAIN, ConfigError, Diagnostic, Mode
from ipuopts.rules.job import Context, blank_config, job_of
from ipuopts.rules.run import examine, identity, once_each, reading_problems, unknown_keys
from ipuopts.sdk.settings import Settings, is_options
from ipuopts.sources.documents import Document
from ipuopts.sources.presets import preset_path
from ipuopts.sources.relevance import Unrelated
from ipuopts.sources.sniffing import looks_like_a_config, other_tool_of
from ipuopts.sources.syntaxes import SUFFIXES
from ipuopts.sources.unread import failing_unread, is_unread

_SKIPPED_FOLDERS = ("node_modules", "__pycache__", "site-packages")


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
            self._merge(unknown_keys(*configs))

    def findings_of(self, config: Config, mode: Mode) -> list[Diagnostic]:
        """Check one mode of one config."""
        examination = examine(config, mode)
        for fact in examination.job.missing_facts:
            self.missing_facts.setdefault(fact, set()).add(config.name)
        return failing_unread(examination.diagnostics)

    def modes_of(self, config: Config) -> tuple[Mode, ...]:
        return (self.mode,) if self.mode else config.modes

    def configs_in(self, source: Any) -> Iterator[list[Config]]:
        """Yield the configs of each file that a source stands for. What cannot be opened becomes a diagnostic."""
        is_path = isinstance(source, (str, os.PathLike))
        is_folder = is_path and os.path.isdir(source) and not (isinstance(source, str) and preset_path(source))
        count = len(self.results)
        found = False
        for item in _files_in(os.fsdecode(source)) if is_folder else [source]:
            may_be_unrelated = is_folder or (self._skips_unrelated and is_path and os.path.isfile(item))
            tool = other_tool_of(item) if may_be_unrelated else None
            if tool:
                self.skipped.append(f"{item} (for {tool})")
                continue
            try:
                configs = self._open(item, may_be_unrelated) if is_path else [self._loader.load(item)]
            except ConfigError as error:
                if may_be_unrelated and _is_unrelated(item, error):
                    self.skipped.append(f"{item} (no IPU option)")
                else:
                    self._record(os.fsdecode(item) if is_path else None, None, error.diagnostics)
                continue
            found = True
            yield configs
        if is_folder and not found and len(self.results) == count:
            name = os.fsdecode(source)
            self._record(name, None, [Diagnostic("source-not-found", ERROR, f"{name} holds no IPU config")])

    def _open(self, reference: Any, is_in_folder: bool) -> list[Config]:
        document, entry = self._loader.open(reference, is_in_folder)
        if entry is not None or document.preset or (len(document.entries) == 1 and not is_in_folder):
            return [self._loader.entry(document, document.pick(entry, document.origin))]
        return [config for name in self._loader.configs_of(document) for config in self._serving(document, name)]

    def _serving(self, document: Document, entry: str | None) -> list[Config]:
        config = self._loader.entry(document, entry)
        if self.mode is None or self.mode in config.modes:
            return [config]
        self.skipped.append(f"{config.name} (not for {self.mode})")
        self._merge(failing_unread(reading_problems(config)))
        return []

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
        self._merge(diagnostics)

    def _merge(self, diagnostics: list[Diagnostic]) -> None:
        self._found += diagnostics


def _is_unrelated(path: str, error: ConfigError) -> bool:
    """Say whether a file that could not be opened is some other tool's."""
    if any(map(is_unread, error.diagnostics)):
        return False
    return isinstance(error, Unrelated) or not looks_like_a_config(path)


def _files_in(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _SKIPPED_FOLDERS)
        if "pyvenv.cfg" in files:
            folders.clear()
        for name in sorted(files):
            path = os.path.join(parent, name)
            if name.lower().endswith(SUFFIXES) and not name.startswith(".") and os.path.isfile(path):
                yield path
