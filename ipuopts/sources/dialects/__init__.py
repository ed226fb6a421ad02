"""Other tools' formats. Each module has `read(content, origin, hints)`, and is imported only when it is needed.

`hints` holds what later layers say, for a format whose meaning depends on it.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from ipuopts.diagnostics import Origin
from ipuopts.options.dialects import DIALECTS
from ipuopts.sources.layer import Layer


def infer(content: Mapping[Any, Any], file: str | None) -> str:
    name = os.path.basename(file or "").lower()
    return next((dialect for dialect, known in DIALECTS.items() if known.recognises(content, name)), "native")


def is_call_per_line(text: str, file: str) -> bool:
    """Say whether the first statement of a file is a call or an assignment, which no YAML config starts with."""
    lines = (line.strip() for line in text[:65536].split("\n"))
    first = next((line for line in lines if line and not line.startswith("#")), "")
    name, sign, _ = first.partition("(" if "(" in first.partition("=")[0] else "=")
    is_statement = bool(sign) and name.strip().replace(".", "_").isidentifier()
    return is_statement and (sign == "(" or not file.endswith((".yml", ".yaml", ".json")))


def read_dialect(dialect: str, content: Any, origin: Origin, hints: Mapping[str, Any]) -> Layer:
    module = __import__(f"{__name__}.{dialect}", fromlist=["read"])
    layer: Layer = module.read(content, origin, hints)
    return layer
