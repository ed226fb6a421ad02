"""What a script gets when it asks the stand-in for a name that it lacks. The SDK may have the name, or lack it too."""

from __future__ import annotations

import difflib
import sys
from typing import Callable, Iterable, NoReturn

from ipuopts.diagnostics import ERROR, Diagnostic

# The stand-in has every public name of these modules of SDK 3.4, but for those listed.
_PUBLIC_NAMES_LACKING = {
    "poptorch": """ATTR_PREFIX LegacyBeginBlockFn accessAttributes attributes_lists getIpuTensorId
        importPoptorchMetadataFromFile module_repr poptorchAtExit registerGeometricCustomArgParsers testing
        torch""".split(),
    "poptorch.enums": [],
    "poptorch.ops": """ATTR_PREFIX LegacyBeginBlockFn attributes_lists enums flattenTensorStructure poptorch_core
        reconstructTensorStructure""".split(),
    "poptorch.optim": ["logger"],
    "poptorch.options": ["enums", "logger", "ops"],
}
_RENAMED = {"AnchorMode": "OutputMode"}


class NotInStandIn(AttributeError):
    """The script needs a name that the stand-in lacks. It is an `AttributeError`, so that `hasattr` still answers."""

    def __init__(self, name: str) -> None:
        super().__init__(f"ipuopts' stand-in for the SDK has no {name}")


def absence(module: str, name: str) -> AttributeError:
    """Return the exception for a name that a stand-in module lacks."""
    if name.startswith("_") or name in _PUBLIC_NAMES_LACKING.get(module, [name]):
        return NotInStandIn(f"{module}.{name}")
    return misspelt(module, name, dir(sys.modules.get(module)))


def absence_behind(error: ImportError) -> AttributeError:
    """Return the same for an import of the stand-in that has failed. Python keeps only the name."""
    words = str(error).split("'")
    path = f"{error.name}.{words[1]}" if words[0] == "cannot import name " else str(error.name)
    module, _, name = path.rpartition(".")
    return absence(module, name) if module else NotInStandIn(name)


def misspelt(owner: str, name: str, names: Iterable[str]) -> AttributeError:
    """Return the exception for a name that the SDK lacks too. Its finding counts only if it ends the script."""
    by_spelling = {known.lower(): known for known in names if not known.startswith("_")}
    nearest = difflib.get_close_matches(_RENAMED.get(name, name).lower(), by_spelling, n=1, cutoff=0.8)
    message = f"{owner} has no attribute {name!r} in SDK 3.4"
    fixes = [f"write {by_spelling[spelling]}" for spelling in nearest]
    error = AttributeError(": ".join([message, *fixes]))
    vars(error)["diagnostics"] = [Diagnostic("name-not-in-sdk", ERROR, message, fixes=fixes)]
    return error


def module_getattr(module: str) -> Callable[[str], NoReturn]:
    """Return the `__getattr__` of a stand-in module."""

    def __getattr__(name: str) -> NoReturn:
        raise absence(module, name)

    return __getattr__
