"""Seeds for the host: one base seed for the job, and a stream of its own for each rank."""

from __future__ import annotations

import hashlib
import os
import random
import secrets
import sys
from types import ModuleType

from ipuopts import backends
from ipuopts.config import launch
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import TRAIN, ConfigError, Origin
from ipuopts.options.schema.kinds import Int, Unreadable
from ipuopts.reporting import log

_SEEDS = 2**32  # numpy takes no more
_draws = 0
_seeded_rank: tuple[int, int] | None = None  # with the number of ranks, as `set_seed` last saw them


def set_seed(seed: int | None = None, debug_mode: str | int | None = None, source: object = None) -> int:
    """Seed torch, numpy and `random` with seed + rank, and return the base seed. With none, one is drawn.

    `debug_mode` goes to `torch.set_deterministic_debug_mode`: "default", "warn" or "error", or 0 to 2.
    `source` is a config, for a launcher that only its `distributed_env_vars` name.
    """
    import torch

    global _seeded_rank
    rank, world = torch_rank()
    distributed = torch.distributed if world > 1 else None
    if distributed is None:
        config = Loader().load({} if source is None else source)
        if not launch.works_alone(config, TRAIN):
            launched = launch.detect(config.distributed_env_vars or launch.SLURM_VARIABLES)
            rank, world = launched.rank, launched.processes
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
    backends.is_seeded_by_rank, _seeded_rank = True, (rank, world)
    log.info("Base seed %d; rank %d seeds the host with %d", base, rank, base + rank)
    return base


def torch_rank() -> tuple[int, int]:
    """Return this process's rank in `torch.distributed`, and the number of ranks."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return 0, 1
    return distributed.get_rank(), distributed.get_world_size()


def require_seeded_for(launched: launch.Launch) -> None:
    """Raise if `set_seed` took this process for a lone one, and a config now shows that it is one of several."""
    if _seeded_rank == (0, 1) and launched.processes > 1:
        message = (
            f"set_seed did not know of the {launched.processes} ranks that distributed_env_vars names, "
            "so they have the same random numbers, or have each drawn a seed of their own"
        )
        fix = "give it the config: set_seed(args.seed, source=args)"
        raise ConfigError.at(
            Origin("arguments"), "distributed-shuffle-needs-seed", message, "distributed_env_vars", fix
        )


def _drawn(distributed: ModuleType | None, world: int, largest: int) -> int:
    global _draws
    drawn = [secrets.randbelow(largest + 1)]
    if distributed is not None:
        distributed.broadcast_object_list(drawn, src=0)
    elif world > 1:
        job = launch.job_identity()
        if job is None:
            message = f"the {world} ranks cannot agree on a random seed, so their shares of the data would overlap"
            fix = "give a seed, or start torch.distributed before set_seed"
            raise ConfigError.at(Origin("arguments"), "distributed-shuffle-needs-seed", message, "seed", fix)
        _draws += 1
        return int(hashlib.sha256(repr((job, _draws)).encode()).hexdigest(), 16) % (largest + 1)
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
