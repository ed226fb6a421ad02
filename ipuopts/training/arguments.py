"""A training script's front door: one Namespace from its flags and a config."""

from __future__ import annotations

import argparse
import contextlib
import sys
from typing import Any, Iterator, NoReturn, Sequence

from ipuopts import launch
from ipuopts.config import Config
from ipuopts.diagnostics import DEFAULT, ERROR, ConfigError, Diagnostic, Origin, errors_in
from ipuopts.examine import reading_problems
from ipuopts.loading import Loader
from ipuopts.options import OPTIONS, SPELLINGS
from ipuopts.report.text import render, wants_colour
from ipuopts.schema.kinds import Unreadable
from ipuopts.schema.nodes import is_null
from ipuopts.schema.option import FACT, META
from ipuopts.sources.layer import Layer
from ipuopts.sources.native import ARGUMENTS, read_native, spelled
from ipuopts.sources.yaml_tree import parse_value
from ipuopts.training import flags
from ipuopts.training.parsed import STEERING, ParsedArguments
from ipuopts.training.script_keys import converted
from ipuopts.values import thaw
from ipuopts.wording import shown, suggestion

_ALWAYS_FILLED = ("micro_batch_size", "device_iterations", "gradient_accumulation", "replicas")
_EXCLUSIVE = (
    ("compile_only", "use_ipu_model"),
    ("compile_only", "ipu_id"),
    ("compile_only", "log_cycle_count"),
    ("use_ipu_model", "ipu_id"),
)
_ABOUT_UNKNOWN_KEYS = ("unknown-key-typo", "ambiguous-key", "nested-options", "foreign-value")


def parse_args(parser: argparse.ArgumentParser | None = None, argv: Sequence[str] | None = None) -> argparse.Namespace:
    """Add `--config` and the options' flags to a script's parser, and parse.

    Last wins: the script's defaults, the config, typed flags, trailing KEY=VALUE. An option that nothing gave is
    None, apart from the four batch counts.
    """
    parser = parser or argparse.ArgumentParser()
    flags.add_flags(parser)
    words, assignments = flags.split(parser, sys.argv[1:] if argv is None else argv)
    args = ParsedArguments()
    try:
        with _watching(parser) as (typed, required):
            rest = parser.parse_known_args(words, args)[1]
        if not all(map(flags.is_assignment, rest)):
            parser.error(f"unrecognized arguments: {' '.join(word for word in rest if not flags.is_assignment(word))}")
        _Merge(parser, args, typed).finish(rest + assignments, required)
    except ConfigError as error:
        _stop(parser, args, error.diagnostics)
    return args


@contextlib.contextmanager
def _watching(parser: argparse.ArgumentParser) -> Iterator[tuple[set[str], list[argparse.Action]]]:
    """Note which of the script's flags are typed, and hold back its required ones, which the config may give."""
    typed: set[str] = set()
    required = [action for action in parser._actions if action.required and action.option_strings]
    parsers = list(flags.parsers_in(parser))

    def watch(get_values: Any) -> Any:
        def watched(action: argparse.Action, words: list[str]) -> Any:
            if words or action.option_strings:
                typed.add(action.dest)
            return get_values(action, words)

        return watched

    for each in parsers:
        vars(each)["_get_values"] = watch(each._get_values)
    for action in required:
        action.required = False
    try:
        yield typed, required
    finally:
        for each in parsers:
            del vars(each)["_get_values"]
        for action in required:
            action.required = True


def _stop(parser: argparse.ArgumentParser, args: argparse.Namespace, errors: list[Diagnostic]) -> NoReturn:
    is_finding = getattr(args, "dry_run", False) and any(error.file for error in errors)
    parser.exit(1 if is_finding else 2, render(errors, wants_colour(sys.stderr)))


