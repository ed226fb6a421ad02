"""The exceptions of a refusal."""

from __future__ import annotations

from typing import Iterable

import torch

from ipuopts.diagnostics import ERROR, Diagnostic
from ipuopts.model.ops.recording import current_site


class Error(Exception):
    """`poptorch.Error`. `diagnostics` holds the findings behind it."""

    type = "poptorch_py_error"
    location = ""

    def __init__(self, message: str = "", diagnostics: Iterable[Diagnostic] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.diagnostics = list(diagnostics)


def refusal(rule: str, message: str, fix: str = "", kind: type[Exception] = Error) -> Exception:
    """Return an exception of the kind that PopTorch raises here. Its `diagnostics` point at the user's line."""
    error = kind(message)
    vars(error)["diagnostics"] = [current_site().finding(rule, ERROR, message, fix)]
    return error


def require_type(op: str, expected: type, kind: type[Exception] = Error, **arguments: object) -> None:
    """Refuse the arguments of one of PopTorch's ops that are not of the type that it tests for."""
    wanted = "a tensor" if expected is torch.Tensor else f"of type {expected.__name__}"
    for name, value in arguments.items():
        if not isinstance(value, expected):
            message = f"{name} of poptorch.{op} must be {wanted}, not {type(value).__name__}"
            raise refusal("op-argument-invalid", message, kind=kind)
