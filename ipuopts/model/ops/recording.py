"""How an op learns where it runs: in a trace, in the stand-in's computation of a micro batch, or on the host."""

from __future__ import annotations

import contextlib
from contextvars import ContextVar
from typing import Any, Callable, Iterator, Mapping, Protocol, TypeVar

import torch

from ipuopts.diagnostics import Origin
from ipuopts.model.callers import user_place
from ipuopts.sdk.graph import Site

T = TypeVar("T")


class Blocks(Protocol):
    """How a trace numbers the blocks that the model opens."""

    def restart_ids(self) -> None: ...
    def automatic_id_of(self, hook: object) -> str: ...
    def open(self, user_id: str | None, ipu_id: int | None, place: Origin) -> None: ...
    def close(self) -> None: ...


class Recorder(Protocol):
    """What the ops need of a trace. `ipuopts.trace.recorder` has the rest."""

    @property
    def blocks(self) -> Blocks: ...
    def place(self) -> Origin: ...
    def site(self) -> Site: ...
    def run_whole(
        self, name: str, compute: Callable[[], T], arguments: Mapping[str, Any], is_view: bool = False
    ) -> T: ...


class Computation(Protocol):
    """What the ops need of a micro batch that the stand-in computes."""

    device: torch.device
    is_rehearsal: bool  # whether its results are thrown away

    def note_loss(self, function: str, loss: torch.Tensor) -> torch.Tensor: ...


_NARROWED = {torch.int64: torch.int32, torch.float64: torch.float32}
_RECORDER: ContextVar[Recorder | None] = ContextVar("recorder", default=None)
_COMPUTATION: ContextVar[Computation | None] = ContextVar("computation", default=None)


def active_recorder() -> Recorder | None:
    """Return the recorder of the trace that is running."""
    return _RECORDER.get()


@contextlib.contextmanager
def recording_to(recorder: Recorder | None) -> Iterator[None]:
    """Send the ops inside to a recorder, or with None run them on the host."""
    token = _RECORDER.set(recorder)
    try:
        yield
    finally:
        _RECORDER.reset(token)


def is_traced() -> bool:
    """Say whether the tensors have shapes and no values."""
    return active_recorder() is not None


def active_computation() -> Computation | None:
    """Return the micro batch that the stand-in is computing."""
    return _COMPUTATION.get()


@contextlib.contextmanager
def computing_for(computation: Computation | None) -> Iterator[None]:
    """Have the ops inside do what they do on an IPU, or with None what they do on the host."""
    token = _COMPUTATION.set(computation)
    try:
        yield
    finally:
        _COMPUTATION.reset(token)


def isRunningOnIpu() -> bool:
    """Say whether the code is part of a model that is traced or computed in place of an IPU."""
    return is_traced() or active_computation() is not None


def type_on_ipu(dtype: torch.dtype) -> torch.dtype:
    """Return the type that PopTorch gives a tensor which has this one in a trace."""
    return _NARROWED.get(dtype, dtype)


def current_site() -> Site:
    """Return where the user's code is running."""
    recorder = active_recorder()
    return Site(user_place()) if recorder is None else recorder.site()


def run_op(name: str, compute: Callable[[], T], /, **arguments: object) -> T:
    """Return what `compute` does. A trace holds it as one op of PopTorch's, which reads the tensors in `arguments`."""
    recorder = active_recorder()
    return compute() if recorder is None else recorder.run_whole(f"poptorch.{name}", compute, arguments)


def mark(name: str, **arguments: object) -> None:
    """Record an op that has no result, such as the start of a loop."""
    run_op(name, lambda: None, **arguments)


def annotate(name: str, tensor: torch.Tensor, **arguments: object) -> torch.Tensor:
    """Return a copy of a tensor. A trace holds it as an op that takes no memory of its own."""
    recorder = active_recorder()
    if recorder is None:
        return tensor.clone()
    return recorder.run_whole(f"poptorch.{name}", tensor.clone, {"self": tensor, **arguments}, is_view=True)
