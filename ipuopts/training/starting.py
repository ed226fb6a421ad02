"""The start of a run: resolve, check, log and save."""

from __future__ import annotations

import logging
import sys
from typing import Any, NoReturn

from ipuopts.building import prepare_build, preview_build
from ipuopts.config import Config
from ipuopts.config.launch import Launch, under_launch, works_alone
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import INFERENCE, NOTE, TRAIN, ConfigError, Diagnostic, Mode, errors_in
from ipuopts.redaction import without_secrets
from ipuopts.report.export import complete
from ipuopts.report.overview import batch_arithmetic, dropped, ipu_layout, overview
from ipuopts.report.text import render, wants_colour
from ipuopts.reporting import log, report, warn
from ipuopts.training import resuming, run_folder
from ipuopts.training.parsed import ParsedArguments, allow_arguments_in_torch_load
from ipuopts.training.seeding import require_seeded_for
from ipuopts.wording import listed, printable


def setup(args: object, evaluation: bool = False) -> Config:
    """Resolve and check the arguments, log the batch arithmetic, and save the run if `run_dir` is set.

    The config returned has the launcher's replicas, and in evaluation, the values that inference uses.
    With `args.dry_run` it prints the config and exits: 0, or 1 on errors.
    """
    mode: Mode = INFERENCE if evaluation else TRAIN
    _start_logging(args)
    if _argument(args, "dry_run") or _argument(args, "dryrun"):
        _dry_run(args, mode)
    allow_arguments_in_torch_load()
    source = Loader().load(args)
    build = prepare_build(source, mode, backend="offline")
    report(build.diagnostics)
    if not works_alone(source, mode):
        require_seeded_for(build.launch)
    say = log.info if build.launch.rank == 0 else log.debug
    for line in batch_arithmetic(build.config) + ipu_layout(build.examination)[:1]:
        say("%s", printable(line))
    left_out = dropped(source) if evaluation else []
    if left_out:
        say("Evaluation drops these training settings: %s", listed(left_out))
    launched = under_launch(source, build.launch)
    if launched.run_dir:
        data, note = _to_save(args, launched, build.launch)
        _say_where(run_folder.save(launched.run_dir, data, note, mode, build.launch, build.apply(keep_host_rng=True)))
    _set_host(source)
    return build.config if evaluation else launched


def _to_save(args: object, config: Config, launch: Launch) -> tuple[dict[str, Any], resuming.Note]:
    """Return the complete config without its secrets, and what `parse_args` must know to resume from it."""
    if not (isinstance(args, ParsedArguments) and hasattr(args, "_memory")):
        return without_secrets(complete(config)), resuming.Note()
    memory, as_parsed = args._memory, args._as_parsed()
    parsed = without_secrets(as_parsed._for_rerun(under_launch(Loader().load(as_parsed), launch)))
    saved = without_secrets(args._for_rerun(config))
    for difference in resuming.differences(memory.resumed, parsed, saved):
        warn(printable(f"this run does not repeat the one that it resumes: {difference}"))
    unset = [name for name, value in vars(as_parsed).items() if value is None]
    return saved, resuming.Note.of(parsed, saved, unset, memory.defaults)


def _say_where(saved: run_folder.Saved) -> None:
    if saved.config is None:
        log.info("This rank's options are saved in %s", printable(saved.options))
        return
    where = f"this run's config is saved in {saved.config}, and its options in {saved.options}"
    if saved.beside:  # whoever expects this run under the usual name must hear of it, at any log level
        log.warning("%s", printable(f"{saved.beside} holds something else, and is kept; {where}"))
    else:
        log.info("%s", printable(where[0].upper() + where[1:]))


def _argument(args: object, name: str) -> object:
    return args.get(name) if isinstance(args, dict) else getattr(args, name, None)


def _dry_run(args: object, mode: Mode) -> NoReturn:
    try:
        source = Loader().load(args)
        build = preview_build(source, mode)
        diagnostics: list[Diagnostic] = [found for found in build.diagnostics if found.severity != NOTE]
        if source.mode in (None, mode):
            print(overview(source, build.examination, build.calls()), end="", flush=True)
    except ConfigError as error:
        diagnostics = error.diagnostics
    sys.stderr.write(render(diagnostics, wants_colour(sys.stderr)))
    sys.exit(1 if errors_in(diagnostics) else 0)


def _start_logging(args: object) -> None:
    """Show this package's log for a script that took its flags, and leave the root logger to the script."""
    if not hasattr(args, "log_level"):
        return
    named = getattr(logging, str(args.log_level).upper(), None)
    if isinstance(named, int):
        log.setLevel(named)
    else:
        log.setLevel(logging.DEBUG if _argument(args, "verbose") else logging.INFO)
    if not log.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("ipuopts: %(message)s"))
        handler.addFilter(lambda record: not logging.getLogger().handlers)
        log.addHandler(handler)


def _set_host(config: Config) -> None:
    if all(value is None for value in (config.cudnn_deterministic, config.cudnn_benchmark, config.allow_tf32)):
        return
    import torch

    if config.cudnn_deterministic is not None:
        torch.backends.cudnn.deterministic = config.cudnn_deterministic
    if config.cudnn_benchmark is not None:
        torch.backends.cudnn.benchmark = config.cudnn_benchmark
    if config.allow_tf32 is not None:
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = config.allow_tf32
