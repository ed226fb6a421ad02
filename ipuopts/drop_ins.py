"""The two functions of Graphcore's CNN application, `utils/ipu_settings.py`. Each sets what that sets, and no more."""

from __future__ import annotations

from typing import Any

from ipuopts.building import prepare_build
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import INFERENCE, TRAIN, Mode, as_warnings, errors_in
from ipuopts.options import tuning
from ipuopts.reporting import report
from ipuopts.rules.run import reading_problems

_INFERENCE_KEYS = """model_cache_path data synthetic_data half_partial enable_fast_groupnorm profile profile_dir
exchange_memory_target num_io_tiles compile_only offline_target_ipu_version""".split()
_TRAINING_KEYS = """enable_stochastic_rounding disable_stable_batchnorm enable_fp_exceptions recompute_mode
offload_optimizer enable_optimizer_rts available_memory_proportion auto_loss_scaling""".split()
_ONLY_WHEN_ON = (["auto_loss_scaling"], ["synthetic_data"], ["offload_optimizer", "enable_optimizer_rts"])


def train_settings(args: Any, opts: Any) -> Any:
    """A drop-in for the function of that name in Graphcore's CNN application: it sets what that sets, and no more."""
    return _settings(args, TRAIN, opts, {*_INFERENCE_KEYS, *_TRAINING_KEYS, *tuning.TUNED_KEYS})


def inference_settings(args: Any, opts: Any) -> Any:
    """A drop-in for the function of that name in Graphcore's CNN application: it sets what that sets, and no more."""
    return _settings(args, INFERENCE, opts, {*_INFERENCE_KEYS, *tuning.EVERY_MODE, *tuning.WITH_IO_TILES})


def _settings(args: Any, mode: Mode, opts: Any, keys: set[str]) -> Any:
    config = Loader({"unset": "mode"}).load(args)
    report(errors_in(reading_problems(config)))
    if config.origin("tuning").label in ("default", "preset"):
        config = Loader({"tuning": "reference"}).load(config)
    for group in _ONLY_WHEN_ON:
        if not any(getattr(config, key) for key in group):
            keys.difference_update(group)
    build = prepare_build(config, mode, opts, only=keys)
    ours = [found for found in build.diagnostics if found.key in keys]
    # The caller sets the rest, before or after. Its arguments say what it means to set, so those faults only warn.
    theirs = [
        found
        for found in build.diagnostics
        if found.key not in keys and (found.key is None or found.key in config.given or found.mode is None)
    ]
    build.report(ours + as_warnings(theirs))
    return build.apply()
