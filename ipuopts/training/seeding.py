"""Seeds for the host: one base seed for the job, and a stream of its own for each rank."""

from __future__ import annotations

import hashlib
import os
import random
import secrets
from types import ModuleType

from ipuopts import backends
from ipuopts.config import launch
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import ConfigError, Origin, log, warn
from ipuopts.options.schema.kinds import Int, Unreadable
from ipuopts.wording import shown

_SEEDS = 2**32  # numpy takes no more
_draws = 0


def set_seed(seed: int | None = None, debug_mode: str | int | None = None, source: object = None) -> int:
    """Seed torch, numpy and `random` with seed + rank, and return the base seed. With none, one is drawn.

    `debug_mode` goes to `torch.set_deterministic_debug_mode`: "default", "warn" or "error", or 0 to 2.
    `source` is a config whose `distributed_env_vars` give the rank. Without it, those count that this process
    last read, with `parse_args`, `load`, `setup` or a builder.
    """
    import torch

    distributed = torch.distributed if torch.distributed.is_available() and torch.distributed.is_initialized() else None
    launched = launch.detect(launch.remembered() if source is None else Loader().load(source).distributed_env_vars)
    if launched.slurm_tasks > 1 and distributed is None and seed is not None:
        warn(
            f"each of Slurm's {launched.slurm_tasks} tasks seeds the host as rank 0: if they are one job, "
            f"call set_seed after reading a config with distributed_env_vars: {shown(launch.SLURM_VARIABLES)}"
        )
    rank, world = (
        (distributed.get_rank(), distributed.get_world_size()) if distributed else (launched.rank, launched.processes)
    )
    largest = _SEEDS - world
    try:
        base = _drawn(distributed, world, largest) if seed is None else Int(max=largest).parse(seed)
    except Unreadable:
        message = f"seed must be a whole number from 0 to {largest}, so that every rank's fits in 32 bits, not {seed!r}"
        raise ConfigError.at(Origin("arguments"), "seed-range", message, "seed") from None
    if debug_mode is not None:
        _set_determinism(debug_mode)
    torch.manual_seed(base + rank)
    random.seed(base + rank)
    if backends.is_installed("numpy"):
        import numpy

        numpy.random.seed(base + rank)
    backends.is_seeded_by_rank = True
    log.info("Base seed %d; rank %d seeds the host with %d", base, rank, base + rank)
    return base


def _drawn(distributed: ModuleType | None, world: int, largest: int) -> int:
    global _draws
    drawn = [secrets.randbelow(largest + 1)]
    if distributed is not None:
        distributed.broadcast_object_list(drawn, src=0)
    elif world > 1:
        job = launch.job_identity()
        if job is not None:
            _draws += 1
            return int(hashlib.sha256(repr((job, _draws)).encode()).hexdigest(), 16) % (largest + 1)
        warn(
            f"the {world} ranks cannot agree on a seed, so each has drawn its own: "
            "give a seed, or start torch.distributed before set_seed"
        )
    return drawn[0]


def _set_determinism(debug_mode: str | int) -> None:
    import torch

    if debug_mode not in ("default", "warn", "error", 0, 1, 2):
        raise ValueError(f"debug_mode must be default, warn or error, or 0 to 2, not {debug_mode!r}")
    torch.set_deterministic_debug_mode(debug_mode)
    is_deterministic = torch.get_deterministic_debug_mode() != 0
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = is_deterministic, not is_deterministic
    if is_deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
