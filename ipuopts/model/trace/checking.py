"""Check a model together with its config or its options: `check_model`, and `ipuopts check --model`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch import nn

from ipuopts.checker.examine import examine
from ipuopts.checker.problems import unknown_keys
from ipuopts.config import Config
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import TRAIN, ConfigError, Diagnostic, Mode, Origin, errors_in, mode_named
from ipuopts.model.callers import definition_of, user_place
from ipuopts.model.function import ModelFunction, make_model
from ipuopts.model.trace.judging import Compile
from ipuopts.model.trace.verdict import check_micro_batch, not_traced
from ipuopts.sdk.settings import Settings, is_options


def check_model(
    model: nn.Module, inputs: Any, source_or_options: Any, mode: str = TRAIN, optimizer: Any = None
) -> list[Diagnostic]:
    """Trace one micro batch through a model, and return all that is wrong with it and its config or options.

    `inputs` is a tensor, a tuple or list of forward's arguments, or a dict of them by name. The model is left as it
    was. A bad config or a bad model never raises.
    """
    if not callable(model):
        raise TypeError(f"check_model takes the model first, not {type(model).__name__}")
    checked_mode, place = mode_named(mode), user_place()
    if is_options(source_or_options):
        job = Compile(Settings.of(source_or_options), checked_mode, place, {})
        return check_micro_batch(model, *_arguments(inputs), job, optimizer).diagnostics
    try:
        config = Loader.with_overrides({}, checked_mode).load(source_or_options)
    except ConfigError as error:
        return error.diagnostics
    return _with_config(model, inputs, config, checked_mode, place, optimizer) + unknown_keys(config)


def check_model_function(function: ModelFunction, config: Config, mode: Mode) -> list[Diagnostic]:
    """Return the findings on one mode of a config, and on the model that a `--model` function makes for it."""
    static = examine(config, mode).diagnostics
    if errors_in(config.diagnostics) or config.mode not in (None, mode):
        return static  # the function would get a config with values missing
    place = definition_of(function, Origin("script"))
    try:
        model, inputs = make_model(function, config.for_mode(mode))
    except (Exception, SystemExit) as error:
        found = getattr(error, "diagnostics", None) or [not_traced(error, "the model function", place)]
        return [*static, *(one.replace(config=config.name, mode=mode) for one in found)]
    if mode != TRAIN:
        model.eval()
    elif not model.training:  # otherwise, layers that the function froze stay frozen
        model.train()
    return _with_config(model, inputs, config, mode, place)


def _with_config(
    model: nn.Module, inputs: Any, config: Config, mode: Mode, place: Origin, optimizer: Any = None
) -> list[Diagnostic]:
    examination = examine(config, mode)
    if config.mode not in (None, mode):
        return examination.diagnostics
    job = Compile(examination.plan.settings, mode, place, {}, config, is_static=True)
    return check_micro_batch(model, *_arguments(inputs), job, optimizer).diagnostics


def _arguments(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return (tuple(inputs) if isinstance(inputs, (tuple, list)) else (inputs,)), {}
