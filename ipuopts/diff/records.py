"""What each rank saves in a run folder, and which of those records belong to the latest launch."""

from __future__ import annotations

import json
import os
import re
from typing import Any, NamedTuple

from ipuopts.diagnostics import MODES, ConfigError, Mode, Origin
from ipuopts.sources.presets import preset_path

CONFIG_FILE = "config.yaml"
_MOST_PROCESSES = 65536
_BEFORE_LAUNCHES = "unnumbered"  # the job of a record that names none, which no later launch joins


class RankRecord(NamedTuple):
    """One `rank-N.MODE.json`, or a later `rank-N.MODE.LAUNCH.json`."""

    path: str
    rank: int
    processes: int
    launch: int
    """Counts the launches of one mode into the folder, from 1."""
    job: str | None
    """What all ranks of that launch had in common, if their launcher gave them anything."""
    data: dict[str, Any]


class Folder(NamedTuple):
    """The records of one mode in a run folder."""

    records: list[RankRecord]
    unreadable: dict[int, ConfigError]
    """By rank, a file that has a record's name and is none."""

    def latest(self) -> dict[int, RankRecord]:
        """Return the records of the latest launch, by rank."""
        if not self.records:
            return {}
        first = min(self.records, key=lambda record: (-record.launch, record.rank))
        return {
            record.rank: record
            for record in self.records
            if (record.launch, record.job, record.processes) == (first.launch, first.job, first.processes)
        }


def read_folder(folder: str, mode: Mode) -> Folder:
    """Read every record of one mode."""
    found = Folder([], {})
    for name in sorted(os.listdir(folder)):
        match = re.fullmatch(rf"rank-(\d+)\.{mode}(\.\d+)?\.json", name)
        if match:
            try:
                found.records.append(_read(os.path.join(folder, name), int(match[1])))
            except ConfigError as error:
                found.unreadable[int(match[1])] = error
    return found


def config_of(source: Any) -> Any:
    """Return a source as it is, but for a run folder the config of its latest launch: of training, if it trained."""
    if not isinstance(source, (str, os.PathLike)) or not os.path.isdir(source):
        return source
    if isinstance(source, str) and preset_path(source):
        return source
    folder = os.fsdecode(source)
    for mode in MODES:
        first_rank = [record for record in read_folder(folder, mode).records if record.rank == 0]
        if first_rank:
            name = max(first_rank, key=lambda record: record.launch).data.get("config_file", CONFIG_FILE)
            return os.path.join(folder, os.path.basename(str(name)))
    return os.path.join(folder, CONFIG_FILE)


def _read(path: str, rank: int) -> RankRecord:
    try:
        with open(path, encoding="utf-8") as file:
            data = dict(json.load(file))
        if not 0 < data["processes"] <= _MOST_PROCESSES:
            raise ValueError("its count of processes is out of range")
        data.update(config=dict(data["config"]), options=dict(data["options"]))
        job = data.get("job", _BEFORE_LAUNCHES)
        return RankRecord(path, rank, int(data["processes"]), int(data.get("launch", 1)), job, data)
    except (OSError, ValueError, KeyError, TypeError, RecursionError, OverflowError) as error:
        raise ConfigError.at(Origin("file", path), "invalid-syntax", f"not a rank's saved options: {error!r}") from None
