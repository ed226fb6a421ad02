"""`memory_bound`: what `ipuopts fit` does, for a model that is at hand."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ipuopts.api import load
from ipuopts.diagnostics import ConfigError, errors_in, mode_named
from ipuopts.fit import report
from ipuopts.fit.placing import Subject, lower_bound
from ipuopts.fit.suggest import Suggestion
from ipuopts.fit.suggest import suggest as suggestion_for
from ipuopts.rules.assembling import job_of
from ipuopts.rules.bound.costs import Load
from ipuopts.rules.bound.loads import Bound, Verdict, bound_of
from ipuopts.rules.job import Job
from ipuopts.rules.run import check_job

if TYPE_CHECKING:
    from torch import nn


class MemoryBound:
    """The least that each IPU must hold. `str()` gives the text of `ipuopts fit`, and `to_dict()` its JSON."""

    def __init__(self, subject: Subject, bound: Bound, suggestion: Suggestion | None = None) -> None:
        self._subject, self._bound, self._suggestion = subject, bound, suggestion

    @property
    def verdict(self) -> Verdict:
        """Either "cannot-fit" or "not-ruled-out"."""
        return self._bound.verdict

    @property
    def ipus(self) -> list[Load]:
        """For each IPU of a replica: `bytes`, each of its terms, `parameters` and `multiply_adds`."""
        return list(self._bound.loads)

    @property
    def warnings(self) -> list[str]:
        """What deserves a look apart from the verdict, such as a model that could not be traced."""
        return list(self.to_dict()["warnings"])

    @property
    def best_split(self) -> dict[str, Any] | None:
        """The overrides that give the best split, if one was asked for and the model has one."""
        split = self._suggestion and self._suggestion.split
        return dict(split.changes) if split else None

    def to_dict(self) -> dict[str, Any]:
        """Return all that `ipuopts fit --format json` prints."""
        return report.as_data(self._subject, self._bound, self._suggestion)

    def bars(self) -> str:
        """Return the table of IPUs and the verdict alone."""
        return report.as_bars(self._bound)

    def __str__(self) -> str:
        return report.as_text(self._subject, self._bound, self._suggestion)

    def __repr__(self) -> str:
        return f"<MemoryBound {self.verdict}: {self._bound.fullest:,} bytes on the fullest of {len(self.ipus)} IPUs>"


def memory_bound(
    model: nn.Module, inputs: Any, source: Any, mode: str | None = None, *, suggest: bool = False, **overrides: Any
) -> MemoryBound:
    """Return a lower bound on each IPU's memory for a model under a config, and with `suggest`, a better split.

    `inputs` is one micro batch, as for `check_model`. The model may be on any device, the meta device too, and is
    left as it was. `mode` is the config's first by default. Raises `ConfigError` if the config cannot be read or does
    not match the model.
    """
    from torch import nn

    if not isinstance(model, nn.Module):
        raise TypeError(f"memory_bound takes a torch.nn.Module first, not {type(model).__name__}")
    config = load(source, **overrides)
    job = job_of(config, config.modes[0] if mode is None else mode_named(mode))
    if job.mode not in config.modes:
        raise ConfigError(errors_in(check_job(job)))
    return measure(model, inputs, job, suggest)


def measure(model: nn.Module, inputs: object, job: Job, suggest: bool) -> MemoryBound:
    """Trace a model and count its memory. Raises `ModelError` or `ConfigError`."""
    from ipuopts.fit.following import follow

    subject = follow(model, inputs, job.plan.settings)
    bound = lower_bound(subject, job)
    return MemoryBound(subject, bound, suggestion_for(subject, bound, job) if suggest else None)


def of_compile(job: Job) -> MemoryBound:
    """Return the bound of a job that has its trace already."""
    subject = Subject.compiled(job.trace)
    return MemoryBound(subject, bound_of(job, job.trace, subject.own_seats))
