"""The private functions of PopTorch that Optimum Graphcore calls."""

from __future__ import annotations

import torch

from ipuopts.model.ops import Error
from ipuopts.standin import session
from ipuopts.standin.lacking import module_getattr

createPoptorchError = Error


def isWrapped(model: object) -> bool:
    """Say whether a training executor holds the model."""
    return session.current().wrapped_models.get(model, False)


def unwrapModelIfNecessary(model: torch.nn.Module) -> None:
    """Free the model for another training executor."""
    _mark(model, is_wrapped=False)


def rewrapModelIfNecessary(model: torch.nn.Module) -> None:
    """Undo `unwrapModelIfNecessary`."""
    _mark(model, is_wrapped=True)


def _mark(model: torch.nn.Module, is_wrapped: bool) -> None:
    models = session.current().wrapped_models
    if model in models:
        models[model] = is_wrapped


__getattr__ = module_getattr("poptorch._impl")
