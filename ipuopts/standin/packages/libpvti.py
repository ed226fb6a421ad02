"""Stands in for `libpvti`, the System Analyser's instrumentation. It records nothing."""

from __future__ import annotations

from typing import TypeVar

from ipuopts.standin.lacking import module_getattr

F = TypeVar("F")


class _Inert:
    def __init__(self, *args: object, **kwargs: object) -> None:
        pass


def _ignore(*args: object, **kwargs: object) -> None:
    pass


class Channel(_Inert):
    """A named group of tracepoints."""


class Tracepoint(_Inert):
    """A timed span, as a context manager or between `begin` and `end`."""

    begin = end = event = staticmethod(_ignore)
    __enter__ = __exit__ = _ignore


class Series(_Inert):
    """One line of a `Graph`."""

    add = _ignore


class Graph(_Inert):
    """A plot of values over time."""

    addSeries = Series


class HeatmapDouble(Series):
    """A histogram over time."""


createTraceChannel = Channel
instrument = enableTraceChannel = disableTraceChannel = closeTrace = _ignore


class instrument_fn(_Inert):
    """A decorator that times a function."""

    def __call__(self, function: F) -> F:
        return function


__getattr__ = module_getattr("libpvti")
