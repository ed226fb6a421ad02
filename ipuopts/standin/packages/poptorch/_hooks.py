"""What a script or a library has the executors call around a model's Python."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from typing import Callable, ClassVar, ContextManager, Iterator

from torch.utils.hooks import RemovableHandle

_BEFORE: OrderedDict[int, Callable[[], object]] = OrderedDict()
_AFTER: OrderedDict[int, Callable[[], object]] = OrderedDict()


def registerPreCompileHook(hook: Callable[[], object]) -> RemovableHandle:
    """Have a function called before each trace."""
    return _register(_BEFORE, hook)


def registerPostCompileHook(hook: Callable[[], object]) -> RemovableHandle:
    """Have a function called after each trace."""
    return _register(_AFTER, hook)


def _register(hooks: OrderedDict[int, Callable[[], object]], hook: Callable[[], object]) -> RemovableHandle:
    if not callable(hook):
        raise RuntimeError("A compile hook must be callable")
    handle = RemovableHandle(hooks)
    hooks[handle.id] = hook
    return handle


@contextlib.contextmanager
def compile_hooks() -> Iterator[None]:
    """Call the hooks around a trace."""
    for hook in _BEFORE.values():
        hook()
    yield
    for hook in _AFTER.values():
        hook()


class _OverwriteContextManager:
    """PopTorch Geometric registers here the functions that it replaces while a model's Python runs."""

    managers: ClassVar[list[Callable[[], ContextManager[object]]]] = []

    @classmethod
    def registerSubsitutionManager(cls, manager: Callable[[], ContextManager[object]]) -> None:
        if manager not in cls.managers:
            cls.managers.append(manager)


@contextlib.contextmanager
def substitutions() -> Iterator[None]:
    """Make those replacements, for a trace or a computed step."""
    with contextlib.ExitStack() as stack:
        for manager in _OverwriteContextManager.managers:
            stack.enter_context(manager())
        yield
