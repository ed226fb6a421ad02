"""What `trainingModel` does to the model that it holds.

The weights are trained on the device, and come back to the host when the script next touches one. A script can tell:
what it writes to a weight does not reach the device, and `copyWeightsToDevice` undoes training that it has not read.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any, Callable, Iterable, NoReturn

import torch
from torch import Tensor, nn

from ipuopts.model.ops.errors import refusal
from ipuopts.standin import session

_REFRESH = "_refresh_from_device"
_RELEASED: weakref.WeakKeyDictionary[nn.Module, type] = weakref.WeakKeyDictionary()  # the class that each model had


class PoptorchBuffer(Tensor):
    """A buffer of a held model. Torch cannot deep-copy PopTorch's subclass."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __deepcopy__(self, memo: object) -> NoReturn:
        message = "the buffers of a model that a trainingModel holds cannot be deep-copied"
        fix = "copy the model before trainingModel, and bring the copy up to date with load_state_dict"
        raise session.current().refuse(refusal("held-model-deep-copied", message, fix, RuntimeError))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


def is_held(model: object) -> bool:
    """Say whether a training executor holds the model."""
    return hasattr(type(model), "_held_by")


def hold(model: nn.Module, executor: Any) -> None:
    """Give the model the methods that lead to its executor. A deep copy or a pickle of it has none of them."""
    for name, buffer in model.named_buffers():
        if isinstance(buffer, PoptorchBuffer):
            message = f"another trainingModel holds the buffer {name}"
            raise session.current().refuse(refusal("model-wrapped-twice", message, "call destroy() on that executor"))
        if type(buffer) is not Tensor:
            message = f"the buffer {name} is a {type(buffer).__name__}, and trainingModel takes only plain tensors"
            fix = "register its .data, or make it a parameter with requires_grad=False"
            raise session.current().refuse(refusal("buffer-not-plain-tensor", message, fix))
    plain: Any = type(model)

    class PoptorchModel(plain):  # type: ignore[misc]
        _held_by = weakref.ref(executor)

        def copyWeightsToHostIfNeeded(self) -> bool:
            holder = PoptorchModel._held_by()
            return holder is not None and bool(holder.copyWeightsToHostIfNeeded())

        def destroy(self) -> None:
            if (holder := PoptorchModel._held_by()) is not None:
                holder.destroy()

        @property
        def _host_weights_version(self) -> int | None:
            return getattr(PoptorchModel._held_by(), "_host_weights_version", None)

        def __copy__(self) -> Any:
            twin = object.__new__(type(self))
            twin.__dict__.update(self.__dict__)
            return twin

        def __reduce_ex__(self, protocol: Any) -> Any:
            self.__class__ = plain
            try:
                return self.__reduce_ex__(1)  # later protocols insist on the object's own class
            finally:
                self.__class__ = PoptorchModel

    PoptorchModel.__name__, PoptorchModel.__module__ = f"Poptorch{plain.__name__}", plain.__module__
    _RELEASED[model] = PoptorchModel
    hold_again(model)


def release(model: nn.Module) -> None:
    """Give the model back its own classes, and the weights that it lacks."""
    if is_held(model):
        model.copyWeightsToHostIfNeeded()  # type: ignore[operator]
        _RELEASED[model], model.__class__ = type(model), type(model).__bases__[0]
        _change_buffers(model, PoptorchBuffer, Tensor)


def hold_again(model: nn.Module) -> None:
    """Undo `release`."""
    if model in _RELEASED:
        model.__class__ = _RELEASED.pop(model)
        _change_buffers(model, Tensor, PoptorchBuffer)


def _change_buffers(model: nn.Module, old: type, new: type) -> None:
    for buffer in model.buffers():
        if buffer.__class__ is old:
            buffer.__class__ = new


class StaleWeights:
    """Host tensors that are behind the device. The first use of any calls `refresh`, which must call `forget`."""

    def __init__(self, tensors: Iterable[Tensor], refresh: Callable[[], object]) -> None:
        # Reading the class has an earlier executor bring its own training to the host.
        self._classes = [(tensor, tensor.__class__) for tensor in {id(one): one for one in tensors}.values()]
        for tensor, kind in self._classes:
            vars(tensor)[_REFRESH] = refresh  # so the trained weights last as long as the model does
            tensor.__class__ = _stale(kind)

    def forget(self) -> None:
        """Make them ordinary tensors again."""
        for tensor, kind in self._classes:
            object.__setattr__(tensor, "__class__", kind)
            del vars(tensor)[_REFRESH]


@functools.lru_cache(maxsize=None)
def _stale(kind: type) -> type:
    """Each of torch's functions looks up `__torch_function__` on a subclass, so that counts as a use too."""

    def __getattribute__(self: Tensor, name: str) -> Any:
        object.__getattribute__(self, _REFRESH)()
        return getattr(self, name)

    def __setattr__(self: Tensor, name: str, value: object) -> None:
        object.__getattribute__(self, _REFRESH)()
        setattr(self, name, value)

    return type(kind)(kind.__name__, (kind,), {"__getattribute__": __getattribute__, "__setattr__": __setattr__})
