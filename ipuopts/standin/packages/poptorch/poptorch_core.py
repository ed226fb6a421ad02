"""Of PopTorch's native core, scripts name only the errors."""

from ipuopts.model.ops import Error
from ipuopts.standin.lacking import module_getattr

__all__ = ["Error", "RecoverableError", "UnrecoverableError"]


class RecoverableError(Error):
    """A fault of the hardware that a reset clears. The stand-in never raises it."""


class UnrecoverableError(Error):
    """Any other fault of the hardware. The stand-in never raises it."""


__getattr__ = module_getattr("poptorch.poptorch_core")
