"""Move a config to another number of IPUs at the same global batch, and print it as `show` does.

Where no accumulation gives the same batch, it exits 1 and lists the nearest choices.

  ipuopts scale bert-large:128-pod16 --ipus 64 --format yaml
  ipuopts scale resnet50:pod16 --ipus 64 --nearest"""

from __future__ import annotations

import argparse

from ipuopts.cli import FINDINGS
from ipuopts.cli.common import load_one, overrides_of, tell
from ipuopts.cli.parsers import DEFAULT_MODE, SOURCE_HELP, add_source_flags, positive
from ipuopts.cli.show import FORMATS, show
from ipuopts.config.loading import Loader
from ipuopts.config.scaling import scaling_to
from ipuopts.diagnostics import TRAIN
from ipuopts.sources.native import canonical_key


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=SOURCE_HELP)
    parser.add_argument("--ipus", type=positive, required=True, metavar="N", help="the IPUs of the other system")
    parser.add_argument("--nearest", action="store_true", help="let the global batch drift as little as it must")
    add_source_flags(parser, FORMATS, DEFAULT_MODE)


def run(args: argparse.Namespace) -> int:
    config, mode = load_one(args, args.source)
    scaling = scaling_to(config, mode, args.ipus)
    if not scaling.is_exact and not args.nearest:
        least = scaling.least_accumulation
        minimum = f", where the pipeline needs accumulation of at least {least}" if least > 1 else ""
        tell(f"error: a global batch of {scaling.config.global_batch_size} cannot be kept on {args.ipus} IPUs{minimum}")
        tell("The nearest choices (--nearest takes the first):", *("  " + scaling.describe(c) for c in scaling.choices))
        if scaling.smaller_micro_batch:
            tell("With a smaller micro batch:", "  " + scaling.describe(scaling.smaller_micro_batch))
        return FINDINGS
    changes = scaling.overrides()
    assignments = [f"{key}={' '.join(value) if key == 'unset' else value}" for key, value in changes.items() if value]
    # The source is read again, since a dialect's values can depend on the replicas.
    own_replicas = {"inference.replicas": config.inference.get("replicas")} if mode == TRAIN else {}
    typed = {key: value for key, value in overrides_of(args).items() if canonical_key(key) != "replicas"}
    reread = Loader.with_overrides({**typed, "replicas": changes["replicas"]}, args.mode).load(args.source)
    scaled = Loader.with_overrides({**changes, **own_replicas}).load(reread)
    status = show(args, scaled, mode, assignments)
    tell(
        f"On {args.ipus} IPUs: {scaling.describe(scaling.choices[0])}",
        *(f"note: {line}" for line in scaling.reminders()),
    )
    return status
