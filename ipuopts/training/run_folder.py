"""Save a run's folder: the complete config, and what each rank built from it.

Nothing in the folder is lost. A name that holds something else stays as it is, and the new file takes a number:

    config.yaml    rank-0.train.json      the first launch, and any later one that is the same
    config.2.yaml  rank-0.train.2.json    the second launch, with lr=0.5

The ranks cannot talk to each other yet, so each works out from the folder which launch it belongs to.
"""

from __future__ import annotations

import itertools
import json
import os
import re
from typing import Any, NamedTuple

import yaml

from ipuopts.config.launch import Launch, job_identity
from ipuopts.diagnostics import TRAIN, ConfigError, Mode, Origin
from ipuopts.diff.records import CONFIG_FILE, RankRecord, read_folder
from ipuopts.files import create_atomically, write_atomically
from ipuopts.options.meta import FORMAT_VERSION
from ipuopts.redaction import without_secrets
from ipuopts.report.export import dump_yaml, options_data
from ipuopts.training.resuming import Note


class Saved(NamedTuple):
    """Where a process's records are."""

    config: str | None
    """None on every rank but the first."""
    options: str
    beside: str | None
    """The file that has the config's usual name and holds something else, if there is one."""


def save(folder: str, data: dict[str, Any], note: Note, mode: Mode, launch: Launch, options: Any) -> Saved:
    """Save this process's records. `data` is the complete config, without its secrets."""
    try:
        os.makedirs(folder, exist_ok=True)
        return _save(folder, data, note, mode, launch, options)
    except OSError as error:
        message = f"cannot save the run in {folder}: {error.strerror}"
        raise ConfigError.at(Origin("run_dir"), "invalid-value", message, "run_dir") from error


def _save(folder: str, data: dict[str, Any], note: Note, mode: Mode, launch: Launch, options: Any) -> Saved:
    record: dict[str, Any] = {
        "version": FORMAT_VERSION,
        "rank": launch.rank,
        "processes": launch.processes,
        "mode": mode,
    }
    content = {"config": data, "options": without_secrets(options_data(options))}
    earlier, job = read_folder(folder, mode).records, job_identity() if launch.processes > 1 else None
    same = next((one for one in earlier if _essence(one.data) == _essence({**record, **content})), None)
    number = _launch_number(earlier, launch, job, same)
    record.update(launch=number, job=job)
    config = beside = None
    if launch.rank == 0:
        # An evaluation is not what the weights were trained with.
        is_second = mode != TRAIN and os.path.lexists(os.path.join(folder, CONFIG_FILE))
        stem = "config.inference" if is_second else "config"
        config = _save_config(folder, stem, number, dump_yaml(data) + str(note))
        usual = os.path.join(folder, f"{stem}.yaml")
        beside = usual if config != usual else None
        record["config_file"] = os.path.basename(config)
    text = (json.dumps({**record, **content}, indent=2) + "\n").encode()
    if same is None:
        return Saved(config, _create(folder, f"rank-{launch.rank}.{mode}", ".json", number, text), beside)
    if any(same.data.get(key) != value for key, value in record.items()):
        write_atomically(same.path, text)
    return Saved(config, same.path, beside)


def _essence(record: dict[str, Any]) -> str:
    """Return what a record says, apart from when it was said. Each build has a temporary file of its own."""
    options = {key: value for key, value in record["options"].items() if key != "saveInitializersToFile"}
    said = [record.get("rank"), record["processes"], record["config"], options]
    return json.dumps(json.loads(json.dumps(said)), sort_keys=True)  # the trip makes every key text


def _launch_number(earlier: list[RankRecord], launch: Launch, job: str | None, same: RankRecord | None) -> int:
    """Join the launch that other ranks of this job have begun, or else begin the next."""
    last = max((record.launch for record in earlier), default=0)
    mine = max((record.launch for record in earlier if record.rank == launch.rank), default=0)
    if same is not None and same.launch == mine:
        is_repeated_call = job is not None and same.job == job
        if is_repeated_call or (launch.processes == 1 and mine == last):
            return mine
    begun = [
        record.launch
        for record in earlier
        if record.launch > mine
        and (record.job, record.processes) == (job, launch.processes)
        and (job is not None or record.launch == last)
    ]
    return min(begun, default=last + 1)


def _save_config(folder: str, stem: str, number: int, text: str) -> str:
    for name in sorted(os.listdir(folder), key=lambda name: (len(name), name)):
        if re.fullmatch(re.escape(stem) + r"(\.\d+)?\.yaml", name) and _holds(os.path.join(folder, name), text):
            return os.path.join(folder, name)
    return _create(folder, stem, ".yaml", number, text.encode())


def _holds(path: str, text: str) -> bool:
    """Say whether a file has the same values, in whatever order, and resumes to them alike."""
    try:
        if os.path.getsize(path) > 4 * len(text):
            return False
        with open(path, encoding="utf-8") as file:
            held, new = ((yaml.load(one, yaml.BaseLoader), Note.in_file(one).undone) for one in (file.read(), text))
        return held == new
    except (OSError, ValueError, KeyError, TypeError, yaml.YAMLError):
        return False


def _create(folder: str, stem: str, suffix: str, number: int, data: bytes) -> str:
    """Write a new file under its plain name, or if that is taken, under the first free number from `number` on."""
    numbers = (f".{later}" for later in itertools.count(max(number, 2)))
    paths = (os.path.join(folder, stem + infix + suffix) for infix in itertools.chain([""], numbers))
    return next(path for path in paths if create_atomically(path, data))
