"""The user's files as they would be after some edits, and what the configs in them then say."""

from __future__ import annotations

import bisect
import dataclasses
import os
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Mapping, NamedTuple

from ipuopts.config import Config
from ipuopts.config.internal import provenance_of, start_of
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import ERROR, NOTE, ConfigError, Diagnostic, Mode, Origin
from ipuopts.fix.file_text import Position, TextEdit, edited
from ipuopts.fix.heirs import possible_heirs
from ipuopts.options.meta import NATIVE
from ipuopts.rules.assembling import job_of
from ipuopts.rules.checking import Checker
from ipuopts.rules.job import Job
from ipuopts.rules.run import run_rules
from ipuopts.sources.presets import FOLDER as PRESET_FOLDER


class Checked(NamedTuple):
    """One config, and what the rules make of it in each mode that it serves."""

    config: Config
    jobs: dict[Mode, Job]
    """The same object for as long as no edit changes what the config says."""
    faults: list[Diagnostic]
    """Its errors and warnings. Their positions may be those before an edit."""

    @property
    def badness(self) -> tuple[int, int, int]:
        """What every fix must lower, so that fixing ends: what cannot be read counts first, then errors."""
        unread = [one for one in self.faults if one.mode is None]
        return len(unread), sum(one.severity == ERROR for one in self.faults), len(self.faults)


class ConfigFile(NamedTuple):
    """Every config of one file, whether or not it was asked about, since an edit can reach them all."""

    configs: dict[str, Checked]
    reads: frozenset[str]
    """The real paths of the files that they were read from."""


class Entry(NamedTuple):
    """The stretch of a file from the start of one config to that of the next."""

    real_path: str
    start: Position


@dataclasses.dataclass(frozen=True, eq=False)
class Workspace:
    """It never changes: `with_edits` returns another, so that a failed edit is simply forgotten."""

    overrides: Mapping[str, Any]
    mode: Mode | None
    asked: dict[str, list[str]]
    """For each file that may be edited, by the path that the user gave: the names of the configs to fix."""
    contents: dict[str, bytes]
    """Those files, by real path."""
    files: dict[str, ConfigFile]
    """Those files, and the others that build on them."""
    real_path: Callable[[str], str]
    """Gives one path for all the links to a file."""
    sees_every_heir: bool = True
    """False if the project is too large to search for those others."""

    @cached_property
    def configs(self) -> dict[str, Checked]:
        """Every config by name, with the base files and entries first, as their fixes can mend the others."""
        everything = [(file, checked) for file in self.files.values() for checked in file.configs.values()]
        everything.sort(key=lambda pair: (len(pair[0].reads), not provenance_of(pair[1].config).is_base))
        return {str(checked.config.name): checked for _, checked in everything}

    def content_of(self, path: str | None) -> bytes | None:
        """Return a file's bytes, or None if it is not one that may be edited."""
        return self.contents.get(self.real_path(path)) if path else None

    def is_ours_alone(self, config: Config) -> bool:
        """Say whether keys may come and go. Another program that reads the file would not know our names."""
        return provenance_of(config).dialect == NATIVE and not {"extends", "key_map"} & set(self.overrides)

    def entry_at(self, place: Origin | Diagnostic) -> Entry:
        """Return the entry in which a value or a finding stands."""
        at = Entry(self.real_path(place.file) if place.file else "", position_of(place))
        before = self._entries[bisect.bisect_right(self._entries, at) - 1]
        return before if before.real_path == at.real_path else Entry(at.real_path, Position(0, 0))

    def entry_of(self, name: str) -> Entry:
        return self.entry_at(start_of(self.configs[name].config))

    def lineage(self, name: str) -> set[Entry]:
        """Return a config's own entry, and those that it has a value or a problem from."""
        config = self.configs[name].config
        places: list[Origin | Diagnostic] = [*map(config.origin, config.given), *config.diagnostics]
        return {self.entry_of(name), *(self.entry_at(place) for place in places if place.file)}

    @cached_property
    def _entries(self) -> list[Entry]:
        starts = [start_of(checked.config) for checked in self.configs.values()]
        entries = {Entry(self.real_path(start.file), position_of(start)) for start in starts if start.file}
        return sorted({Entry("", Position(0, 0)), *entries})

    def with_edits(self, edits: Mapping[str, Iterable[TextEdit]]) -> Workspace:
        """Edit files, which are named by their real paths. Each file that this reaches is read again, once."""
        contents = {path: edited(self.contents[path], of_file) for path, of_file in edits.items()}
        changed = dataclasses.replace(self, contents={**self.contents, **contents})
        reread = {path: changed.read(path) for path, file in self.files.items() if not file.reads.isdisjoint(edits)}
        return dataclasses.replace(changed, files={**self.files, **reread})

    def read(self, path: str) -> ConfigFile:
        reads = set()

        def read_bytes(name: str) -> bytes:
            reads.add(self.real_path(name))
            data = self.content_of(name)
            return Path(name).read_bytes() if data is None else data

        loader = Loader(self.overrides, self.mode, read_bytes)
        known = self.files[path].configs if path in self.files else {}
        loaded = _load(loader, path, self.asked.get(path, []))
        return ConfigFile({name: _checked(config, known.get(name)) for name, config in loaded}, frozenset(reads))


