"""PopTorch's `randomSeed` reseeds torch as a side effect. This keeps it from undoing what the script chose."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Iterator

is_seeded_by_rank = False  # set by set_seed


@contextlib.contextmanager
def preserved() -> Iterator[None]:
    torch: Any = sys.modules.get("torch")
    if torch is None:
        yield
        return
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    seed, state = torch.initial_seed(), torch.get_rng_state()
    on_devices = [torch.cuda.get_rng_state(device) for device in devices]
    try:
        yield
    finally:
        torch.manual_seed(seed)  # for GPUs that start later
        torch.set_rng_state(state)
        for device, device_state in enumerate(on_devices):
            torch.cuda.set_rng_state(device_state, device)
