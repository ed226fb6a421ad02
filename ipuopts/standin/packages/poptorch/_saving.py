"""The file that an executor saves. PopTorch's is an executable with a pickle of the model; this is the pickle alone."""

from __future__ import annotations

import os
import pickle
from typing import Any, NamedTuple

from ipuopts.diagnostics import ERROR, Diagnostic
from ipuopts.files import write_atomically
from ipuopts.model.callers import user_place
from ipuopts.model.ops.errors import refusal
from ipuopts.offline import ConnectionType
from ipuopts.standin import session
from ipuopts.standin.lacking import NotInStandIn

from ._args_parser import ArgsParser

_HEADER = b"Saved by ipuopts' stand-in for PopTorch, in format 1. It holds no executable for an IPU.\n"


class Saved(NamedTuple):
    """All that `poptorch.load` needs. With `export_model=False`, the model and the optimizer are None."""

    options: Any
    inputs: ArgsParser.Args
    groupings: dict[str, Any]
    model: Any
    optimizer: Any  # None for inference
    optimizer_state: Any
    rng_state: list[int] | None


def save(executor: Any, filename: str, export_model: bool, save_rng_state: bool) -> None:
    """Write the file of a compiled executor."""
    if executor._options.exists("use_model") and executor._options.use_model:
        message, fix = "an executable for the IPU Model cannot be saved", "compile for an offline target instead"
        raise session.current().refuse(refusal("ipu-model-no-export", message, fix))
    options = executor._options.clone()
    if executor._is_offline:  # whoever loads it means to run it
        options.deleteIfExists("ipu_version")
        options.connectionType(ConnectionType.Always)
    model, optimizer = (executor.model, executor._optimizer) if export_model else (None, None)
    inputs, state = executor._executable_inputs, optimizer and optimizer.state_dict()
    rng_state = executor.rng_state if save_rng_state else None
    saved = Saved(options, inputs, executor.per_replica_params, model, optimizer, state, rng_state)
    try:
        data = pickle.dumps(saved._asdict(), protocol=4)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        message = f"PopTorch pickles the model and its optimizer into the file, and cannot: {error}"
        fix = "define such functions and classes at the top of a module, or pass export_model=False"
        vars(error)["diagnostics"] = [Diagnostic.at(user_place(), "model-not-picklable", ERROR, message, fix=fix)]
        raise session.current().refuse(error) from None
    path = os.path.join(filename, "model.poptorch") if os.path.isdir(filename) else os.fspath(filename)
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    write_atomically(path, _HEADER + data)


def read(filename: str) -> Saved:
    """Return what `save` wrote. As with PopTorch's files, that runs the code of a pickle."""
    with open(filename, "rb") as file:
        if file.read(len(_HEADER)) != _HEADER:
            raise NotInStandIn(f"way to load {filename}, which it did not write")
        return Saved(**pickle.load(file))
