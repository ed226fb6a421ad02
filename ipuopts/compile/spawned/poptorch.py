"""Gives way to the real PopTorch, less its means to compile and attach. A loader's worker needs neither.

It imports nothing of ipuopts, which the process's interpreter may lack.
"""

import importlib
import os
import sys


def _refuse(*args: object, **kwargs: object) -> None:
    raise RuntimeError("ipuopts compile works only in the process that it started; name the script that this one runs")


sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != os.path.dirname(os.path.abspath(__file__))]
del sys.modules[__name__]
_executor = importlib.import_module(__name__).PoplarExecutor
_executor.compile = _executor.__call__ = _executor.loadExecutable = _refuse
