"""A training script's front door: one Namespace from its flags and a config."""

from __future__ import annotations

import argparse
import copy
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Sequence

from ipuopts.config import Config, launch
from ipuopts.config.internal import application_entries, copy_layer, with_layer
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import DEFAULT, ERROR, ConfigError, Diagnostic, Origin, errors_in
from ipuopts.files import reading_once
from ipuopts.options import OPTIONS, SPELLINGS
from ipuopts.options.names import spelled
from ipuopts.options.schema.kinds import Unreadable
from ipuopts.options.schema.nodes import is_null, to_python
from ipuopts.options.schema.option import FACT, META
from ipuopts.redaction import hides_a_secret, without_secrets
from ipuopts.report.text import render, wants_colour
from ipuopts.reporting import warn
from ipuopts.rules.run import reading_problems
from ipuopts.sources.layer import Layer
from ipuopts.sources.native import ARGUMENTS, read_native
from ipuopts.sources.text import MOST_BYTES
from ipuopts.training.command_line import CommandLine, read_command_line
from ipuopts.training.flags import COMMAND_LINE, STEERING, add_flags, flag_of
from ipuopts.training.parsed import ParsedArguments, ParseState, allow_arguments_in_torch_load, is_data
from ipuopts.training.resuming import SavedConfigReader
from ipuopts.training.script_keys import as_typed, converted, in_scripts_terms
from ipuopts.wording import printable, shown, suggestion

_ALWAYS_FILLED = ("micro_batch_size", "device_iterations", "gradient_accumulation", "replicas")
_EXCLUSIVE = (
    ("compile_only", "use_ipu_model"),
    ("compile_only", "ipu_id"),
    ("compile_only", "log_cycle_count"),
    ("use_ipu_model", "ipu_id"),
)
_REPEATABLE_TYPES = (None, int, float, str, bool, Path)  # converting their result again changes nothing
_SCRIPT = Origin(ARGUMENTS)


def parse_args(parser: argparse.ArgumentParser | None = None, argv: Sequence[str] | None = None) -> argparse.Namespace:
    """Add `--config` and the options' flags to a script's parser, and parse.

    Last wins: the script's defaults, the config, typed flags, trailing KEY=VALUE. An option that nothing gave is
    None, apart from the four batch counts.
    """
    parser = parser or argparse.ArgumentParser()
    add_flags(parser)
    allow_arguments_in_torch_load()
    args = ParsedArguments()
    try:
        line = read_command_line(parser, sys.argv[1:] if argv is None else argv, args)
        args._memory = _start_merge(line).finish()
    except ConfigError as error:
        is_finding = getattr(args, "dry_run", False) and any(found.file for found in error.diagnostics)
        parser.exit(1 if is_finding else 2, render(error.diagnostics, wants_colour(sys.stderr)))
    return args


