"""What the commands share: loading a source, and how trouble is reported."""

from __future__ import annotations

import argparse
import sys
from typing import Any, Sequence

from ipuopts.config import Config
from ipuopts.config.finding import configs_named
from ipuopts.config.loading import OVERRIDE, Loader
from ipuopts.diagnostics import ERROR, WARNING, ConfigError, Diagnostic, Mode, errors_in
from ipuopts.diff.records import config_of
from ipuopts.formats.optimum import split_overrides
from ipuopts.report.text import render, wants_colour
from ipuopts.rules.rule import NO_VERDICT
from ipuopts.rules.run import examine
from ipuopts.sources.text import ReadBytes
from ipuopts.sources.yaml_tree import parse_value
from ipuopts.wording import printable

FINE, FINDINGS, WRONG_USAGE, NOT_CHECKED = range(4)
_LONGEST_WAIT_SECONDS = 1e9  # The system's timers overflow on `inf`.


def seconds(text: str) -> float:
    """Parse the value of a flag that sets a time limit."""
    try:
        if float(text) > 0:
            return min(float(text), _LONGEST_WAIT_SECONDS)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number of seconds above 0, not {text!r}")


def overrides_of(args: argparse.Namespace) -> dict[str, Any]:
    """Return the values of `--set`. A repeated `ignore`, `unset` or map adds to the earlier one."""
    overrides: dict[str, Any] = {}
    for key, text in split_overrides(args.set):
        value = parse_value(text, OVERRIDE)
        if key in ("ignore", "unset") and key in overrides:
            value = [*_items(overrides[key]), *_items(value)]
        elif isinstance(value, dict) and isinstance(overrides.get(key), dict):
            value = {**overrides[key], **value}
        overrides[key] = value
    return overrides


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else str(value).replace(",", " ").split()


def load_one(
    args: argparse.Namespace, source: str, takes_run_folder: bool = False, read_bytes: ReadBytes | None = None
) -> tuple[Config, Mode]:
    """Return a source's config and the mode to use. Raises `ConfigError`, with all findings, if it cannot be read."""
    if takes_run_folder:
        source = config_of(source)
    loader = Loader(overrides_of(args), args.mode, read_bytes)
    config = loader.load(source)
    configs_named(loader, source)  # a command refuses a file that has nothing to do with the IPU
    mode = args.mode or config.modes[0]
    if errors_in(config.diagnostics) or mode not in config.modes:
        errors = errors_in(examine(config, mode).diagnostics)
        if errors:
            raise ConfigError(errors)
    return config, mode


def status_of(diagnostics: Sequence[Diagnostic], strict: bool = False) -> int:
    """Return the exit status for some findings. An error stands, however little else could be checked."""
    if any(found.rule == "source-not-found" and found.key is None for found in diagnostics):
        return WRONG_USAGE
    if any(found.severity == ERROR and found.rule not in NO_VERDICT for found in diagnostics):
        return FINDINGS
    if any(found.rule in NO_VERDICT for found in diagnostics):
        return NOT_CHECKED
    return FINDINGS if strict and any(found.severity == WARNING for found in diagnostics) else FINE


def complain(diagnostics: Sequence[Diagnostic]) -> None:
    """Write findings that are not the result to standard error."""
    sys.stdout.flush()
    sys.stderr.write(render(diagnostics, wants_colour(sys.stderr)))


def tell(*lines: str) -> None:
    """Say something that is not a result."""
    sys.stdout.flush()
    sys.stderr.write("".join(printable(line) + "\n" for line in lines))
