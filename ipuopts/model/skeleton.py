"""Build a model without memory for its parameters."""

from __future__ import annotations

import contextlib
import re
import weakref
from typing import Any, Iterator, Sequence

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ipuopts.config import Config
from ipuopts.model.function import ModelFunction, make_model

_MOVES = ("to", "cpu", "cuda", "pin_memory")


def build_on_meta(function: ModelFunction, config: Config) -> tuple[nn.Module, object]:
    """Return the function's model and example inputs, made with as little real memory as it will stand.

    First every tensor is on meta; then only parameters, for code such as `linspace(...).tolist()`; and last
    none, for loaders that refuse meta tensors.
    """
    for default_device in (torch.device("meta"), contextlib.nullcontext()):
        try:
            with _parameters_on_meta(), _StayOnMeta(), default_device:
                return make_model(function, config)
        except (RuntimeError, TypeError, ValueError) as error:
            if not re.search(r"\bmeta\b", str(error), re.IGNORECASE):
                raise
    return make_model(function, config)


class _StayOnMeta(TorchFunctionMode):
    """A meta tensor has no data to move, so `.to("cpu")` and its like change only the type."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in _MOVES and args and isinstance(args[0], torch.Tensor) and args[0].is_meta:
            asked = [getattr(value, "dtype", value) for value in (*args[1:], *kwargs.values())]
            return args[0].to(next((value for value in asked if isinstance(value, torch.dtype)), args[0].dtype))
        return func(*args, **kwargs)


@contextlib.contextmanager
def _parameters_on_meta() -> Iterator[None]:
    """Swap each real parameter for a meta twin as a module takes it: the same twin every time, to keep ties."""
    register = nn.Module.register_parameter
    twins: dict[int, tuple[weakref.ref[nn.Parameter], nn.Parameter]] = {}

    def register_twin(self: nn.Module, name: str, param: nn.Parameter | None) -> None:
        if type(param) is nn.Parameter and not param.is_meta:
            if id(param) not in twins or twins[id(param)][0]() is not param:
                twin = nn.Parameter(torch.empty_like(param, device="meta"), param.requires_grad)
                twins[id(param)] = weakref.ref(param), twin
            param = twins[id(param)][1]
        register(self, name, param)

    nn.Module.register_parameter = register_twin  # type: ignore[method-assign]
    try:
        yield
    finally:
        nn.Module.register_parameter = register  # type: ignore[method-assign]
