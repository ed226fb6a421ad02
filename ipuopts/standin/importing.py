"""Make a script's imports of the SDK find the stand-ins."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Sequence

from ipuopts.standin.libraries import build_nothing, defer_custom_ops

_HERE = os.path.dirname(os.path.abspath(__file__))
PACKAGES = os.path.join(_HERE, "packages")  # used even where the SDK is installed, so that nothing attaches to an IPU
FALLBACKS = os.path.join(_HERE, "fallbacks")  # used only where the real package is not installed

# Their `load_lib` runs a C++ compiler on a custom op, with the SDK's headers.
_CUSTOM_OP_BUILDERS = ("examples_utils.load_lib_utils.load_lib_utils", "optimum.graphcore.custom_ops.utils")


def install() -> None:
    """Put the stand-ins on the path of this process, and of any Python process that it starts."""
    _intercept()
    sys.path.insert(0, PACKAGES)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [PACKAGES, os.environ.get("PYTHONPATH")]))


def follow_into_this_process() -> None:
    """A process that the script spawns, such as a loader's worker, runs the script's top level again."""
    is_spawned = PACKAGES in os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if is_spawned and not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        _intercept()


def _intercept() -> None:
    sys.meta_path.insert(0, _Finder())
    sys.path.append(FALLBACKS)
    defer_custom_ops()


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
