"""Give a lower bound on each IPU's memory: weights, accumulators, optimizer state and the activations it must hold.

The model is built and traced on torch's meta device, so its size costs nothing, and no SDK is needed. The verdict is
cannot-fit (exit 1) or not-ruled-out (exit 0); other activations, code and exchange buffers are left out.

  ipuopts fit bert-large:128-pod16 --model models:bert
  ipuopts fit config.yaml --model train.py:build --set offload_optimizer=false --suggest"""

from __future__ import annotations

import argparse
import sys
from typing import TYPE_CHECKING

from ipuopts.cli.common import FINDINGS, FINE, NOT_CHECKED, complain, load_one, tell
from ipuopts.cli.parsers import DEFAULT_MODE, SOURCE_HELP, add_source_flags
from ipuopts.cli.user_code import NoModel, give_up, model_function, poptorch_importable, stdout_to_stderr
from ipuopts.diagnostics import WARNING, ConfigError, errors_in
from ipuopts.fit.measuring import MemoryBound, measure
from ipuopts.model.function import MODEL_HELP, ModelError, validate
from ipuopts.report.machine import as_json
from ipuopts.rules.assembling import job_of
from ipuopts.rules.bound.loads import CANNOT_FIT
from ipuopts.rules.job import Job
from ipuopts.rules.run import check_job, reading_problems
from ipuopts.wording import counted, listed

if TYPE_CHECKING:
    from torch import nn


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=SOURCE_HELP)
    parser.add_argument("--model", type=validate, required=True, metavar="MODULE:FUNCTION", help=MODEL_HELP)
    parser.add_argument(
        "--suggest",
        action="store_true",
        help="propose the split that is most even in compute, and what brings a refused config under the bound",
    )
    add_source_flags(parser, ("text", "json"), DEFAULT_MODE)


def run(args: argparse.Namespace) -> int:
    job = job_of(*load_one(args, args.source))
    complain([found for found in reading_problems(job.config) if found.severity == WARNING])
    try:
        with stdout_to_stderr(), poptorch_importable():
            bound = _measure(args.model, job, args.suggest)
    except NoModel as failure:
        return give_up(failure)
    sys.stdout.write(as_json(bound.to_dict()) if args.format == "json" else str(bound))
    tell(*(f"warning: {line}" for line in bound.warnings))
    errors = errors_in(check_job(job))
    if errors:
        rules = listed(dict.fromkeys(found.rule for found in errors))
        tell(f"warning: memory apart, ipuopts check finds {counted(len(errors), 'error')} in this config: {rules}")
    return FINDINGS if bound.verdict == CANNOT_FIT else FINE


def _measure(spec: str, job: Job, suggest: bool) -> MemoryBound:
    try:
        model, inputs = _build(spec, job)
        if model.training != job.training:  # otherwise, layers that the function froze stay frozen
            model.train(job.training)
        return measure(model, inputs, job, suggest)
    except ModelError as error:
        raise NoModel(NOT_CHECKED, str(error)) from None
    except SystemExit as error:
        raise NoModel(NOT_CHECKED, f"{spec} raised SystemExit: {error}") from error


def _build(spec: str, job: Job) -> tuple[nn.Module, object]:
    try:
        from ipuopts.model.skeleton import build_on_meta
    except (ImportError, OSError) as error:
        message = f"fit needs torch, which cannot be imported ({error}); pip install 'ipuopts[torch]'"
        raise NoModel(NOT_CHECKED, message) from None
    function = model_function(spec)  # outside the meta device, so that the module's own tensors are real
    try:
        model, inputs = build_on_meta(function, job.config)
    except (ModelError, ConfigError):  # the second is from prepare_model, and is a finding on the config
        raise
    except Exception as error:
        raise NoModel(NOT_CHECKED, f"{spec} raised {type(error).__name__}: {error}") from error
    if not all(parameter.is_meta for parameter in model.parameters()):
        tell(f"note: {spec} does not build on the meta device, so its parameters took real memory")
    return model, inputs
