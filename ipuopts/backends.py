"""Which `Options` class to build on: PopTorch's, PopDist's or the offline one."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import re
import sys
from types import ModuleType
from typing import Any, Iterator

from ipuopts import offline
from ipuopts.config.launch import POPRUN, Launch
from ipuopts.diagnostics import ConfigError, Origin

BACKENDS = ("auto", "poptorch", "offline")
is_seeded_by_rank = False  # by `set_seed`, whose work a build must not undo


def is_installed(module: str) -> bool:
    """Say whether a module can be imported, without importing it."""
    if module in sys.modules:
        return sys.modules[module] is not None
    spec = importlib.util.find_spec(module)
    # A bare folder of that name, such as a checkout of the source, is not an installation.
    return spec is not None and spec.origin is not None


def choose(backend: str) -> ModuleType:
    """Return the `poptorch` module, or `offline` in its place."""
    if backend not in BACKENDS:
        raise ValueError(f"backend must be auto, poptorch or offline, not {backend!r}")
    if backend == "offline" or (backend == "auto" and not is_installed("poptorch")):
        return offline
    if not is_installed("poptorch"):
        raise ImportError("PopTorch is not installed; it comes with the Poplar SDK", name="poptorch")
    try:
        return importlib.import_module("poptorch")
    except Exception as error:
        message = f"PopTorch is installed but fails to import: {error}. Enable the SDK, or pass backend='offline'"
        raise ImportError(message, name="poptorch") from error


def is_offline(options: object) -> bool:
    """Say whether these are offline options, and not those of whatever `import poptorch` gave."""
    of_poptorch = getattr(sys.modules.get("poptorch"), "Options", ())
    return type(options) is offline.Options or (
        isinstance(options, offline.Options) and not isinstance(options, of_poptorch)
    )


def is_popdist(options: object) -> bool:
    """Say whether these are PopDist's options, which set replicas and devices themselves."""
    return any(kind.__module__.partition(".")[0] == "popdist" for kind in type(options).__mro__)


def new_options(module: ModuleType, launch: Launch, ipus_per_replica: int) -> Any:
    """Return new options of the module, or PopDist's under PopRun."""
    if launch.launcher == POPRUN and module is not offline:
        popdist = importlib.import_module("popdist.poptorch")
        return popdist.Options(ipus_per_replica=launch.ipus_per_replica or ipus_per_replica)
    try:
        return module.Options()
    except Exception as error:
        name = "POPTORCH_DEFAULT_OPTIONS"
        if name not in os.environ:
            raise
        message = f"{name} must be a JSON object of setter names and arguments: {error}"
        raise ConfigError.at(Origin("environment"), "environment-invalid", message, fix=f"unset {name}") from error


def installed_release(module: ModuleType, options: object) -> str | None:
    """Return the SDK release, such as "3.4", or None where it cannot be told."""
    if module is offline:
        return None
    version = re.match(r"\d\.\d", str(getattr(module, "__version__", "")))
    if version:
        return version[0]
    return None if hasattr(options, "updatableNamedBuffers") else "3.2"


@contextlib.contextmanager
def keeping_host_rng() -> Iterator[None]:
    """PopTorch's `randomSeed` reseeds torch as a side effect. This takes that back."""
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
