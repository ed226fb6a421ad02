"""Look at the model that is being compiled: what suits it, what the memory bound says, and why it was refused."""

from __future__ import annotations

import dataclasses
import os
import pickle
import traceback
from typing import Any, Callable, TypeVar

import torch
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.conv import _ConvNd

from ipuopts.compile import failures
from ipuopts.compile.results import COMPILED, CRASHED, INVALID_OPTIONS, UNSUPPORTED_OP, ModelFacts, Outcome, Result
from ipuopts.config import Config
from ipuopts.diagnostics import Diagnostic
from ipuopts.fit.measuring import memory_bound
from ipuopts.model.inputs import full_step, micro_batches_per_step
from ipuopts.sdk.hardware import BYTES_PER_TILE, TILES
from ipuopts.trace.verdict import check_compile

T = TypeVar("T")
# An offline target takes any number of IPUs, and hardware does not.
_ONLY_HARDWARE_REFUSES = ("ipus-not-power-of-two", "rounding-breaks-replication")


def aside(look: Callable[[], T]) -> T | None:
    """Call a function in a copy of this process, so that no trace leaves a mark on the model that is compiled.

    It only advises, so if it fails, the log has the cause and the result is None.
    """
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            torch.set_num_threads(1)  # the other threads did not come along
            with open(writing, "wb") as pipe:
                pipe.write(pickle.dumps(look()))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return pickle.loads(answer) if answer else None


def survey(model: torch.nn.Module, inputs: object, config: Config) -> ModelFacts:
    """Return the facts of a model, for one micro batch of inputs. Those of the bound are left out if it fails."""
    modules = dict(model.named_modules())
    return dataclasses.replace(
        aside(lambda: _bound(model, inputs, config)) or ModelFacts(),
        has_convolutions=any(isinstance(module, _ConvNd) for module in modules.values()),
        has_batch_norm=any(isinstance(module, _BatchNorm) and module.training for module in modules.values()),
        modules=list(modules),
    )


def _bound(model: torch.nn.Module, inputs: object, config: Config) -> ModelFacts:
    bound, best_split = memory_bound(model, inputs, config), None
    cannot_fit = bound.verdict == "cannot-fit"
    if cannot_fit and (config.pipeline_splits or config.layers_per_ipu):
        suggested = memory_bound(model, inputs, config, suggest=True).best_split or {}
        # A split that needs more stages brings another accumulation, and so another global batch.
        best_split = None if "gradient_accumulation" in suggested else suggested
    return ModelFacts(ipu_bytes=[load.bytes for load in bound.ipus], cannot_fit=cannot_fit, best_split=best_split)


def ruled_out(model: ModelFacts, ipu_version: int) -> Result | None:
    """Return the result of a compile that need not be run, since the bound alone overfills an IPU."""
    if not model.cannot_fit:
        return None
    tiles, available, fullest = TILES[ipu_version], BYTES_PER_TILE[ipu_version], max(model.ipu_bytes)
    result = failures.out_of_memory(list(model.ipu_bytes).index(fullest), -(-fullest // tiles), available)
    share = fullest / (tiles * available)
    result.message = f"not compiled, since the bound of `ipuopts fit` is {share:.0%} of IPU {result.ipu}"
    result.is_ruled_out = True
    return result


def refusals_of(model: torch.nn.Module, inputs: object, options: Any, config: Config) -> list[Diagnostic]:
    """Return what a trace says that PopTorch refuses, for one micro batch of inputs."""

    def trace() -> list[Diagnostic]:
        args, kwargs = full_step(inputs, micro_batches_per_step(options.toDict()))
        return check_compile(model, args, kwargs, options, config.modes[0]).refusals

    return aside(trace) or []


def explained(result: Result, refusals: list[Diagnostic]) -> Result:
    """Add what a trace of the model has found: the rule and line behind a refusal, or what only hardware refuses."""
    for found in refusals:
        if found.rule in _ONLY_HARDWARE_REFUSES:
            if result.outcome == COMPILED:
                return Result(INVALID_OPTIONS, f"it compiles offline, but {found.message}", finding=found)
        elif result.finding is not None:
            if found.rule == result.finding.rule:
                return dataclasses.replace(result, finding=found)
        elif result.outcome in (CRASHED, UNSUPPORTED_OP) and found.rule != "cannot-fit":
            # Many of PopTorch's refusals are a bare KeyError or an internal assertion.
            outcome: Outcome = INVALID_OPTIONS if found.key else UNSUPPORTED_OP
            facts = result.facts if found.key else {"ops": [], **result.facts}
            return dataclasses.replace(result, outcome=outcome, message=found.message, facts=facts, finding=found)
    return result
