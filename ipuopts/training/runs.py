"""Save a run's folder: the complete config, and what each rank built from it."""

from __future__ import annotations

import json
import os
from typing import Any

from ipuopts.config.launch import Launch
from ipuopts.diagnostics import TRAIN, ConfigError, Mode, Origin
from ipuopts.files import write_atomically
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
            write_atomically(
                os.path.join(folder, EVALUATION_FILE if is_taken else CONFIG_FILE), dump_yaml(data).encode()
            )
        write_atomically(
            os.path.join(folder, f"rank-{launch.rank}.{mode}.json"), (json.dumps(record, indent=2) + "\n").encode()
        )
    except OSError as error:
        message = f"cannot save the run in {folder}: {error.strerror}"
        raise ConfigError.at(Origin("run_dir"), "invalid-value", message, "run_dir") from error
