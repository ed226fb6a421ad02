"""The functions that make an executor."""

from __future__ import annotations

import copy
from typing import Any, Callable

from ipuopts.model.ops.errors import refusal
from ipuopts.standin import holding, session
from ipuopts.standin.origins import Options

from . import _saving
from ._device import wrong_state
from ._poplar_executor import PoplarExecutor


def trainingModel(model: Any, options: Options | None = None, optimizer: Any = None) -> PoplarExecutor:
    """Return an executor that trains the model."""
    model = model.model if isinstance(model, PoplarExecutor) else model
    if holding.is_held(model):
        message, fix = "another trainingModel holds this model", "call destroy() on the first executor"
        raise session.current().refuse(refusal("model-wrapped-twice", message, fix, RuntimeError))
    return PoplarExecutor(copy.copy(model), options, training=True, optimizer=optimizer, user_model=model)


def inferenceModel(model: Any, options: Options | None = None) -> PoplarExecutor:
    """Return an executor that runs the model's forward pass."""
    model = model.model if isinstance(model, PoplarExecutor) else model
    return PoplarExecutor(copy.copy(model), options, training=False, user_model=model)


def load(filename: str, edit_opts_fn: Callable[[Options], object] | None = None) -> PoplarExecutor:
    """Return the executor that `save` or `compileAndExport` wrote, with its weights and its optimizer's state."""
    saved = _saving.read(filename)
    if saved.model is None:
        fix = "wrap the model again, and call its loadExecutable"
        raise wrong_state(f"{filename} was saved with export_model=False, so it has no model", fix, AssertionError)
    if edit_opts_fn is not None:
        edit_opts_fn(saved.options)
    if saved.optimizer is None:
        executor = inferenceModel(saved.model, saved.options)
    else:
        saved.optimizer.load_state_dict(saved.optimizer_state)
        executor = trainingModel(saved.model, saved.options, saved.optimizer)
    executor.per_replica_params.update(saved.groupings)
    executor.compile(*saved.inputs.args, **saved.inputs.kwargs)
    if saved.rng_state is not None:
        executor.rng_state = saved.rng_state
    return executor
