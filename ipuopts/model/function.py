"""The function behind `--model`: it takes the `Config` and returns `(model, example_inputs)`."""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import os
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any, Callable

from ipuopts.config import Config
from ipuopts.diagnostics import INFERENCE, TRAIN
from ipuopts.wording import printable, suggestion

if TYPE_CHECKING:
    import torch

ModelFunction = Callable[[Config], object]

MODEL_HELP = "MODULE:FUNCTION or FILE.py:FUNCTION; it takes the Config and returns (model, example_inputs)"


class ModelError(Exception):
    """`--model` names nothing usable. An exception from inside the user's code is the `__cause__`."""


def validate(spec: str) -> str:
    """Check the syntax only, for argparse's `type=`."""
    where, _, name = spec.rpartition(":")
    if not _is_dotted_name(name) or not (where.endswith(".py") or _is_dotted_name(where.replace("-", "_"))):
        raise argparse.ArgumentTypeError(
            f"expected MODULE:FUNCTION or FILE.py:FUNCTION, such as examples.model:build, not {spec!r}"
        )
    return spec


def load_function(spec: str) -> ModelFunction:
    """Import the function, with the working folder importable as under `python -m`."""
    try:
        where, _, name = validate(spec).rpartition(":")
    except argparse.ArgumentTypeError as error:
        raise ModelError(str(error)) from None
    _make_importable(os.getcwd())
    try:
        found: Any = _import_file(where) if where.endswith(".py") else importlib.import_module(where)
    except ModelError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{where}.".startswith(f"{error.name}."):
            raise ModelError(f"there is no module {where} in the working folder or on Python's path") from None
        raise ModelError(f"importing {printable(where)} raised {type(error).__name__}: {error}") from error
    for part in name.split("."):
        if not hasattr(found, part):
            public = [known for known in dir(found) if not known.startswith("_")]
            raise ModelError(f"{printable(where)} has no function {name}{suggestion(part, public)}")
        found = getattr(found, part)
    if not callable(found):
        raise ModelError(f"{printable(spec)} is {_described(found)}, not a function")
    function: ModelFunction = found
    return function


def make_model(function: ModelFunction, config: Config) -> tuple[torch.nn.Module, object]:
    """Return the model, set to the config's mode, and its example inputs. What the function raises passes through."""
    import inspect

    import torch

    name = getattr(function, "__name__", "the model function")
    if isinstance(function, torch.nn.Module):
        raise ModelError("--model names a model; it must name a function that returns (model, example_inputs)")
    try:
        inspect.signature(function).bind(config)
    except TypeError as error:
        raise ModelError(f"{name} must take the Config as its one argument: {error}") from None
    except ValueError:  # compiled functions have no signature
        pass
    returned = function(config)
    if not isinstance(returned, (tuple, list)) or len(returned) != 2:
        raise ModelError(f"{name} must return (model, example_inputs), not {_described(returned)}")
    model, example_inputs = returned
    if not isinstance(model, torch.nn.Module):
        raise ModelError(
            f"{name} must return (model, example_inputs), where the model is a torch.nn.Module, not {_described(model)}"
        )
    if config.mode == INFERENCE:
        model.eval()
    elif config.mode == TRAIN and not model.training:  # otherwise, layers that the function froze stay frozen
        model.train()
    return model, example_inputs


def _is_dotted_name(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


def _described(value: object) -> str:
    if isinstance(value, (tuple, list)):
        return f"a {type(value).__name__} of {len(value)}"
    return "None" if value is None else f"an object of type {type(value).__name__}"


def _make_importable(folder: str) -> None:
    if folder not in sys.path:
        sys.path.insert(0, folder)
    importlib.invalidate_caches()


def _import_file(path: str) -> ModuleType:
    if not os.path.isfile(path):
        raise ModelError(f"there is no file {printable(path)}")
    folder, filename = os.path.split(os.path.abspath(path))
    _make_importable(folder)  # for its sibling modules, as when it runs as a script
    name = filename[: -len(".py")].replace(".", "_")
    while name in sys.modules:  # a file called torch.py must not replace torch
        name += "_"
    spec = importlib.util.spec_from_file_location(name, os.path.join(folder, filename))
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
