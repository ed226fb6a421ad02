"""Other tools' formats. Each module has `read(content, origin, hints)`, and is imported only when it is needed.

`hints` holds what later layers say, for a format whose meaning depends on it.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping
from typing import Any, Callable

from ipuopts.diagnostics import Origin
from ipuopts.options.dialects import DIALECTS
from ipuopts.sources.layer import Layer


def infer(content: Mapping[Any, Any], file: str | None) -> str:
    """Return the dialect that a map's keys, or its file's name, point to."""
    name = os.path.basename(file or "").lower()
    return next((dialect for dialect, known in DIALECTS.items() if known.recognises(content, name)), "native")


def read_dialect(dialect: str, content: object, origin: Origin, hints: Mapping[str, Any]) -> Layer:
    """Return what a source in another tool's format says, as ipuopts' own keys."""
    module = importlib.import_module(f"{__name__}.{dialect}")
    layer: Layer = module.read(content, origin, hints)
    return layer


def hook(dialect: str, name: str) -> Callable[..., Layer] | None:
    """Return a function that a dialect's module may have beside `read`.

    `read_sheets(sheets, hints)` reads a config that Hydra composes of several files, and
    `read_overrides(content, origin, source)` reads overrides in the spelling of the source's tool.
    """
    return None if dialect == "native" else getattr(importlib.import_module(f"{__name__}.{dialect}"), name, None)
