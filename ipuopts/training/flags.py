"""A flag for each option, added to a script's parser wherever the script has none of its own."""

from __future__ import annotations

import argparse
from typing import Any, Sequence

from ipuopts.diagnostics import Origin
from ipuopts.options import OPTIONS, SPELLINGS
from ipuopts.options.schema.kinds import Bool
from ipuopts.options.schema.maps import Map
from ipuopts.options.schema.option import Option
from ipuopts.sources.yaml_tree import parse_value

COMMAND_LINE = Origin("command line")
# A subcommand parses into a namespace of its own, so what was typed travels in attributes with this prefix.
TYPED = "_ipuopts "
# These steer one invocation, and are no part of the config. With their defaults:
STEERING = {"config": None, "dry_run": False, "log_level": None, "verbose": False}
_ABOUT = (
    "Each IPU option has a flag, such as --replicas, --micro-batch-size, --global-batch-size and --run-dir. "
    "Flags override the config, and so do trailing KEY=VALUE arguments."
)
_WITHOUT_FLAG = ("extends", "inference", "version", "application_keys")


class Flag(argparse.Action):
    """One of ours that steers the invocation."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        setattr(namespace, self.dest, True if self.nargs == 0 else values)


class OptionFlag(Flag):
    """Notes what was typed, unread, so that the option's own kind reads it like any other value."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        key, kind = self.dest, OPTIONS[self.dest].kind
        if isinstance(kind, Bool):
            value: object = option_string != flag_of("no_" + key)
        elif isinstance(kind, Map):
            entry, equals, text = values.partition("=")
            if not equals or not entry:
                parser.error(f"{option_string} takes KEY=VALUE, not {values!r}")
            key, value = f"{key}.{entry}", parse_value(text, COMMAND_LINE)
        else:
            items = [parse_value(text, COMMAND_LINE) for text in (values if kind.is_list else [values])]
            value = items[0] if len(items) == 1 else items
        setattr(namespace, TYPED + key, value)


class _HelpOnAll(Flag):
    """Prints the help with the options' flags, which `--help` leaves out."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        ours = [action for action in parser._actions if isinstance(action, OptionFlag)]
        for action in ours:
            action.help = _help(OPTIONS[action.dest])
        parser.print_help()
        for action in ours:
            action.help = argparse.SUPPRESS
        parser.exit()


def flag_of(name: str) -> str:
    """Return an option's flag, such as `--micro-batch-size`."""
    return "--" + name.replace("_", "-")


def subparsers_of(parser: argparse.ArgumentParser) -> list[argparse.ArgumentParser]:
    """Return the parser of each subcommand once, whatever aliases it has."""
    groups = [action.choices for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    return list(dict.fromkeys(subparser for group in groups for subparser in group.values()))


def add_flags(parser: argparse.ArgumentParser, inherited: Sequence[argparse.Action] = ()) -> None:
    """Add what is missing, to subcommands too. A second call changes nothing."""
    scripts = [*inherited, *(action for action in parser._actions if not isinstance(action, Flag))]
    taken = {flag for action in scripts for flag in action.option_strings}
    dests = {action.dest for action in scripts}
    dests |= {SPELLINGS[dest][0].name for dest in dests if dest in SPELLINGS and _is_same_option(dest)}
    groups: dict[str, argparse._ArgumentGroup] = {}
    if parser.usage is None:  # a hundred flags would bury every usage error
        usage = parser.format_usage().partition(": ")[2].rstrip().replace("%", "%%")
        parser.usage = f"{usage}\n       [ipuopts flags] [KEY=VALUE ...]"

    def add(title: str, dest: str, flags: Sequence[str], action: type = Flag, **details: Any) -> None:
        free = [flag for flag in flags if flag not in taken and flag not in parser._option_string_actions]
        # Beside the script's own flag for an option, only the missing polarity is added.
        if dest in dests or flags[0] in taken:
            free = [flag for flag in free if flag.startswith("--no-")]
        if free:
            if title not in groups:
                groups[title] = parser.add_argument_group(title, None if groups else _ABOUT)
            details = {"type": str, "default": argparse.SUPPRESS, **details}
            groups[title].add_argument(*free, dest=dest, action=action, **details)

    add("ipuopts", "config", ["--config"], metavar="SOURCE", help="a file, FILE:ENTRY, or a preset such as resnet50")
    add("ipuopts", "dry_run", ["--dry-run", "--dryrun"], nargs=0, help="print the config and exit")
    levels = ("debug", "info", "warning", "error")
    add("ipuopts", "log_level", ["--log-level"], type=str.lower, choices=levels, help="default: info")
    add("ipuopts", "verbose", ["--verbose", "-v"], nargs=0, help="the same as --log-level debug")
    add("ipuopts", "help_all", ["--help-all"], _HelpOnAll, nargs=0, help="show this help with the flag of every option")
    for option in OPTIONS.values():
        if option.name not in _WITHOUT_FLAG:
            flags = [flag_of(option.name)]
            if isinstance(option.kind, Bool):
                flags.append(flag_of("no_" + option.name))
            add(option.topic, option.name, flags, OptionFlag, help=argparse.SUPPRESS, **_details(option))
    for subparser in subparsers_of(parser):
        add_flags(subparser, scripts)


def _is_same_option(dest: str) -> bool:
    alias = SPELLINGS[dest][1]
    return alias is None or not (alias.weak or alias.convert)


def _details(option: Option) -> dict[str, Any]:
    if isinstance(option.kind, Bool):
        return {"nargs": 0}
    if isinstance(option.kind, Map):
        return {"metavar": "KEY=VALUE"}
    return {"nargs": "*" if option.kind.is_list else None, "metavar": "VALUE"}


def _help(option: Option) -> str:
    kind, doc = option.kind, option.doc.replace("%", "%%")
    if isinstance(kind, Bool):
        return doc
    return f"{doc} Repeatable." if isinstance(kind, Map) else f"{doc} Takes {kind.expected}."
