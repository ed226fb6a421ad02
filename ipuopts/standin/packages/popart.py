"""Stands in for `popart`, of which PopTorch scripts use only the enums."""

from __future__ import annotations

from ipuopts.offline import popart as _enums
from ipuopts.standin.lacking import NotInStandIn


def __getattr__(name: str) -> object:
    if name not in _enums.__all__:
        raise NotInStandIn(f"popart.{name}")
    return getattr(_enums, name)