@dataclass
class _Merge:
    """Brings a command line and its config together, in the script's Namespace."""

    line: CommandLine
    actions: dict[str, argparse.Action]
    """The script's arguments, by dest."""
    values: dict[str, Any]
    """`vars(args)`, which is filled in place."""
    given: set[str]
    """The script's arguments that have a value other than their default."""
    as_written: dict[str, object]
    config_dest: str
    steering: set[str]
    """The attributes that steer this invocation, and are no part of the config."""
    script_keys: set[str]
    shared: list[str]
    """The script's arguments that are options too, such as its --seed."""
    read_bytes: SavedConfigReader
    errors: list[Diagnostic] = field(default_factory=list)

    def finish(self) -> ParseState:
        config = self._config()
        # A config that has both batch_size and micro_batch_size shows that they are two things.
        unread = application_entries(config)
        apart = [dest for dest in self.shared if dest not in OPTIONS and dest in unread and config.origin(dest).file]
        if apart:
            self.shared = [dest for dest in self.shared if dest not in apart]
            config = self._config()
        not_typed = self.script_keys - self.given
        config = self._fill_script_keys(config)
        names = self._fill_options(config)
        for key in filter(lambda key: hides_a_secret(config.given[key]), config.given):
            self._ask_for_secret(key, config.origin(key))
        errors = errors_in(reading_problems(config)) + self.errors
        if errors:
            raise ConfigError(dict.fromkeys(errors))
        missing = [action.option_strings[0] for action in self.line.required if action.dest not in self.given]
        if missing:
            self.line.parser.error(f"the following arguments are required: {', '.join(missing)}")
        contradiction = self._contradiction(config)
        if contradiction:
            self.line.parser.error(contradiction)
        return self._state(config, names, not_typed)

    def _state(self, config: Config, option_names: list[str], not_typed: set[str]) -> ParseState:
        values = self.values
        scripts = {name: value for name, value in values.items() if name not in option_names and is_data(value)}
        texts = {dest: action.default for dest, action in self.actions.items() if isinstance(action.default, str)}
        texts = {dest: text for dest, text in texts.items() if dest not in self.given}
        converts = [dest for dest, action in self.actions.items() if action.type not in _REPEATABLE_TYPES]
        not_given = [dest for dest in not_typed if dest not in self.given or dest in self.read_bytes.defaults]
        return ParseState(
            config,
            options_as_parsed={name: to_python(values[name]) for name in option_names},
            steering=self.steering,
            as_written={dest: self.as_written.get(dest, texts.get(dest)) for dest in converts},
            scripts_as_parsed=copy.deepcopy(scripts),
            defaults=sorted(not_given),
            resumed=self.read_bytes.expected,
        )

    def _source(self) -> object:
        """The script's own --config may hold several names, or an open file."""
        given: Any = self.values.get(self.config_dest) or {}
        sources = given if isinstance(given, list) else [given]
        names = [one.name if hasattr(one, "read") else one for one in sources]
        return {"extends": names} if len(names) > 1 else names[0]

    def _config(self) -> Config:
        for_script = {key: raw for key, raw in self.line.trailing.items() if self._is_only_the_scripts(spelled(key))}
        typed = read_native({dest: self.values[dest] for dest in self.shared if dest in self.given}, _SCRIPT)
        typed.add(read_native(self.line.flagged, COMMAND_LINE))
        typed.add(
            read_native({key: raw for key, raw in self.line.trailing.items() if key not in for_script}, COMMAND_LINE)
        )
        typed.extra.update({key: (raw, COMMAND_LINE) for key, raw in for_script.items()})
        for problem in typed.problems:  # a file may serve several scripts, but what is typed is meant for this one
            if problem.key in OPTIONS and OPTIONS[problem.key].role == FACT and problem.key not in self.actions:
                self.errors.append(problem.replace(severity=ERROR, details=()))
        source = Loader(typed, read_bytes=self.read_bytes).load(self._source())
        layer = self._defaults(source).add(copy_layer(source))
        layer.account_for(self.script_keys)  # whoever loads the arguments judges the script's own
        return with_layer(source, layer)

    def _defaults(self, source: Config) -> Layer:
        layer = copy_layer(Loader().load({dest: self.values[dest] for dest in self.shared if dest not in self.given}))
        # A default that cannot be read, such as a seed of -1, is the script's way of saying "not given".
        layer.problems = {problem: None for problem in layer.problems if problem.key not in self.actions}
        if source.given.get("profile_dir"):
            layer.remove(["profile"])  # an untyped --profile does not say no
        return layer

    def _is_only_the_scripts(self, key: str) -> bool:
        return key in self.script_keys and key not in self.shared

    def _fill_script_keys(self, config: Config) -> Config:
        """Hand the script its own keys, and return the config with those keys as the script spells them."""
        layer = copy_layer(config)
        extra = layer.extra
        reported = {problem.key for problem in errors_in(config.diagnostics)}
        for key, (raw, origin) in list(extra.items()):
            dest = spelled(key)
            if dest in self.script_keys:
                extra[dest] = extra.pop(key)
                if dest not in (*self.given, self.config_dest) and origin.label != ARGUMENTS and not is_null(raw):
                    self._take(dest, raw, origin)
            elif hides_a_secret(raw):
                warn(printable(f"{origin}: {key} held a secret, which was not saved, so args has no {key}"))
                del extra[key]
            elif key in layer.application_keys:
                self.values.setdefault(key, to_python(raw))
            elif dest not in reported and dest not in SPELLINGS and key not in layer.also_read:
                hint = suggestion(dest, [*self.script_keys, *OPTIONS])
                message = f"{shown(key)} is neither an option nor an argument of this script{hint}"
                self.errors.append(Diagnostic.at(origin, "unknown-keys", ERROR, message, key))
        for dest in self.script_keys.difference(self.shared).intersection(SPELLINGS):
            extra.setdefault(dest, (self.values.get(dest), _SCRIPT))
        return with_layer(config, layer)

    def _take(self, dest: str, raw: object, origin: Origin) -> None:
        """A secret is not saved. The script's default serves, if it has the secret where the saved value lacks it."""
        if not hides_a_secret(raw):
            self._assign(dest, raw, origin)
            return
        defaults = (self.values.get(dest), getattr(self.actions.get(dest), "default", None))
        if to_python(raw) not in [to_python(without_secrets(default, dest)) for default in defaults]:
            self._ask_for_secret(dest, origin)
        elif dest not in self.read_bytes.defaults:
            warn(printable(f"{origin}: the secret that {dest} was given was not saved, so it now has its default"))

    def _ask_for_secret(self, dest: str, origin: Origin) -> None:
        message = f"{dest} held a secret, which was not saved"
        flags = getattr(self.actions.get(dest), "option_strings", None)
        fix = f"give it again, with {flags[-1] if flags else dest + '=VALUE'}"
        self.errors.append(Diagnostic.at(origin, "invalid-value", ERROR, message, dest, fix))

    def _assign(self, dest: str, raw: object, origin: Origin) -> None:
        try:
            value, default = converted(self.actions.get(dest), raw), self.values.get(dest)
            if not (isinstance(default, tuple) and list(default) == value):  # a file cannot say that it was a tuple
                self.values[dest] = value
        except Unreadable as problem:
            self.errors.append(Diagnostic.at(origin.at(raw), "invalid-value", ERROR, f"{dest} {problem.problem}", dest))
        self.given.add(dest)
        self.as_written[dest] = str(raw) if isinstance(raw, str) else to_python(raw)

    def _fill_options(self, config: Config) -> list[str]:
        """Give each option its attribute, and return the names of those that stand for options."""
        launched = launch.under_launch(config, launch.detect(config.distributed_env_vars))
        given = {**config.to_dict(), **{name: getattr(launched, name) for name in _ALWAYS_FILLED}}
        names = [name for name in OPTIONS if name not in self.script_keys]
        self.values.update({name: given.get(name) for name in names})
        for dest in self.shared:
            option, alias = SPELLINGS[dest]
            origin = config.origin(option.name)
            is_derived = option.name == "gradient_accumulation" and "global_batch_size" in config.given
            is_given = origin.label not in (ARGUMENTS, DEFAULT.label) and not (alias and alias.convert)
            if (is_given or is_derived) and not (dest in self.given and dest in application_entries(config)):
                self._assign(
                    dest, in_scripts_terms(given.get(option.name), origin, option, self.actions.get(dest)), origin
                )
        return names + [dest for dest in self.shared if dest not in application_entries(config)]

    def _contradiction(self, config: Config) -> str | None:
        """Typed flags that contradict each other are wrong usage, where in a config they would be a finding."""
        typed = {key: value for key, value in config.given.items() if config.origin(key).label == COMMAND_LINE.label}
        for first, second in _EXCLUSIVE:
            if typed.get(first, False) is not False and typed.get(second, False) is not False:
                return f"{flag_of(first)} and {flag_of(second)} cannot be used together"
        if "gradient_accumulation" in typed and typed.get("global_batch_size") not in (None, config.global_batch_size):
            return "--global-batch-size and --gradient-accumulation disagree; give one of them"
        if typed.get("profile") is False and "profile_dir" in typed:
            return "--profile-dir and --no-profile cannot be used together"
        if "offline_target_ipu_version" in typed and not config.compile_only:
            return "--offline-target-ipu-version needs --compile-only"
        if {"verbose", "log_level"} <= self.steering and self.values["verbose"]:
            if self.values["log_level"] not in (None, "debug"):
                return f"-v and --log-level {self.values['log_level']} cannot be used together"
        return None


def _start_merge(line: CommandLine) -> _Merge:
    actions, values = line.actions, vars(line.args)
    for dest, default in STEERING.items():
        values.setdefault(dest, default)
    config_dest = next((dest for dest, action in actions.items() if "--config" in action.option_strings), "config")
    return _Merge(
        line,
        actions,
        values,
        given=set(line.words),
        as_written={dest: as_typed(actions[dest], words) for dest, words in line.words.items() if dest in actions},
        config_dest=config_dest,
        steering={config_dest, "dry_run", *(dest for dest in STEERING if dest not in actions)},
        script_keys={*actions, *values},
        shared=[dest for dest in values if dest in SPELLINGS and _means_the_option(dest, actions)],
        read_bytes=SavedConfigReader(reading_once(MOST_BYTES + 1)),
    )


def _means_the_option(dest: str, actions: dict[str, argparse.Action]) -> bool:
    """A script's --seed is that option. Its --mode or --version is something else."""
    return SPELLINGS[dest][0].role != META or dest not in actions or dest in ("run_dir", "tuning")
