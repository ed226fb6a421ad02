"""What a script under `ipuopts trace` or `run` imports as `poptorch`. It follows SDK 3.4, and compiles nothing."""

from __future__ import annotations

import contextlib
import importlib
import logging

from ipuopts.standin.importing import follow_into_this_process
from ipuopts.standin.lacking import module_getattr

from . import _args_parser, _impl, _poplar_executor, _utils, enums, ops, optim, options, poptorch_core, profiling  # noqa: F401
from ._dataloader import AsynchronousDataAccessor, DataLoader  # noqa: F401
from ._hooks import registerPostCompileHook, registerPreCompileHook  # noqa: F401
from ._impl import createPoptorchError  # noqa: F401
from ._poplar_executor import PoplarExecutor  # noqa: F401
from ._utils import flattenTensorStructure, reconstructTensorStructure  # noqa: F401
from ._wrapping import inferenceModel, load, trainingModel  # noqa: F401
from .enums import *  # noqa: F403
from .ops import *  # noqa: F403
from .options import *  # noqa: F403
from .poptorch_core import *  # noqa: F403

follow_into_this_process()

__version__ = "3.4.0+ipuopts"
logger = logging.getLogger("poptorch::python")
print = print  # PopTorch's also shows a module's blocks

_LOG_LEVELS = ("TRACE", "TRACE_ALL", "DEBUG", "DEBUG_IR", "INFO", "WARN", "ERR", "OFF", 0, 1, 2, 3, 4, 6)


def ipuHardwareIsAvailable(num_ipus: int = 1) -> bool:
    """Say yes, so that the script takes the path that it takes on an IPU machine."""
    return True


def ipuHardwareVersion() -> int:
    """Name the Mk2 chip, which the rules assume."""
    return 2


def setLogLevel(level: str | int) -> None:
    """Check the level. The stand-in logs nothing."""
    if level not in _LOG_LEVELS:
        raise ValueError(f"Unknown log level: {level}. Valid values are TRACE, DEBUG, INFO, WARN, ERR and OFF")


__getattr__ = module_getattr("poptorch")

# As with the SDK, an installed PopTorch Geometric lets any script pass graphs to its models.
with contextlib.suppress(ImportError):
    importlib.import_module("poptorch_geometric")
