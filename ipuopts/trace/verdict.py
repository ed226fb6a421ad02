"""Judge one compile without the SDK: trace the model, and run every rule on what that shows."""

from __future__ import annotations

import os
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

import torch

from ipuopts.config import Config
from ipuopts.config.loading import from_settings
from ipuopts.diagnostics import ERROR, TRAIN, ConfigError, Diagnostic, Mode, Origin, errors_in
from ipuopts.model.callers import is_called_by_optimum, user_place
from ipuopts.model.function import ModelError
from ipuopts.model.ops.errors import Error
from ipuopts.model.ops.recording import type_on_ipu
from ipuopts.model.ops.structure import map_tensors, tensors_in
from ipuopts.rules.assembling import blank_config, job_of
from ipuopts.rules.environment import VARIABLES
from ipuopts.rules.every import RULES
from ipuopts.rules.job import Context, Fact, Job
from ipuopts.rules.rule import NOT_TRACED
from ipuopts.rules.run import check_job, once_each, reported
from ipuopts.rules.traced.agreement import LAYOUT_DIFFERS
from ipuopts.sdk.graph import Trace
from ipuopts.sdk.settings import Settings
from ipuopts.sdk.value_types import well_typed
from ipuopts.trace.differences import differences
from ipuopts.trace.facts import facts_of_optimizer, facts_of_trace, mistyped_value, off_in_some_group, optimizer_name
from ipuopts.trace.tracing import Model, NotTraced, described, run_forward, site_of
from ipuopts.values import thaw
from ipuopts.wording import counted


class Verdict(NamedTuple):
    """What one compile would come to."""

    diagnostics: list[Diagnostic]
    trace: Trace | None  # None if forward did not finish
    output: Any  # what forward returns for one micro batch, as meta tensors of the types that an IPU gives
    job: Job
    micro_batch_size: int | None  # the first dimension of the first input that has one
    failure: BaseException | None  # what stopped forward, where that is no refusal of the SDK's
    error_type: type[Exception] = Error  # what the SDK raises for the refusals

    @property
    def config(self) -> Config | None:
        """The options with the traced facts, or None if they hold values that no config can."""
        facts = {key: thaw(fact.value) for key, fact in self.job.context.facts.items()}
        if not facts.get("overlap_io"):
            facts.pop("overlap_io", None)
        if self.micro_batch_size:
            facts["micro_batch_size"] = self.micro_batch_size
        try:
            return from_settings(self.job.plan.settings, self.job.mode, facts)
        except ConfigError:
            return None

    @property
    def refusals(self) -> list[Diagnostic]:
        """The errors at which the SDK would stop."""
        return [found for found in errors_in(self.diagnostics) if found.rule not in (NOT_TRACED, LAYOUT_DIFFERS)]

    @property
    def refused(self) -> bool:
        return bool(self.refusals)

    def error(self) -> Exception:
        """Return the exception for the call that is refused."""
        error = self.error_type("\n".join(map(str, self.refusals)))
        vars(error)["diagnostics"] = self.refusals
        return error


def check_compile(
    model: Model,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    options: Any,
    mode: Mode,
    optimizer: Any = None,
    origins: Mapping[str, Origin] | None = None,
    config: Config | None = None,
) -> Verdict:
    """Judge the compile of a model for one whole step of inputs. A fault of the model's never raises.

    `origins` says where each setting was made, and under "optimizer" where the optimizer was. `config` is the one
    that the options were built from, if any.
    """
    context = context_of(options, origins or {})
    micro_batch, uneven = _first_micro_batch((tuple(args), dict(kwargs)), context.base, user_place())
    if uneven is not None:
        job = job_of(config or blank_config(mode), mode, context)
        return Verdict([uneven.replace(mode=mode), *check_job(job)], None, None, job, None, None, AssertionError)
    return check_micro_batch(model, micro_batch[0], micro_batch[1], config, mode, context, optimizer)


def context_of(options: Any, lines: Mapping[str, Origin]) -> Context:
    """Return the context of a compile with these options, in this process and at the user's line that is running."""
    environment = {name: os.environ[name] for name in VARIABLES if name in os.environ}
    place, is_in_optimum = user_place(), is_called_by_optimum()
    return Context(
        Settings.of(options), environment, by_hand=True, place=place, is_in_optimum=is_in_optimum, lines=lines
    )


