"""A flag for each option, added to a script's parser wherever the script has none of its own."""

from __future__ import annotations

import argparse
import re
from typing import Any, Iterator, Sequence

from ipuopts.diagnostics import Origin
from ipuopts.options import OPTIONS, SPELLINGS
from ipuopts.schema.kinds import Bool
from ipuopts.schema.maps import Map
from ipuopts.schema.option import Option
from ipuopts.sources.native import spelled
from ipuopts.sources.yaml_tree import parse_value

COMMAND_LINE = Origin("command line")
LOG_LEVELS = ("debug", "info", "warning", "error")
TYPED = "_ipuopts_typed"
_WITHOUT_FLAG = ("extends", "inference", "version", "application_keys")
_ASSIGNMENT = re.compile(r"[A-Za-z_][\w.-]*=")


class OptionFlag(argparse.Action):
    """Notes what was typed, unread, so that the option's own kind reads it like any other value."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        option, typed = OPTIONS[self.dest], vars(namespace).setdefault(TYPED, {})
        if isinstance(option.kind, Bool):
            typed[self.dest] = option_string != _flag("no_" + self.dest)
        elif isinstance(option.kind, Map):
            key, equals, text = values.partition("=")
            if not equals or not key:
                parser.error(f"{option_string} takes KEY=VALUE, not {values!r}")
            typed[f"{self.dest}.{key}"] = parse_value(text, COMMAND_LINE)
        elif isinstance(values, list) and len(values) != 1:
            typed[self.dest] = [parse_value(text, COMMAND_LINE) for text in values]
        else:
            typed[self.dest] = parse_value(values[0] if isinstance(values, list) else values, COMMAND_LINE)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def parsers_in(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for subparser in dict.fromkeys(action.choices.values()):
                yield from parsers_in(subparser)


def script_actions(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    actions = [action for each in parsers_in(parser) for action in each._actions]
    return [action for action in actions if not isinstance(action, OptionFlag) and action.dest != argparse.SUPPRESS]


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add what is missing, so a second call changes nothing."""
    groups: dict[str, Any] = {}
    dests = {action.dest for each in parsers_in(parser) for action in each._actions}
    dests |= {SPELLINGS[dest][0].name for dest in dests if dest in SPELLINGS and _is_same_option(dest)}

    def add(title: str, dest: str, flags: Sequence[str], note: str | None = None, **details: Any) -> None:
        free = [flag for flag in flags if flag not in parser._option_string_actions]
        if free and dest not in dests and (flags[0] in free or details.get("action") is not OptionFlag):
            if title not in groups:
                groups[title] = parser.add_argument_group(title, note)
            groups[title].add_argument(*free, dest=dest, **details)

    note = "Flags override the config, and so do trailing KEY=VALUE arguments."
    add(
        "ipuopts",
        "config",
        ["--config"],
        note,
        metavar="SOURCE",
        help="a file, FILE:ENTRY, or a preset such as resnet50",
    )
    add("ipuopts", "dry_run", ["--dry-run", "--dryrun"], action="store_true", help="print the config and exit")
    add("ipuopts", "log_level", ["--log-level"], type=str.lower, choices=LOG_LEVELS, help="default: info")
    add("ipuopts", "verbose", ["-v", "--verbose"], action="store_true", help="the same as --log-level debug")
    for option in OPTIONS.values():
        if option.name not in _WITHOUT_FLAG:
            flags = [_flag(option.name), *([_flag("no_" + option.name)] if isinstance(option.kind, Bool) else [])]
            add(option.topic, option.name, flags, action=OptionFlag, default=argparse.SUPPRESS, **_details(option))


def _is_same_option(dest: str) -> bool:
    alias = SPELLINGS[dest][1]
    return alias is None or not (alias.weak or alias.convert)


def _details(option: Option) -> dict[str, Any]:
    kind, doc = option.kind, option.doc.replace("%", "%%")
    if isinstance(kind, Bool):
        return {"nargs": 0, "help": doc}
    if isinstance(kind, Map):
        return {"metavar": "KEY=VALUE", "help": f"{doc} Repeatable."}
    return {"nargs": "*" if kind.is_list else None, "metavar": "VALUE", "help": f"{doc} Takes {kind.expected}."}


def split(parser: argparse.ArgumentParser, argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the arguments for argparse, and the trailing KEY=VALUE ones, which a list flag would swallow."""
    known = {flag: action for each in parsers_in(parser) for flag, action in each._option_string_actions.items()}
    words = [_respelled(word, known) for word in argv]
    end = len(words)
    while end and is_assignment(words[end - 1]):
        end -= 1
    if 0 < end < len(words) and words[end - 1] in known:
        action = known[words[end - 1]]
        if action.nargs in ("*", "+") and not isinstance(action, OptionFlag):
            return words, []  # the script's own list of KEY=VALUE
        end += action.nargs if isinstance(action.nargs, int) else action.nargs is None
    return words[:end], words[end:]


def is_assignment(word: str) -> bool:
    return _ASSIGNMENT.match(word) is not None


def _respelled(word: str, known: dict[str, argparse.Action]) -> str:
    """Take `--replication-factor` and `--micro_batch_size` without listing them in the help."""
    flag, equals, value = word.partition("=")
    if not flag.startswith("--") or flag in known or spelled(flag) not in SPELLINGS:
        return word
    option, alias = SPELLINGS[spelled(flag)]
    is_ours = isinstance(known.get(_flag(option.name)), OptionFlag) and not (alias and alias.convert)
    return _flag(option.name) + equals + value if is_ours else word