class _Merge:
    def __init__(self, parser: argparse.ArgumentParser, args: ParsedArguments, typed: set[str]) -> None:
        self.parser, self.args, self.typed = parser, args, typed
        self.flagged: dict[str, Any] = vars(args).pop(flags.TYPED, {})
        self.actions = {action.dest: action for action in flags.script_actions(parser)}
        self.script_keys = {*self.actions, *vars(args)} - {"help"}
        # A script's own --seed is that option. Its own --mode or --version is something else.
        self.shared = [
            dest for dest in vars(args) if dest in SPELLINGS and (SPELLINGS[dest][0].role != META or dest == "run_dir")
        ]
        self.errors: list[Diagnostic] = []

    def finish(self, assignments: list[str], required: list[argparse.Action]) -> None:
        trailing = {
            key: parse_value(text, flags.COMMAND_LINE) for key, _, text in (a.partition("=") for a in assignments)
        }
        self.typed.difference_update(map(spelled, trailing))
        config = self._config(trailing)
        self._fill_script_keys(config)
        self._fill_options(config)
        errors = errors_in(reading_problems(config)) + self.errors
        if errors:
            raise ConfigError(dict.fromkeys(errors))
        missing = [action for action in required if action.dest not in self.typed]
        if missing:
            self.parser.error(
                f"the following arguments are required: {', '.join(a.option_strings[0] for a in missing)}"
            )
        self._refuse_nonsense(config)

    def _config(self, trailing: dict[str, Any]) -> Config:
        values = vars(self.args)
        own = {key: trailing.pop(key) for key in list(trailing) if self._is_only_the_scripts(spelled(key))}
        later = [
            read_native({dest: values[dest] for dest in self.shared if dest in self.typed}, Origin(ARGUMENTS)),
            read_native(self.flagged, flags.COMMAND_LINE),
            read_native(trailing, flags.COMMAND_LINE),
        ]
        typed = Layer()
        for layer in later:
            typed.add(layer)
        typed.extra.update({key: (raw, flags.COMMAND_LINE) for key, raw in own.items()})
        for problem in typed.problems:  # a file may serve several scripts, but what is typed is meant for this one
            if problem.key in OPTIONS and OPTIONS[problem.key].role == FACT and problem.key not in self.actions:
                self.errors.append(problem.replace(severity=ERROR, details=()))
        defaults = read_native(
            {dest: values[dest] for dest in self.shared if dest not in self.typed}, Origin(ARGUMENTS)
        )
        source = Loader(typed).load(values.get("config") or {})
        if source.given.get("profile_dir"):
            defaults.remove(["profile"])  # an untyped --profile does not say no
        layer = defaults.add(source._edit())
        layer.problems = {
            problem: None
            for problem in layer.problems
            if not (problem.rule in _ABOUT_UNKNOWN_KEYS and problem.key in self.script_keys)
        }
        return source._with(layer)

    def _is_only_the_scripts(self, key: str) -> bool:
        return key in self.script_keys and key not in self.shared

    def _fill_script_keys(self, config: Config) -> None:
        extra = config._layer.extra
        reported = {problem.key for problem in errors_in(config.diagnostics)}
        for key, (raw, origin) in list(extra.items()):
            dest = spelled(key)
            if dest in self.script_keys:
                extra[dest] = extra.pop(key)
                if dest not in self.typed and dest not in STEERING and origin.label != ARGUMENTS and not is_null(raw):
                    self._assign(dest, raw, origin)
            elif dest not in reported and dest not in SPELLINGS:
                hint = suggestion(dest, [*self.script_keys, *OPTIONS])
                message = f"{shown(key)} is neither an option nor an argument of this script{hint}"
                self.errors.append(Diagnostic.at(origin, "unknown-keys", ERROR, message, key))
        for dest in self.script_keys - set(self.shared):
            if dest in SPELLINGS:
                extra.setdefault(dest, (getattr(self.args, dest, None), Origin(ARGUMENTS)))

    def _assign(self, dest: str, raw: Any, origin: Origin) -> None:
        try:
            setattr(self.args, dest, converted(self.actions.get(dest), raw))
            self.typed.add(dest)
        except Unreadable as problem:
            self.errors.append(Diagnostic.at(origin.at(raw), "invalid-value", ERROR, f"{dest} {problem.problem}", dest))

    def _fill_options(self, config: Config) -> None:
        launched = launch.under_launch(config, launch.detect(config.distributed_env_vars))
        given = config.to_dict()
        given.update({name: getattr(launched, name) for name in _ALWAYS_FILLED})
        names = {name for name in OPTIONS if name not in self.script_keys}
        vars(self.args).update({name: given.get(name) for name in OPTIONS if name in names})
        for dest in self.shared:
            option, alias = SPELLINGS[dest]
            origin = config.origin(option.name)
            is_derived = option.name == "gradient_accumulation" and "global_batch_size" in config.given
            is_given = origin.label not in (ARGUMENTS, DEFAULT.label) and not (alias and alias.convert)
            if (is_given or is_derived) and not (dest in self.typed and dest in config._layer.extra):
                value = thaw(given[option.name])
                is_single = self.actions.get(dest) and self.actions[dest].nargs is None and isinstance(value, list)
                self._assign(dest, value[0] if is_single and len(value) == 1 else value, origin)
        self.args._remember(
            config, names | {dest for dest in self.shared if dest not in config._layer.extra or dest == "data"}
        )

    def _refuse_nonsense(self, config: Config) -> None:
        typed = {
            key: value for key, value in config.given.items() if config.origin(key).label == flags.COMMAND_LINE.label
        }
        for pair in _EXCLUSIVE:
            if all(typed.get(key, False) is not False for key in pair):
                self.parser.error(f"{pair[0]} and {pair[1]} cannot be used together".replace("_", "-"))
        if (
            "global_batch_size" in typed
            and typed["global_batch_size"] != config.global_batch_size
            and "gradient_accumulation" in typed
        ):
            self.parser.error("global-batch-size and gradient-accumulation disagree; give one of them")
        if typed.get("profile") is False and "profile_dir" in typed:
            self.parser.error("profile-dir and no-profile cannot be used together")
        if "offline_target_ipu_version" in typed and not config.compile_only:
            self.parser.error("offline-target-ipu-version needs --compile-only")
        if {"verbose", "log_level"} <= self.typed and self.actions["log_level"].choices is flags.LOG_LEVELS:
            if self.args.log_level != "debug":
                self.parser.error(f"-v and --log-level {self.args.log_level} cannot be used together")
