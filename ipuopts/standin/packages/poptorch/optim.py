"""PopTorch's optimizers: those for the host, which here also save and load the state of an executor.

They are classes of this module, with PopTorch's own attributes, so that one that is pickled here opens with the SDK.
"""

from __future__ import annotations

from typing import Any, Callable, Iterable

import torch

from ipuopts import optim
from ipuopts.diagnostics import Origin
from ipuopts.model.callers import user_place
from ipuopts.standin.lacking import module_getattr

_DEVICE_KEYS = ("ipu_state", "ipu_param")


class VariableAttributes(optim.VariableAttributes):
    """Which of an optimizer's values may change after the compile."""


class Optimizer(optim.Optimizer):
    """The base of PopTorch's optimizers."""

    ipu_state_is_dirty = False  # a state was loaded, and no executor has taken it yet
    _place: Origin | None = None
    _state_dict: dict[str, Any] = dict.fromkeys(_DEVICE_KEYS)
    _read_device: Callable[[], dict[str, Any]] | None = None

    def _start(self, params: Iterable[Any], given: dict[str, Any]) -> None:
        super()._start(params, given)
        self.variable_attrs = VariableAttributes(given, self.variable_attrs._allowed_attributes)
        self._place = user_place()

    def follow(self, read_device: Callable[[], dict[str, Any]] | None) -> None:
        """Have `state_dict` read an executor's state from now on. With None, keep a copy of it."""
        if read_device is None:
            self._state_dict = self._device_state()
        else:
            self.ipu_state_is_dirty = False
        self._read_device = read_device

    def _device_state(self) -> dict[str, Any]:
        return self._state_dict if self._read_device is None or self.ipu_state_is_dirty else self._read_device()

    def state_dict(self) -> dict[str, Any]:
        return self.get_state_dict()

    def get_state_dict(self) -> dict[str, Any]:
        return {**self._device_state(), **super().state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.set_state_dict(state_dict)
        self._load_for_the_host(state_dict)

    def set_state_dict(self, state_dict: dict[str, Any]) -> None:
        if any(key not in state_dict for key in _DEVICE_KEYS):
            raise RuntimeError("Only IPU optimizer states can be loaded onto the IPU. PopTorch loads only its own")
        self._state_dict = {key: state_dict[key] for key in _DEVICE_KEYS}
        self.ipu_state_is_dirty = True

    def has_state(self) -> bool:
        is_live = self._read_device is not None and not self.ipu_state_is_dirty
        return is_live or all(self._state_dict.get(key) is not None for key in _DEVICE_KEYS)

    def __getstate__(self) -> dict[str, Any]:
        flags = {"ipu_state_is_dirty": self.has_state(), "host_state_is_dirty": False}
        return {**super().__getstate__(), "_state_dict": self._device_state(), **flags}


# As in PopTorch, the second base of each is torch's own class.
class SGD(Optimizer, torch.optim.SGD):
    """Stochastic gradient descent."""

    _FOR_TORCH, _FOR_THE_IPU, _REQUIRED = optim.SGD._FOR_TORCH, optim.SGD._FOR_THE_IPU, optim.SGD._REQUIRED


class Adam(Optimizer, torch.optim.Adam):
    """Adam."""

    _FOR_TORCH, _FOR_THE_IPU = optim.Adam._FOR_TORCH, optim.Adam._FOR_THE_IPU


class AdamW(Optimizer, torch.optim.AdamW):
    """Adam with decoupled weight decay."""

    _FOR_TORCH, _FOR_THE_IPU = optim.AdamW._FOR_TORCH, optim.AdamW._FOR_THE_IPU


class RMSprop(Optimizer, torch.optim.RMSprop):
    """RMSprop, as in torch or as in TensorFlow."""

    _FOR_TORCH, _FOR_THE_IPU = optim.RMSprop._FOR_TORCH, optim.RMSprop._FOR_THE_IPU


class LAMB(Optimizer, optim.LAMB):
    """LAMB."""


__getattr__ = module_getattr("poptorch.optim")
