"""Plan a config where it will run, check the plan, and make its calls on an `Options`.

Only the last step changes anything, so an error leaves the caller's options as they were:

    build = prepare_build(config, TRAIN)
    build.report(build.diagnostics)
    options = build.apply()
"""

from __future__ import annotations

import contextlib
import logging
import os
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, Callable, Collection, Iterable

from ipuopts import backends, offline
from ipuopts.caching import with_own_cache
from ipuopts.config import Config, launch
from ipuopts.config.internal import application_entries, application_value
from ipuopts.config.launch import Launch
from ipuopts.config.planning import plan_config
from ipuopts.diagnostics import TRAIN, WARNING, Diagnostic, Mode
from ipuopts.options import OPTIONS
from ipuopts.options.schema.plan import Plan
from ipuopts.reporting import log, report, warn
from ipuopts.rules.assembling import job_of
from ipuopts.rules.environment import VARIABLES
from ipuopts.rules.job import Context, Job
from ipuopts.rules.run import Examination, check_job, unknown_keys
from ipuopts.sdk.calls import Call
from ipuopts.sdk.setters import calls_for
from ipuopts.sdk.settings import Settings, is_options
from ipuopts.wording import suggestion

_OWNED_BY_POPDIST = ("replication_factor", "ipu_id", "num_distributed_processes", "distributed_process_id")

listeners: list[Callable[[Any, Config, list[str]], None]] = []
"""Each is told of every build: the options, their config, and the settings that it wrote."""


@dataclass(frozen=True)
class Build:
    """Options, and the plan that is not yet applied to them."""

    options: Any
    """PopTorch's, PopDist's or offline ones."""
    module: ModuleType
    """`poptorch`, or `ipuopts.offline` in its place."""
    launch: Launch
    job: Job
    only: Collection[str] | None = None
    """The config keys that a drop-in sets. All are checked."""
    falls_back: bool = False
    """Whether the options are offline ones only because PopTorch is missing."""

    @property
    def mode(self) -> Mode:
        return self.job.mode

    @property
    def config(self) -> Config:
        """The config as this mode uses it, with the launcher's replicas."""
        return self.job.config

    @cached_property
    def diagnostics(self) -> list[Diagnostic]:
        """What the rules find."""
        return check_job(self.job)

    @property
    def examination(self) -> Examination:
        return Examination(self.job, self.diagnostics)

    @cached_property
    def plan(self) -> Plan:
        """What `apply` sets."""
        if self.only is not None:
            return plan_config(self.config, self.job.context.base, self.only)
        return with_own_cache(self.job)

    def calls(self) -> list[Call]:
        """Return the setter calls that `apply` makes."""
        written = set(self.plan.poptorch_written)
        if backends.is_popdist(self.options):
            written.difference_update(_OWNED_BY_POPDIST)
        elif self.job.context.launch.launcher == launch.POPRUN:
            written.discard("ipu_id")
        return calls_for(self.plan.settings, written, self.plan.popart_written)

    def apply(self, keep_host_rng: bool = False) -> Any:
        """Make the calls, and return the options. Frozen ones are cloned first."""
        options = self.options.clone() if getattr(self.options, "_is_frozen", False) else self.options
        keeps_rng = keep_host_rng or self.mode != TRAIN or backends.is_seeded_by_rank
        with backends.keeping_host_rng() if keeps_rng and "seed" in self.config.given else contextlib.nullcontext():
            for call in self.calls():
                call.make(options, self.module)
        for listener in listeners:
            listener(options, self.config, [*self.plan.poptorch_written, *self.plan.popart_written])
        return options

    def report(self, diagnostics: list[Diagnostic]) -> None:
        """Raise or warn of `diagnostics`, and say what else the script should know of this build."""
        # A script need not be told of its own arguments.
        report(diagnostics + (unknown_keys(self.config, only_of_files=True) if log.isEnabledFor(logging.INFO) else []))
        if self.falls_back:
            warn(
                "PopTorch is not installed, so these are ipuopts.offline options, which cannot compile. "
                "Enable the Poplar SDK, or use the stand-in: ipuopts run SCRIPT, or ipuopts.use_stand_in()"
            )
        if "engineOptions.autoReport.directory" in self.plan.entries_written:
            log.info("The profile will be in %s", self.plan.settings.popart["engineOptions"]["autoReport.directory"])


def prepare_build(
    config: Config,
    mode: Mode,
    options: Any = None,
    backend: str = "auto",
    only: Collection[str] | None = None,
    wants_notes: bool = True,
) -> Build:
    """Take one mode of a config, and plan it for this process. With `only`, no other key will be set."""
    if options is not None:
        backend = _backend_of(options, backend)
    module = backends.choose(backend)
    launched = launch.detect(config.distributed_env_vars)
    options, context = _options_and_context(config, mode, module, launched, options)
    job = job_of(config, mode, context._replace(wants_notes=wants_notes, is_drop_in=only is not None))
    return Build(options, module, launched, job, only, falls_back=backend == "auto" and module is offline)


def preview_build(config: Config, mode: Mode) -> Build:
    """Plan a config to show it, with nothing of the SDK imported. A large job is taken to run under PopRun."""
    launched = launch.detect(config.distributed_env_vars, imports_popdist=False)
    options, context = _options_and_context(config, mode, offline, launched, None)
    return Build(options, offline, launched, job_of(config, mode, context._replace(assumes_poprun=True)))


def _backend_of(options: object, asked: str) -> str:
    if not hasattr(options, "_Popart"):
        raise TypeError(f"opts must be a poptorch.Options or an ipuopts.offline.Options, not {type(options).__name__}")
    backend = "offline" if backends.is_offline(options) else "poptorch"
    if asked not in ("auto", backend):
        raise ValueError(f"backend is {asked!r}, but opts are {backend} options")
    return backend


def _options_and_context(
    config: Config, mode: Mode, module: ModuleType, launched: Launch, options: Any
) -> tuple[Any, Context]:
    """Return the options to build on, new ones if there are none, and what a check needs to know of this process."""
    shared_by = launch.ALONE if launch.works_alone(config, mode) else launched
    if options is None:
        options = backends.new_options(module, shared_by, config.ipus_per_replica)
    environment = {name: os.environ[name] for name in VARIABLES if name in os.environ}
    release = backends.installed_release(module, options)
    return options, Context(Settings.of(options), environment, shared_by, release, options_only=True)


def unused_overrides(config: Config, overrides: Iterable[str]) -> list[Diagnostic]:
    """For a function that returns no Config, a keyword that passes through reaches nobody."""
    reported = {found.key for found in config.diagnostics}
    unread = application_entries(config).keys() - reported
    unused = [key for key in overrides if key in unread and application_value(config, key) is not None]
    for key in unused:
        if is_options(application_value(config, key)):
            raise TypeError(f"{key} is no parameter; the builders take the options to add to as opts")
    messages = {key: f"{key} is no option, so it does nothing{suggestion(key, [*OPTIONS, 'opts'])}" for key in unused}
    return [Diagnostic("unknown-keys", WARNING, message, key) for key, message in messages.items()]
