"""`prepare_model`: the stages, checkpoints and types that a config asks for, put on a model."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any, TypeVar

from ipuopts import backends, offline
from ipuopts.building import unused_overrides
from ipuopts.config.internal import require_read
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import Diagnostic, errors_in, mode_named
from ipuopts.model.names import unmatched_names
from ipuopts.model.placement import place
from ipuopts.reporting import log, report
from ipuopts.rules.run import examine, reported

if TYPE_CHECKING:
    from torch import nn

Model = TypeVar("Model", bound="nn.Module")


def prepare_model(model: Model, source: Any, **overrides: Any) -> Model:
    """Mark the stages and recomputation checkpoints that a config names, cast to its `precision`, and return the model.

    The model is changed in place, and keeps its `state_dict` keys. A second call replaces the marks of the first, so
    `mode="inference"` moves a trained model to the layout of the config's `inference` section. Raises `ConfigError`,
    with the model untouched, if the config cannot be read or does not match the model.
    """
    from torch import nn

    from ipuopts.model import marks, ops
    from ipuopts.model.objections import objections
    from ipuopts.model.reading import outline_of

    if not isinstance(model, nn.Module):
        raise TypeError(f"prepare_model takes a torch.nn.Module first, not {type(model).__name__}")
    asked_mode = overrides.pop("mode", None)
    mode = None if asked_mode is None else mode_named(asked_mode)
    loaded = Loader(overrides, mode).load(source)
    examination = examine(loaded, mode or loaded.modes[0])
    job, config = examination.job, examination.config
    require_read(config, ["precision", "layers_per_ipu", "ipus_per_replica"])
    report(filter(_stops_placing, errors_in(examination.diagnostics)))

    outline = outline_of(model)
    report(unmatched_names(outline, config))
    placement = place(outline, config, job.layout)
    findings = list(objections(model, outline, placement, job))
    report(errors_in(findings) or reported(findings, config.ignore))
    report(unused_overrides(loaded, overrides))
    poptorch = backends.choose("auto")

    marks.unmark(model)
    marks.mark(model, placement, ops if poptorch is offline else poptorch)
    if config.precision == "16.16":
        marks.make_half(model)
    elif config.precision == "32.32":
        model.float()
    for ipu, group in itertools.groupby(placement.before, placement.before.get):
        first, *rest = group
        log.info("IPU %s: from %s", ipu, f"{first} to {rest[-1]}" if rest else first or "the start")
    return model


def _stops_placing(found: Diagnostic) -> bool:
    """A fault that has no bearing on the model is left to the options builders."""
    return found.mode is None or found.rule in ("layout-conflict", "mode-not-served")