def check_micro_batch(
    model: Model,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    config: Config | None,
    mode: Mode,
    context: Context,
    optimizer: Any = None,
) -> Verdict:
    """Judge the compile of a model for one micro batch, with the context's options or else those of the config."""
    source, place = config or blank_config(mode), context.place or user_place()
    settings = context.base if context.by_hand else job_of(source, mode, context).plan.settings
    size = next((len(tensor) for tensor in tensors_in((args, kwargs)) if tensor.dim()), None)
    facts: dict[str, Fact] = {}
    found: list[Diagnostic] = []
    if optimizer is not None and mode == TRAIN:
        made_at = context.lines.get("optimizer")
        facts.update(facts_of_optimizer(optimizer, made_at))
        context = context._replace(off_in_some_group=off_in_some_group(optimizer))
        found += _optimizer_faults(optimizer, model, made_at or place)
    trace = output = stop = None
    try:
        trace, result = run_forward(model, args, kwargs, settings, place)
    except NotTraced as error:
        stop = error
        context = context._replace(trace=stop.so_far, is_whole=False)
        found += stop.diagnostics
    else:
        context = context._replace(trace=trace)
        output = map_tensors(result, _as_from_an_ipu)
        facts.update(facts_of_trace(trace))
        found += trace.faults
        if config is not None:
            found += differences(config.for_mode(mode), model, trace, place)
    job = job_of(source, mode, context._replace(facts=facts))
    found = check_job(job) + [one.replace(config=source.name, mode=mode) for one in reported(found, source.ignore)]
    failure = None
    if stop is not None and not _is_explained(stop, found, place):
        failure = stop.__cause__ or stop
        found.append(_unfinished(stop, place).replace(config=source.name, mode=mode))
    raised = stop and stop.__cause__
    error_type = type(raised) if isinstance(raised, Exception) and hasattr(raised, "diagnostics") else Error
    return Verdict(once_each(found), trace, output, job, size, failure, error_type)


def _is_explained(stop: NotTraced, found: list[Diagnostic], place: Origin) -> bool:
    """Say whether an error says why forward did not finish. If a config ignores it, the rest is unseen all the same."""
    if stop.refusal is not None:
        return any(one.rule == stop.refusal.rule for one in found)
    assert stop.__cause__ is not None
    site = site_of(stop.__cause__, place)
    at_site = [one for one in errors_in(found) if (one.file, one.line) == (site.place.file, site.place.line)]
    return site.place != place and any(site.library in "".join(one.details) for one in at_site)


def _unfinished(stop: NotTraced, place: Origin) -> Diagnostic:
    if stop.refusal is None:
        return not_traced(stop.__cause__ or stop, "forward", place)
    message = f"the model could not be checked beyond this line: {stop.refusal.message}"
    return stop.refusal.replace(rule=NOT_TRACED, message=message)


def finding_here(rule: str, message: str, fix: str = "") -> Diagnostic:
    """Return a finding of a declared rule at the user's line that is running."""
    return Diagnostic.at(user_place(), rule, RULES[rule].severity, message, fix=fix)


def not_traced(error: BaseException, culprit: str, default: Origin) -> Diagnostic:
    """Return the finding for an exception that is no refusal, at the last of the user's lines that it passed."""
    is_whole = isinstance(error, ModelError)  # a message of ours
    reason = str(error).strip().partition("\n")[0] if is_whole else f"{culprit} raised {described(error)}"
    return site_of(error, default).finding(NOT_TRACED, ERROR, f"the model could not be checked: {reason}")


def _optimizer_faults(optimizer: Any, model: Model, place: Origin) -> Iterator[Diagnostic]:
    if optimizer_name(optimizer) is None:
        message = f"PopTorch has no {type(optimizer).__name__}: it has SGD, Adam, AdamW, RMSprop and LAMB"
        yield Diagnostic.at(place, "optimizer-unsupported", ERROR, message)
    elif mistyped := mistyped_value(optimizer):
        yield Diagnostic.at(place, "optimizer-value-type", ERROR, mistyped, fix="convert it with tuple() or float()")
    if isinstance(model, torch.nn.Module):
        weights = (*model.parameters(), *model.buffers())
        own = {weight.data_ptr() for weight in weights if not torch.nn.parameter.is_lazy(weight)}
        held = [weight for group in optimizer.param_groups for weight in group["params"]]
        others = [one for one in held if not torch.nn.parameter.is_lazy(one) and one.data_ptr() not in own]
        if others:
            message = (
                f"the optimizer holds {counted(len(others), 'parameter')} that the model does not, "
                f"such as one of shape {list(others[0].shape)}"
            )
            fix = "make the optimizer last, from the parameters of the model that trainingModel gets"
            yield Diagnostic.at(place, "optimizer-for-another-model", ERROR, message, fix=fix)


def _first_micro_batch(step: Any, settings: Settings, place: Origin) -> tuple[Any, Diagnostic | None]:
    held = well_typed(settings).poptorch
    factors = {
        "device iterations": held["device_iterations"],
        "gradient accumulation": held["gradient_accumulation"],
        "replicas with inputs of their own": held["replication_factor"] // max(1, held["input_group_size"]),
    }
    count = 1
    for factor in factors.values():
        count *= max(1, factor)  # other rules report a count that is none
    for tensor in tensors_in(step):
        rows = len(tensor) if tensor.dim() else 1
        if rows % count:
            product = " x ".join(f"{factor} ({name})" for name, factor in factors.items() if factor > 1)
            message = (
                f"an input has the shape {list(tensor.shape)}, and its first dimension is no multiple of {product}"
            )
            fix = f"pass {count} micro batches in each call, as poptorch.DataLoader does with these options"
            return None, Diagnostic.at(place, "batch-not-divisible", ERROR, message, fix=fix)
    return map_tensors(step, lambda tensor: tensor[: len(tensor) // count] if tensor.dim() else tensor), None


def _as_from_an_ipu(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(tensor.shape, dtype=type_on_ipu(tensor.dtype), device="meta")
