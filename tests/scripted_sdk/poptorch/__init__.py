"""A scripted PopTorch for the tests of `ipuopts compile`: offline options, and a compiler that only acts a part."""

from scripted_compiler import BeginBlock, Error, inferenceModel, ipuHardwareIsAvailable, trainingModel  # noqa: F401
from scripted_compiler import Executor as PoplarExecutor  # noqa: F401

from ipuopts.offline import *  # noqa: F403

from . import optim, poptorch_core  # noqa: F401

__version__ = "3.4.0-scripted"
