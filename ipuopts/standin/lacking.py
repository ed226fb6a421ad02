"""What a script gets when it asks the stand-in for something that only the SDK has."""

from __future__ import annotations

from typing import Callable, NoReturn


class NotInStandIn(AttributeError):
    """The script needs a name that the stand-in lacks. It is an `AttributeError`, so that `hasattr` still answers."""

    def __init__(self, name: str) -> None:
        super().__init__(f"ipuopts' stand-in for the SDK has no {name}")


def module_getattr(module: str) -> Callable[[str], NoReturn]:
    """Return the `__getattr__` of a stand-in module."""

    def __getattr__(name: str) -> NoReturn:
        raise NotInStandIn(f"{module}.{name}")

    return __getattr__
