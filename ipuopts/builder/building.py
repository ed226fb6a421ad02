"""Check a config where it will run, then make the calls on an `Options`."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import warnings
from typing import Any, Collection, Iterable

from ipuopts import offline
from ipuopts.builder import backends, host_rng
from ipuopts.checker.effective import Situation
from ipuopts.checker.examine import Examination, unknown_keys
from ipuopts.checker.rules.environment import VARIABLES
from ipuopts.config import Config, launch
from ipuopts.config.planning import plan
from ipuopts.diagnostics import NOTE, TRAIN, WARNING, ConfigError, ConfigWarning, Diagnostic, errors_in
from ipuopts.options import OPTIONS
from ipuopts.sdk.calls import Call
from ipuopts.sdk.setters import calls_for
from ipuopts.sdk.settings import Settings
from ipuopts.wording import suggestion

log = logging.getLogger("ipuopts")

_OWNED_BY_POPDIST = ("replication_factor", "ipu_id", "num_distributed_processes", "distributed_process_id")


class Build:
    """Options that are examined but not yet changed, so that an error leaves the caller's as they were."""

    def __init__(
        self,
        config: Config,
        mode: str,
        options: Any = None,
        backend: str = "auto",
        only: Collection[str] | None = None,
        may_use_poprun: bool = False,
    ) -> None:
        if options is not None and not hasattr(options, "_Popart"):
            raise TypeError(
                f"opts must be a poptorch.Options or an ipuopts.offline.Options, not {type(options).__name__}"
            )
        if options is not None:
            own = "offline" if isinstance(options, offline.Options) else "poptorch"
            if backend not in ("auto", own):
                raise ValueError(f"backend is {backend!r}, but opts are {own} options")
            backend = own
        self.module = backends.choose(backend)
        self.falls_back = backend == "auto" and self.module is offline
        self.launch = launch.detect(config.distributed_env_vars, may_import=not may_use_poprun)
        self._shared_by = launch.ALONE if launch.works_alone(config, mode) else self.launch
        if options is None:
            options = backends.new_options(self.module, self._shared_by, config.ipus_per_replica)
        self.options, self.mode = options, mode
        environment = {name: os.environ[name] for name in VARIABLES if name in os.environ}
        release = backends.installed_release(self.module, options)
        situation = Situation(Settings.of(options), environment, self._shared_by, release)
        self.examination = Examination(config, mode, situation, may_use_poprun)
        self.config = self.examination.config
        # With `only`, the whole config is still examined, but no other key is set.
        self._draft = self.examination.draft if only is None else plan(self.config, situation.base, only)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """A base entry is not faulted for what it leaves unset, but whoever builds from it should know."""
        excused = [found.replace(severity=WARNING) for found in self.examination.excused]
        return self.examination.diagnostics + excused

    def calls(self) -> list[Call]:
        draft = self._draft
        own = set(draft.own_written)
        if backends.is_popdist(self.options):
            own.difference_update(_OWNED_BY_POPDIST)
        elif self._shared_by.launcher == launch.POPRUN:
            own.discard("ipu_id")
        return calls_for(draft.settings, own, draft.popart_written)

    def apply(self, keep_host_rng: bool = False) -> Any:
        options = self.options.clone() if getattr(self.options, "_is_frozen", False) else self.options
        keeps = keep_host_rng or self.mode != TRAIN or host_rng.is_seeded_by_rank
        with host_rng.preserved() if keeps and "seed" in self.config.given else contextlib.nullcontext():
            for call in self.calls():
                call.make(options, self.module)
        return options

    def finish(self, diagnostics: list[Diagnostic]) -> Any:
        """Report, then return the options."""
        report(diagnostics + (unknown_keys(self.config) if log.isEnabledFor(logging.INFO) else []))
        if self.falls_back:
            warn("PopTorch is not installed, so these are ipuopts.offline options, which cannot compile")
        draft = self._draft
        if "engineOptions.autoReport.directory" in draft.entries_written:
            log.info("The profile will be in %s", draft.settings.popart["engineOptions"]["autoReport.directory"])
        return self.apply()


def unused_overrides(config: Config, overrides: Iterable[str]) -> list[Diagnostic]:
    """For a function that returns no Config, a keyword that passes through reaches nobody."""
    reported = {found.key for found in config.diagnostics}
    unused = [key for key in overrides if key not in reported and config._own_value(key) is not None]
    messages = {key: f"{key} is no option, so it does nothing{suggestion(key, [*OPTIONS, 'opts'])}" for key in unused}
    return [Diagnostic("unknown-keys", WARNING, message, key) for key, message in messages.items()]


def report(diagnostics: Iterable[Diagnostic]) -> None:
    """Raise the errors, or else issue the warnings and log the notes."""
    found = list(diagnostics)
    if errors_in(found):
        raise ConfigError(errors_in(found))
    for diagnostic in found:
        if diagnostic.severity == NOTE:
            log.info("%s", diagnostic)
        else:
            warn(str(diagnostic), diagnostic)


def warn(message: str, diagnostic: Diagnostic | None = None) -> None:
    """Warn at the first caller outside this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("ipuopts."):
        level, frame = level + 1, frame.f_back
    warning = ConfigWarning(message)
    warning.diagnostic = diagnostic
    warnings.warn(warning, stacklevel=level)
