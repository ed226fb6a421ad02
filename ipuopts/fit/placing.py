"""A model as `fit` knows it, and its bound where a config places it. One trace serves every split."""

from __future__ import annotations

import itertools
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

from ipuopts.config.loading import Loader
from ipuopts.diagnostics import DEFAULT, ConfigError, Diagnostic
from ipuopts.model.names import is_for_another_model, unmatched_names
from ipuopts.model.outline import Outline, Part, Step, Tensor
from ipuopts.model.placement import place, split_key, split_modules, split_weights, wrong_order
from ipuopts.options.pipeline import CHECKPOINTS, LAYERS, PINS, SPLITS
from ipuopts.rules.assembling import job_of
from ipuopts.rules.bound.loads import Bound, bound_of, own_seats
from ipuopts.rules.job import Job
from ipuopts.sdk.graph import Op, Trace, Value
from ipuopts.sdk.layout import Seat


class Subject(NamedTuple):
    """A model and its forward pass."""

    outline: Outline
    steps: list[Step]
    trace: Trace
    """It has an op for each step."""
    is_traced: bool = True
    """If not, the steps are in order of declaration, and their ops only read the parameters."""
    own_seats: list[Seat] | None = None
    """Where the model's own blocks put each step. None if it opens no block."""
    failure: str = ""
    """Why the model could not be traced."""

    @classmethod
    def declared(cls, outline: Outline) -> Subject:
        """Return a model that is known by its outline alone."""
        steps = outline.declared_steps()
        weights = tuple(_as_weight(number, tensor) for number, tensor in enumerate(outline.tensors()))
        result = Value(-1, (), "float32", "activation", None, True, -1)
        blank = Op("declared", "", "", None, (), (), (), {}, False, DEFAULT)
        ops = [
            blank._replace(outputs=(result,), parameters=one.parameters) if one.parameters else blank for one in steps
        ]
        return cls(outline, steps, Trace(tuple(ops), (), (), (), weights, (), ()), is_traced=False)

    @classmethod
    def compiled(cls, trace: Trace) -> Subject:
        """Return a model that is known by its trace alone, and runs where its own blocks say."""
        tensors = [_as_tensor(weight) for weight in trace.weights if weight.kind == "parameter"]
        steps = [Step("compute", op.module, op.parameters, op) for op in trace.ops]
        return cls(Outline((Part("", tuple(tensors)),)), steps, trace, own_seats=own_seats(trace))

    def marks(self, modules: Sequence[str]) -> dict[int, int]:
        """Return the results of some modules, by id, each with the step at which it is first returned."""
        chosen, steps = set(modules), reversed(list(enumerate(self.steps)))
        return {result: position for position, step in steps if step.module in chosen for result in step.results}


def _as_weight(number: int, tensor: Tensor) -> Value:
    dtype = f"{'float' if tensor.is_float else 'int'}{8 * tensor.element_bytes}"
    return Value(number, (tensor.elements,), dtype, "parameter", tensor.name, tensor.is_trainable, number)


def _as_tensor(weight: Value) -> Tensor:
    size = weight._replace(shape=()).bytes
    return Tensor(weight.elements, size, weight.is_variable, weight.requires_grad, weight.name or "")


def changed(job: Job, overrides: Mapping[str, Any]) -> Job:
    """Return the job of this one's config with some overrides."""
    return job_of(Loader(dict(overrides)).load(job.config), job.mode)


def lower_bound(subject: Subject, job: Job) -> Bound:
    """Place the model as its own blocks say, or else as `prepare_model` would. Raises `ConfigError` as that does."""
    if subject.own_seats is not None:
        path = visited_ipus(subject.steps, subject.own_seats)
        job = changed(job, {"stage_ipus": path, "unset": [SPLITS, LAYERS, PINS, "ipus_per_replica"]})
        return bound_of(job, subject.trace, subject.own_seats)
    _check_names(subject, job)
    placement = place(subject.outline, job.config, job.layout)
    if not placement.has_blocks and job.layout.ipus > 1:
        return bound_of(job, subject.trace, None)
    return bound_of(job, subject.trace, placement.seats(subject.steps), subject.marks(placement.checkpoints))


def visited_ipus(steps: Sequence[Step], seats: Sequence[Seat]) -> list[int]:
    """Return the IPU of each stage in order of execution, as `stage_ipus` states it."""
    ipus = (seat.ipu for step, seat in zip(steps, seats) if step.parameters or (step.op and step.op.is_placed))
    return [ipu for ipu, _ in itertools.groupby(ipus)] or [0]


def stray_weights(subject: Subject, bound: Bound) -> list[tuple[str, str, int]]:
    """Return each module that reads a parameter of another IPU, which a pipeline refuses, with that and its IPU."""
    return list(split_weights(subject.steps, bound.seats)) if bound.seats and bound.job.pipelined else []


def passed_over(subject: Subject, job: Job) -> Iterator[Diagnostic]:
    """Yield the names that match no module, and without which the bound still holds."""
    for found in unmatched_names(subject.outline, job.config):
        if found.key == CHECKPOINTS or is_for_another_model(found, job.config):
            yield found


def _check_names(subject: Subject, job: Job) -> None:
    config, harmless = job.config, list(passed_over(subject, job))
    unmatched = [found for found in unmatched_names(subject.outline, config) if found not in harmless]
    if unmatched:
        raise ConfigError(unmatched)
    if split_key(config) == SPLITS:
        entered = [step.module for step in subject.steps if step.kind == "enter"]
        starts = [part.identity for part in split_modules(subject.outline, config)]
        for position, (earlier, later) in enumerate(zip(starts, starts[1:]), 1):
            if earlier in entered and later in entered and entered.index(later) < entered.index(earlier):
                raise wrong_order(config, position)
