"""PopTorch's wrapper of `libpvti`. It records nothing."""

from __future__ import annotations

import contextlib
from typing import ContextManager, TypeVar

from ipuopts.standin.lacking import module_getattr

T = TypeVar("T")


class Channel:
    """A named group of tracepoints."""

    def __init__(self, name: str) -> None:
        self.name = name

    def instrument(self, obj: T, *methods: str) -> T:
        return obj

    def tracepoint(self, name: str) -> ContextManager[None]:
        return contextlib.nullcontext()


__getattr__ = module_getattr("poptorch.profiling")
