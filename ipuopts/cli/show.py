"""Print a config's values with their origins, its batches, IPUs and pipeline, and the calls that will be made.

formats: yaml is a complete config that needs no preset; python, a function that needs only PopTorch;
poprun, the launch line; json, the values, the options' toDict() and the pipeline's utilisation.

  ipuopts show resnet50:pod64 --set micro_batch_size=16
  ipuopts show ipu_config.json --format yaml > config.yaml"""

from __future__ import annotations

import argparse
import sys
from typing import Sequence

from ipuopts.building import Build, preview_build
from ipuopts.cli.common import complain, load_one, status_of
from ipuopts.cli.parsers import DEFAULT_MODE, SOURCE_HELP, add_source_flags
from ipuopts.config import Config
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import NOTE, Mode, errors_in
from ipuopts.redaction import without_secrets
from ipuopts.report import export
from ipuopts.report.machine import as_json
from ipuopts.report.overview import overview
from ipuopts.rules.rule import RULES

FORMATS = ("text", "json", "yaml", "python", "poprun")


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=SOURCE_HELP)
    add_source_flags(parser, FORMATS, DEFAULT_MODE)


def run(args: argparse.Namespace) -> int:
    return show(args, *load_one(args, args.source))


def show(args: argparse.Namespace, config: Config, mode: Mode, more_overrides: Sequence[str] = ()) -> int:
    """Print the config even if the compiler would refuse it, unless PopTorch's own setters would."""
    build = preview_build(config, mode)
    diagnostics = [
        found for found in build.diagnostics if found.severity != NOTE or found.rule.startswith("environment")
    ]
    if not any(found.rule in RULES and RULES[found.rule].firm for found in errors_in(diagnostics)):
        assignments = [*(f"{key}={value}" for key, value in args.set), *more_overrides]
        sys.stdout.write(_formatted(args, config, build, assignments))
    complain(diagnostics)
    return status_of(diagnostics)


def _formatted(args: argparse.Namespace, config: Config, build: Build, assignments: list[str]) -> str:
    if args.format == "text":
        return overview(config, build.examination, build.calls())
    if args.format == "json":
        values = {**without_secrets(build.config.to_dict()), **export.batch_figures(build.config)}
        options, schedule = export.options_data(build.apply(keep_host_rng=True)), build.job.pipeline
        pipeline = schedule and {"stages": len(schedule.path), "utilisation": schedule.utilisation}
        return as_json({"config": values, "options": options, "pipeline": pipeline})
    if args.format == "yaml":
        chosen = Loader({"tuning": "none"}).load(config.for_mode(args.mode)) if args.mode else config
        return export.dump_yaml(export.complete(chosen))
    if args.format == "python":
        return export.python_function(config, build.mode)
    return export.poprun_line(build.config, ["--config", args.source, *assignments])
