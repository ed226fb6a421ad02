"""The two kinds of random number in a model: the device's, and those that its Python draws on the host."""

from __future__ import annotations

import contextlib
import pickle
import random
import sys
from typing import Any, Iterator, Sequence

import torch


class DeviceRandomness:
    """An executable's own stream of torch's random numbers. As on an IPU, it leaves the host's alone."""

    def __init__(self, device: torch.device, seed: int, rank: int) -> None:
        self._device, self._rank = device, rank
        self.state = [seed]

    @property
    def state(self) -> list[int]:
        """As in PopTorch, the seed and then the generator's state."""
        return [self._seed, *self._state.tolist()]

    @state.setter
    def state(self, state: Sequence[int]) -> None:
        self._seed, *rest = state
        # Not the seed itself, or dropout would repeat the numbers that the host drew for the weights.
        seed = random.Random(f"{self._seed} {self._rank}").getrandbits(63)
        self._state = torch.Generator(self._device).manual_seed(seed).get_state()
        if len(rest) == len(self._state):  # any other is an IPU's, or that of another kind of device
            self._state = torch.tensor(rest, dtype=torch.uint8, device="cpu")

    @contextlib.contextmanager
    def in_use(self, advances: bool = True) -> Iterator[None]:
        """Have torch's ops draw from this stream."""
        is_cpu = self._device.type == "cpu"
        owner = torch if is_cpu else getattr(torch, self._device.type)
        where = () if is_cpu else (self._device,)
        before = owner.get_rng_state(*where)
        owner.set_rng_state(self._state, *where)
        try:
            yield
        finally:
            if advances:
                self._state = owner.get_rng_state(*where)
            owner.set_rng_state(before, *where)


class HostRandomness:
    """The state of Python's and NumPy's generators before a trace. What `forward` draws there is a constant."""

    def __init__(self) -> None:
        self._at_compile = _host_state()
        self._is_drawn_from = False

    def note_end_of_trace(self) -> None:
        self._is_drawn_from = pickle.dumps(_host_state()) != pickle.dumps(self._at_compile)

    @contextlib.contextmanager
    def replayed(self) -> Iterator[None]:
        """Have `forward` draw what it drew in the trace."""
        if not self._is_drawn_from:
            yield
            return
        now = _host_state()
        _set_host_state(*self._at_compile)
        try:
            yield
        finally:
            _set_host_state(*now)


def _host_state() -> tuple[Any, Any]:
    numpy = sys.modules.get("numpy.random")
    return random.getstate(), numpy and numpy.get_state()


def _set_host_state(python: Any, numpy: Any) -> None:
    random.setstate(python)
    if numpy is not None:
        sys.modules["numpy.random"].set_state(numpy)