def position_of(place: Origin | Diagnostic) -> Position:
    return Position(place.line or 1, place.column or 1)


def open_workspace(sources: Iterable[str], overrides: Mapping[str, Any], mode: Mode | None) -> Workspace:
    """Open the files of these sources. A preset is never the user's to edit, even if it is named by its path."""
    checker = Checker(Loader(overrides, mode), mode)
    files = [source for source in sources if not _is_stream(source)]
    asked: dict[str, list[str]] = {}
    for config in [config for source in files for configs in checker.configs_in(source) for config in configs]:
        path = start_of(config).file
        if path and os.path.isfile(path) and Path(PRESET_FOLDER).resolve() not in Path(path).resolve().parents:
            asked.setdefault(path, []).append(str(config.name))
    real_path = _one_path_per_file()
    contents = {real_path(path): Path(path).read_bytes() for path in asked}
    workspace = Workspace(overrides, mode, asked, contents, {}, real_path)
    read = {path: workspace.read(path) for path in asked}
    has_faults = any(checked.faults for file in read.values() for checked in file.configs.values())
    heirs = possible_heirs(contents, real_path) if has_faults else []
    others = {path: workspace.read(path) for path in heirs or ()}
    read.update({path: file for path, file in others.items() if not file.reads.isdisjoint(contents)})
    return dataclasses.replace(workspace, files=read, sees_every_heir=heirs is not None)


def _one_path_per_file() -> Callable[[str], str]:
    """Return `os.path.realpath`, extended to hard links: the first that is asked about stands for them all."""
    firsts: dict[tuple[int, int], str] = {}

    @lru_cache(maxsize=None)
    def real_path(path: str) -> str:
        path = os.path.realpath(path)
        status = os.stat(path) if os.path.isfile(path) else None
        return firsts.setdefault((status.st_dev, status.st_ino), path) if status and status.st_nlink > 1 else path

    return real_path


def _is_stream(source: str) -> bool:
    """A pipe can be read only once, and that reading is the check's."""
    paths = (source, source.rpartition(":")[0])
    return any(os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)) for path in paths)


def _load(loader: Loader, path: str, names: list[str]) -> Iterator[tuple[str, Config]]:
    """Yield the file's entries, and any other map of it that was named as `FILE:dotted.path`."""
    entries = {str(config.name): config for configs in Checker(loader).configs_in(path) for config in configs}
    yield from entries.items()
    for name in names:
        if name not in entries:
            try:
                yield name, loader.load(name)
            except ConfigError:  # the edit broke the file, which shows in the config's absence
                continue


def _checked(config: Config, earlier: Checked | None) -> Checked:
    problems = [one.message for one in config.diagnostics]
    if earlier and config == earlier.config and problems == [one.message for one in earlier.config.diagnostics]:
        return earlier._replace(config=config)
    jobs = {mode: job_of(config, mode) for mode in config.modes}
    faults = [one for job in jobs.values() for one in run_rules(job) if one.severity != NOTE]
    return Checked(config, jobs, list(dict.fromkeys(faults)))
