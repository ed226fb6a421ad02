"""Save a run's folder: the complete config, and what each rank built from it."""

from __future__ import annotations

import contextlib
import json
import os
import uuid
from typing import Any

from ipuopts.config.launch import Launch
from ipuopts.diagnostics import TRAIN, ConfigError, Mode, Origin
from ipuopts.options.meta import FORMAT_VERSION
from ipuopts.report.export import dump_yaml, options_data

CONFIG_FILE = "config.yaml"
EVALUATION_FILE = "config.inference.yaml"


def save(folder: str, data: dict[str, Any], mode: Mode, launch: Launch, options: Any) -> None:
    """`data` is the complete config."""
    record: dict[str, Any] = {
        "version": FORMAT_VERSION,
        "rank": launch.rank,
        "processes": launch.processes,
        "mode": mode,
    }
    record.update(config=data, options=options_data(options))
    try:
        os.makedirs(folder, exist_ok=True)
        if launch.rank == 0:
            # An evaluation must not write over the config that the weights were trained with.
            is_taken = mode != TRAIN and os.path.exists(os.path.join(folder, CONFIG_FILE))
            write_atomically(os.path.join(folder, EVALUATION_FILE if is_taken else CONFIG_FILE), dump_yaml(data))
        write_atomically(os.path.join(folder, f"rank-{launch.rank}.{mode}.json"), json.dumps(record, indent=2) + "\n")
    except OSError as error:
        message = f"cannot save the run in {folder}: {error.strerror}"
        raise ConfigError.at(Origin("run_dir"), "invalid-value", message, "run_dir") from error


def write_atomically(path: str, text: str) -> None:
    """A reader sees the old file or the new one, never a part."""
    scratch = os.path.join(os.path.dirname(path), f".{uuid.uuid4().hex}.part")
    try:
        with open(scratch, "x", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        os.replace(scratch, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(scratch)
