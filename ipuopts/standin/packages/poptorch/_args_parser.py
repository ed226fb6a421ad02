"""The arguments of a call as `forward` gets them, and what later calls must have in common with the compiled one."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any, Callable, Iterator, Mapping, NamedTuple, Sequence

import torch

from ipuopts.model.ops.structure import map_tensors, tensors_in
from ipuopts.standin.lacking import module_getattr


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


class _Leaf(NamedTuple):
    """What PopTorch compares of one value."""

    kind: type
    value: Any  # of a tensor, its type and shape; of a container, nothing

    def __str__(self) -> str:
        if issubclass(self.kind, torch.Tensor):
            return f"{self.value[0]} {list(self.value[1])}"
        return f"a {self.kind.__name__}" if self.value is ... else repr(self.value)


def first_difference(compiled: ArgsParser.Args, given: ArgsParser.Args) -> str | None:
    """Say how a call differs from the compiled one, if it does. It names a value as in `batch['mask']`."""
    before, after = (
        dict(
            leaf for name, one in [*zip(call.arg_names, call.args), *call.kwargs.items()] for leaf in _leaves(name, one)
        )
        for call in (compiled, given)
    )
    for name in (*before, *after):
        was, now = before.get(name), after.get(name)
        if was != now:
            return f"the model was compiled with {was or 'nothing'} for {name}, and this call passes {now or 'nothing'}"
    return None


def _leaves(name: str, value: Any) -> Iterator[tuple[str, _Leaf]]:
    if isinstance(value, torch.Tensor):
        yield name, _Leaf(torch.Tensor, (str(value.dtype).rpartition(".")[2], value.shape))
        return
    # Of a list or a custom type that holds tensors, PopTorch compares only its type and those.
    parts = value if isinstance(value, (dict, tuple)) else tensors_in(value) or None
    yield name, _Leaf(type(value), value if parts is None else ...)
    for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts or ()):
        yield from _leaves(f"{name}[{key!r}]", part)


__getattr__ = module_getattr("poptorch._args_parser")
