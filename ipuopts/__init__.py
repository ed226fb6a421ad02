"""Declarative, checked `poptorch.Options` for Graphcore IPUs."""

from __future__ import annotations

from typing import TYPE_CHECKING

__version__ = "2.0.0"

if TYPE_CHECKING:
    from ipuopts import offline
    from ipuopts.api import (
        build_inference_options,
        build_train_options,
        check,
        compare,
        compare_ranks,
        describe,
        dump,
        from_options,
        load,
        scale,
    )
    from ipuopts.config import Config
    from ipuopts.diagnostics import ConfigError, ConfigWarning, Diagnostic, Origin
    from ipuopts.diff.comparing import Change
    from ipuopts.drop_ins import inference_settings, train_settings
    from ipuopts.fit.measuring import MemoryBound, memory_bound
    from ipuopts.model.preparing import prepare_model
    from ipuopts.standin.importing import use_stand_in
    from ipuopts.trace.checking import check_model
    from ipuopts.training.arguments import parse_args
    from ipuopts.training.loaders import build_dataloader
    from ipuopts.training.optimizers import build_optimizer
    from ipuopts.training.parsed import ParsedArguments
    from ipuopts.training.seeding import set_seed
    from ipuopts.training.starting import setup

__all__ = [
    "Change",
    "Config",
    "ConfigError",
    "ConfigWarning",
    "Diagnostic",
    "MemoryBound",
    "Origin",
    "ParsedArguments",
    "build_dataloader",
    "build_inference_options",
    "build_optimizer",
    "build_train_options",
    "check",
    "check_model",
    "compare",
    "compare_ranks",
    "describe",
    "dump",
    "from_options",
    "inference_settings",
    "load",
    "memory_bound",
    "offline",
    "parse_args",
    "prepare_model",
    "scale",
    "set_seed",
    "setup",
    "train_settings",
    "use_stand_in",
]

# Each name is imported when it is first used, so that a command pays only for what it needs.
_MODULES = {  # the others are in `api`
    "Change": "diff.comparing",
    "Config": "config",
    "ConfigError": "diagnostics",
    "ConfigWarning": "diagnostics",
    "Diagnostic": "diagnostics",
    "MemoryBound": "fit.measuring",
    "Origin": "diagnostics",
    "ParsedArguments": "training.parsed",
    "build_dataloader": "training.loaders",
    "build_optimizer": "training.optimizers",
    "check_model": "trace.checking",
    "inference_settings": "drop_ins",
    "memory_bound": "fit.measuring",
    "parse_args": "training.arguments",
    "prepare_model": "model.preparing",
    "set_seed": "training.seeding",
    "setup": "training.starting",
    "train_settings": "drop_ins",
    "use_stand_in": "standin.importing",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'ipuopts' has no attribute {name!r}")
        from importlib import import_module

        if name == "offline":
            return import_module("ipuopts.offline")
        return globals().setdefault(name, getattr(import_module(f"ipuopts.{_MODULES.get(name, 'api')}"), name))


def __dir__() -> list[str]:
    return sorted(__all__)
