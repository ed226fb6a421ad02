"""Calls on PopTorch as data: they can be made on any backend, or printed as Python."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass, field
from typing import Any

_PLAIN = (str, int, float)


@dataclass(frozen=True)
class Name:
    """A dotted name in the `poptorch` module, such as `OutputMode.Sum`."""

    path: str


@dataclass(frozen=True)
class Call:
    """A call by dotted name: on the options, or as an argument, on the `poptorch` module. `then` is chained to it."""

    path: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    then: tuple[Call, ...] = ()

    def make(self, target: Any, module: Any) -> Any:
        args = [arg if isinstance(arg, _PLAIN) else _evaluate(arg, module) for arg in self.args]
        kwargs = _evaluate(self.kwargs, module) if self.kwargs else {}
        result = look_up(target, self.path)(*args, **kwargs)
        for call in self.then:
            result = call.make(result, module)
        return result

    def __str__(self) -> str:
        args = [_source(arg) for arg in self.args] + [f"{name}={_source(arg)}" for name, arg in self.kwargs.items()]
        return ".".join([f"{self.path}({', '.join(args)})", *map(str, self.then)])


class TemporaryFile:
    """A path that is new for each build, so that processes never share it."""


def look_up(target: Any, path: str) -> Any:
    """Return the attribute at a dotted path, such as `Training.gradientAccumulation`."""
    for name in path.split("."):
        target = getattr(target, name)
    return target


def _evaluate(arg: Any, module: Any) -> Any:
    if isinstance(arg, Name):
        return look_up(module, arg.path)
    if isinstance(arg, Call):
        return arg.make(module, module)
    if isinstance(arg, (list, tuple)):
        return type(arg)(_evaluate(item, module) for item in arg)
    if isinstance(arg, dict):
        return {key: _evaluate(item, module) for key, item in arg.items()}
    if arg is TemporaryFile:
        with tempfile.NamedTemporaryFile() as file:
            return file.name
    return arg


def _source(arg: Any) -> str:
    if isinstance(arg, Name):
        return f"poptorch.{arg.path}"
    if isinstance(arg, Call):
        return f"poptorch.{arg}"
    if isinstance(arg, list):
        return f"[{', '.join(map(_source, arg))}]"
    if isinstance(arg, float) and abs(arg) == float("inf"):
        return f"float({str(arg)!r})"
    return "tempfile.NamedTemporaryFile().name" if arg is TemporaryFile else ascii(arg)
