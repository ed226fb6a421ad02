"""Check a model together with its config or its options: `check_model`, and `ipuopts check --model`.

Torch is imported only in the calls, so that `from ipuopts import *` works without it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Dict, Tuple, cast

from ipuopts.config import Config
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import TRAIN, ConfigError, Diagnostic, Mode, Origin, errors_in, mode_named
from ipuopts.model.callers import definition_of, user_place
from ipuopts.model.function import ModelFunction, make_model
from ipuopts.rules.job import STATIC
from ipuopts.rules.run import examine, unknown_keys
from ipuopts.sdk.settings import is_options

if TYPE_CHECKING:
    from torch import nn

Arguments = Tuple[Tuple[Any, ...], Dict[str, Any]]


def check_model(
    model: nn.Module, inputs: Any, source_or_options: Any, mode: str = TRAIN, optimizer: Any = None
) -> list[Diagnostic]:
    """Trace one micro batch through a model, and return all that is wrong with it and its config or options.

    `inputs` is a tensor, a tuple or list of forward's arguments, or a dict of them by name. The model is left as it
    was, and is traced as it is: call `eval()` first for inference. A bad config or a bad model never raises.
    """
    from ipuopts.model.inputs import full_step
    from ipuopts.trace.verdict import check_micro_batch, context_of

    if not callable(model):
        raise TypeError(f"check_model takes the model first, not {type(model).__name__}")
    if inputs is None:
        raise TypeError("check_model takes a micro batch of inputs second, not None")
    if any(kind.__name__ == "PoplarExecutor" for kind in type(model).__mro__):
        model = cast(Any, model).model  # calling the executor would compile it
    checked_mode, place, arguments = mode_named(mode), user_place(), full_step(inputs, 1)
    if is_options(source_or_options):
        context = context_of(source_or_options, {})
        return check_micro_batch(model, *arguments, None, checked_mode, context, optimizer).diagnostics
    try:
        config = Loader({}, checked_mode).load(source_or_options)
    except ConfigError as error:
        return error.diagnostics
    return _with_config(model, arguments, config, checked_mode, place, optimizer) + unknown_keys(config)


def check_model_function(function: ModelFunction, config: Config, mode: Mode) -> list[Diagnostic]:
    """Return the findings on one mode of a config, and on the model that a `--model` function makes for it."""
    from ipuopts.model.inputs import full_step
    from ipuopts.trace.verdict import not_traced

    static = examine(config, mode).diagnostics
    if errors_in(config.diagnostics) or config.mode not in (None, mode):
        return static  # the function would get a config with values missing
    place = definition_of(function, Origin("script"))
    try:
        model, inputs = make_model(function, config.for_mode(mode))
        arguments = full_step(inputs, 1)
    except (Exception, SystemExit) as error:
        found = getattr(error, "diagnostics", None) or [not_traced(error, "the model function", place)]
        return [*static, *(one.replace(config=config.name, mode=mode) for one in found)]
    return _with_config(model, arguments, config, mode, place)


def _with_config(
    model: nn.Module, arguments: Arguments, config: Config, mode: Mode, place: Origin, optimizer: Any = None
) -> list[Diagnostic]:
    from ipuopts.trace.verdict import check_micro_batch

    if mode not in config.modes:
        return examine(config, mode).diagnostics
    return check_micro_batch(model, *arguments, config, mode, STATIC._replace(place=place), optimizer).diagnostics
