"""The arguments of a call as `forward` gets them, and what later calls must have in common with the compiled one."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any, Callable, Iterator, Mapping, Sequence

import torch

from ipuopts.model.ops.structure import map_tensors, tensors_in
from ipuopts.standin.lacking import module_getattr
from ipuopts.wording import counted


class ArgsParser:
    """Binds calls to the signature of a module's `forward`, or of a function."""

    @dataclass
    class Args:
        """One call, with the defaults filled in. `arg_names` go with `args`."""

        args: list[Any]
        arg_names: list[str]
        kwargs: dict[str, Any]

        def clone(self) -> ArgsParser.Args:
            return ArgsParser.Args(list(self.args), list(self.arg_names), dict(self.kwargs))

        def forEach(self, fn: Callable[[torch.Tensor], Any]) -> None:
            self.args, self.kwargs = map_tensors((self.args, self.kwargs), fn)

        def asPackedFlatTuple(self) -> tuple[torch.Tensor, ...]:
            return tuple(tensors_in((self.args, self.kwargs)))

    def __init__(self, model: Any) -> None:
        self._signature: inspect.Signature | None
        try:
            self._signature = inspect.signature(model.forward if isinstance(model, torch.nn.Module) else model)
        except ValueError:  # a built-in function
            self._signature = None

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any], fast_path: bool = False) -> ArgsParser.Args:
        names: list[str] = []
        if self._signature is not None:
            names = [name for name, one in self._signature.parameters.items() if one.kind < one.VAR_POSITIONAL]
            try:
                bound = self._signature.bind(*args, **kwargs)
            except TypeError:  # a compile reports that, and any other such call differs from the compiled one
                pass
            else:
                bound.apply_defaults()
                args, kwargs = bound.args, bound.kwargs
        names += [f"argument {position + 1}" for position in range(len(names), len(args))]
        return ArgsParser.Args(list(args), names[: len(args)], dict(kwargs))


def first_difference(compiled: ArgsParser.Args, given: ArgsParser.Args) -> str | None:
    """Say how a call differs from the compiled one, if it does, under the headings that PopTorch's errors have."""
    if len(compiled.args) != len(given.args):
        expected = counted(len(compiled.args), "argument")
        return f"Number of positional arguments mismatch: expected {expected} but got {len(given.args)}"
    named = (dict(zip(call.arg_names, call.args), **call.kwargs) for call in (compiled, given))
    return next(_differences_of_parts("", *named), None)


def _differences_of_parts(owner: str, was: Mapping[Any, Any], now: Mapping[Any, Any]) -> Iterator[str]:
    for heading, keys in (("Missing", was.keys() - now.keys()), ("Unexpected", now.keys() - was.keys())):
        if keys:
            where = f"{owner} has other items than" if owner else "The call has other names than"
            yield f"{heading} arguments: {', '.join(sorted(map(str, keys)))}. {where} at the compile"
    for key in was:
        yield from _differences(f"{owner}[{key!r}]" if owner else key, was[key], now[key])


def _differences(name: str, was: Any, now: Any) -> Iterator[str]:
    if isinstance(was, torch.Tensor) and isinstance(now, torch.Tensor):
        compared = [("Data type", was.dtype, now.dtype), ("Shape", was.shape, now.shape)]
    elif type(was) is not type(now):
        compared = [("Type", type(was).__name__, type(now).__name__)]
    elif parts := _parts_of(was):
        yield from _differences_of_parts(name, parts, _parts_of(now))
        return
    else:
        compared = [] if was is now else [("Value", was, now)]
    for aspect, expected, got in compared:
        if expected != got:
            yield f"{aspect} mismatch for {name}: expected {expected} but got {got}"


def _parts_of(value: Any) -> Mapping[Any, Any]:
    """Of a list or a custom type that holds tensors, PopTorch compares only those."""
    if isinstance(value, dict):
        return value
    return dict(enumerate(value if isinstance(value, tuple) else tensors_in(value)))


__getattr__ = module_getattr("poptorch._args_parser")
