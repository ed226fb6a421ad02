"""Make a script's imports of the SDK find the stand-ins."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Sequence

from ipuopts.backends import is_installed
from ipuopts.standin import session
from ipuopts.standin.libraries import build_nothing, defer_custom_ops

_HERE = os.path.dirname(os.path.abspath(__file__))
PACKAGES = os.path.join(_HERE, "packages")  # used even where the SDK is installed, so that nothing attaches to an IPU
FALLBACKS = os.path.join(_HERE, "fallbacks")  # used only where the real package is not installed
_DEVICE = "IPUOPTS_STAND_IN_DEVICE"  # how the script's own processes learn of the stand-in; empty under `trace`

# Their `load_lib` runs a C++ compiler on a custom op, with the SDK's headers.
_CUSTOM_OP_BUILDERS = ("examples_utils.load_lib_utils.load_lib_utils", "optimum.graphcore.custom_ops.utils")


def use_stand_in(force: bool = False) -> bool:
    """Make `import poptorch` give a stand-in that checks each compile, and then computes with torch on the CPU.

    Call it first in a notebook or a conftest.py. An installed SDK is left alone unless `force` is true.
    Returns whether the stand-in is in use.
    """
    if _is_intercepting():
        return True
    spec = getattr(sys.modules.get("poptorch"), "__spec__", None) or PathFinder.find_spec("poptorch")
    is_ours = spec is not None and str(spec.origin).startswith(PACKAGES)  # inherited from the parent process
    if is_installed("poptorch") and not is_ours and not force:
        return False
    for name in list(sys.modules):
        if PathFinder.find_spec(name.partition(".")[0], [PACKAGES]) and not is_stand_in(name):
            del sys.modules[name]
    os.environ.setdefault(_DEVICE, "cpu")
    sys.path.insert(0, PACKAGES)
    follow_into_this_process()
    print("ipuopts: no IPU is in use. `poptorch` is a stand-in that computes with torch.", file=sys.stderr)
    return True


def install(device: str = "") -> None:
    """Give the stand-ins to this process, and to any Python process that it starts. With no device they only trace."""
    sys.path.insert(0, PACKAGES)
    hides_nothing = not any(is_installed(name.partition(".")[0]) for name in os.listdir(FALLBACKS) if name[0] != "_")
    folders = [PACKAGES, os.environ.get("PYTHONPATH"), FALLBACKS if hides_nothing else None]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    os.environ[_DEVICE] = device
    follow_into_this_process()


def follow_into_this_process() -> None:
    """A process that the script spawns, such as a loader's worker, runs the script's top level again."""
    if _DEVICE in os.environ and not _is_intercepting():
        sys.meta_path.insert(0, _Finder())
        sys.path.append(FALLBACKS)
        defer_custom_ops()
        if os.environ[_DEVICE]:
            session.compute_on(os.environ[_DEVICE])


def _is_intercepting() -> bool:
    return any(isinstance(finder, _Finder) for finder in sys.meta_path)


def is_stand_in(module: str) -> bool:
    """Say whether a module's top-level package has been imported from the stand-ins."""
    file = getattr(sys.modules.get(module.partition(".")[0]), "__file__", None) or ""
    return file.startswith((PACKAGES, FALLBACKS))


class _Finder:
    """Keeps the stand-ins first, whatever the script later puts in front of `sys.path`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if path is None:
            return PathFinder.find_spec(name, [PACKAGES])
        spec = PathFinder.find_spec(name, path) if name in _CUSTOM_OP_BUILDERS else None
        if spec is not None and spec.origin is not None:
            spec.loader = _WithoutBuilder(name, spec.origin)
        return spec


class _WithoutBuilder(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["load_lib"] = build_nothing
