"""`ipuopts check --model`: the static check, and then a trace of the function's model in each mode of each config."""

from __future__ import annotations

import argparse
import os
from typing import Callable, Sequence

from ipuopts.cli.common import NOT_CHECKED, tell
from ipuopts.cli.user_code import NoModel, give_up, model_function, poptorch_importable, stdout_to_stderr
from ipuopts.config import Config
from ipuopts.config.internal import provenance_of
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import Diagnostic, Mode
from ipuopts.rules.checking import Checker
from ipuopts.rules.rule import NOT_TRACED
from ipuopts.trace.checking import check_model_function

Check = Callable[[Config, Mode], Sequence[Diagnostic]]


class ModelChecker(Checker):
    """A checker whose findings on each config come from `check_with_model`."""

    def __init__(self, loader: Loader, mode: Mode | None, check_with_model: Check) -> None:
        super().__init__(loader, mode)
        self._check_with_model = check_with_model

    def findings_of(self, config: Config, mode: Mode) -> list[Diagnostic]:
        found = list(self._check_with_model(config, mode))
        if provenance_of(config).is_base and any(one.rule == NOT_TRACED for one in found):
            # It may lack keys that the function needs, and that the entries which build on it give.
            self.skipped.append(f"the model of {config.name} for {mode} (a base entry)")
            return super().findings_of(config, mode)
        return [_with_short_paths(one) for one in found]


def run(args: argparse.Namespace, loader: Loader, report: Callable[[argparse.Namespace, Checker], int]) -> int:
    """Check the sources, have `report` write out the findings, and return the exit status."""
    try:
        import torch  # noqa: F401
    except (ImportError, OSError) as error:
        tell(f"error: --model needs torch 2, which cannot be imported ({error}); pip install 'ipuopts[torch]'")
        return NOT_CHECKED
    with stdout_to_stderr(), poptorch_importable():
        try:
            function = model_function(args.model)
        except NoModel as failure:
            return give_up(failure)
        checker = ModelChecker(loader, args.mode, lambda config, mode: check_model_function(function, config, mode))
        for source in args.sources:
            checker.check(source)
    return report(args, checker)


def _with_short_paths(found: Diagnostic) -> Diagnostic:
    """Python knows a module by its absolute path, and annotations in CI need one within the checkout."""
    inside = os.path.join(os.getcwd(), "")
    file = found.file[len(inside) :] if found.file and found.file.startswith(inside) else found.file
    return found.replace(file=file, details=tuple(detail.replace(f" at {inside}", " at ") for detail in found.details))
