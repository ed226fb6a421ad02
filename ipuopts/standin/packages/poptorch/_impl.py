"""The private functions of PopTorch that Optimum Graphcore and other public code call."""

from ipuopts.model.ops import Error, isRunningOnIpu
from ipuopts.standin import holding
from ipuopts.standin.lacking import module_getattr

createPoptorchError = Error
isDispatchTracing = isRunningOnIpu
isWrapped = holding.is_held
unwrapModelIfNecessary = holding.release
rewrapModelIfNecessary = holding.hold_again

__getattr__ = module_getattr("poptorch._impl")
