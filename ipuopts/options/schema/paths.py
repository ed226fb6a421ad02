"""Kinds of paths."""

from __future__ import annotations

import os
from typing import Any

from ipuopts.options.schema.kinds import Text, Unreadable
from ipuopts.options.schema.nodes import Plain, is_unresolved
from ipuopts.wording import shown


class Path(Text):
    """A path, in which `~` is the home folder."""

    def parse(self, raw: object) -> str:
        return os.path.expanduser(resolved(super().parse(raw), raw))


class Folder(Path):
    """A folder that may be switched off. `off` is what off, no, none and false give."""

    def __init__(self, off: str | bool = "") -> None:
        super().__init__("a path, or false")
        self.off = off
        self.annotation = "str" if isinstance(off, str) else "str | bool"

    def parse(self, raw: object) -> Any:
        word = raw.strip().lower() if isinstance(raw, str) else None
        if raw is False or word in ("off", "no", "none", "false"):
            return self.off
        if type(raw) is Plain and word in ("on", "yes"):
            raise self.refuse(raw)
        return super().parse(raw)

    def schema(self) -> dict[str, Any]:
        return {"anyOf": [super().schema(), {"const": False}]}


def resolved(text: str, raw: object) -> str:
    """Return text that is meant as it stands. Raises `Unreadable` if another program was to fill it in."""
    if is_unresolved(text):
        problem = f"is {shown(text)}, which nothing has filled in"
        raise Unreadable(problem, raw, "unresolved-reference", "write the value out, or pass it as an override")
    return text
