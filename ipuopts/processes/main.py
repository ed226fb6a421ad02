"""Run the user's script, module or notebook in this process, as `python` would."""

from __future__ import annotations

import os
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType, TracebackType

from ipuopts import notebooks
from ipuopts.processes.command import Script
from ipuopts.processes.confinement import as_the_worker_sees
from ipuopts.processes.notebook import run_notebook


class _ScriptLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Python keeps no bytecode of a script."""
        return self.source_to_code(self.get_data(self.path), self.path)


def run_as_main(script: Script) -> None:
    """Run the script to its end. What it raises, `SystemExit` too, comes through."""
    os.environ.update(script.variables)
    sys.argv[:] = map(as_the_worker_sees, [script.target, *script.arguments])
    script = script._replace(target=sys.argv[0])
    if script.is_module:
        sys.path.insert(0, os.getcwd())
        runpy.run_module(script.target, run_name="__main__", alter_sys=True)
    elif script.target.endswith(notebooks.SUFFIX):
        run_notebook(script.target)
    elif not script.target.endswith(".zip") and os.path.isfile(script.target):
        # `runpy` would change sys.argv[0], and take `__main__` away from the threads and exit handlers that outlive it.
        sys.path.insert(0, os.path.dirname(os.path.realpath(script.target)))
        main = sys.modules["__main__"] = ModuleType("__main__")
        main.__file__ = os.path.abspath(script.target)
        loader = main.__loader__ = _ScriptLoader("__main__", main.__file__)
        loader.exec_module(main)
    else:
        runpy.run_path(script.target, run_name="__main__")


def from_the_script(frames: TracebackType | None) -> TracebackType | None:
    """Return a traceback without the frames that started the script."""
    while frames is not None and is_a_starter(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    return frames


def is_a_starter(file: str) -> bool:
    """Say whether a file is ours, or part of Python's machinery for running modules."""
    ours = os.path.dirname(os.path.dirname(__file__)) + os.sep
    return file.startswith((ours, "<frozen ")) or os.path.basename(file) == "runpy.py"
