"""Run a script's parser, and note what was really typed."""

from __future__ import annotations

import argparse
import contextlib
import re
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

from ipuopts.options import SPELLINGS
from ipuopts.options.names import spelled
from ipuopts.sources.yaml_tree import parse_value
from ipuopts.training import flags

_ASSIGNMENT = re.compile(r"([A-Za-z_][\w-]*)[\w.-]*=")


class CommandLine(NamedTuple):
    """What was typed, as against what the parser filled in."""

    parser: argparse.ArgumentParser
    args: argparse.Namespace
    actions: dict[str, argparse.Action]
    """The script's arguments by dest, with those of the subcommand that was chosen."""
    required: list[argparse.Action]
    """The flags that the script requires. The config may still give them."""
    words: dict[str, list[list[str]]]
    """For each of the script's arguments that was typed, the words of each use."""
    flagged: dict[str, object]
    """The options that were given by our flags."""
    trailing: dict[str, object]
    """The KEY=VALUE arguments."""


def read_command_line(parser: argparse.ArgumentParser, argv: Sequence[str], args: argparse.Namespace) -> CommandLine:
    """Parse into `args`. Wrong usage exits, as it does in argparse."""
    parsers = _with_subcommands(parser)
    known = {flag: action for each in parsers for flag, action in each._option_string_actions.items()}
    required = [action for action in parser._actions if action.required and action.option_strings]
    arguments, assignments = _split([_respelled(word, known) for word in argv], parsers, known)
    with _watching(parsers, required) as (used, words):
        rest = parser.parse_known_args(arguments, args)[1]
    unknown = [word for word in rest if not _ASSIGNMENT.match(word)]
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    held = vars(args)
    flagged = {key[len(flags.TYPED) :]: held.pop(key) for key in list(held) if key.startswith(flags.TYPED)}
    trailing: dict[str, object] = {}
    for key, _, text in (word.partition("=") for word in rest + assignments):
        trailing[key] = parse_value(text, flags.COMMAND_LINE)
        words.pop(spelled(key), None)
    scripts = (action for each in used for action in each._actions if not isinstance(action, flags.Flag))
    actions = {action.dest: action for action in scripts if action.dest not in (argparse.SUPPRESS, "help")}
    return CommandLine(parser, args, actions, required, words, flagged, trailing)


def _respelled(word: str, known: Mapping[str, argparse.Action]) -> str:
    """Take `--replication-factor` and `--micro_batch_size` without listing them in the help."""
    flag, equals, value = word.partition("=")
    is_the_scripts = any(name.startswith(flag) and not isinstance(known[name], flags.Flag) for name in known)
    if not flag.startswith("--") or is_the_scripts or spelled(flag) not in SPELLINGS:
        return word
    option, alias = SPELLINGS[spelled(flag)]
    ours = flags.flag_of(option.name)
    is_ours = isinstance(known.get(ours), flags.Flag) and not (alias and alias.convert)
    return ours + equals + value if is_ours else word


def _split(
    words: list[str], parsers: list[argparse.ArgumentParser], known: Mapping[str, argparse.Action]
) -> tuple[list[str], list[str]]:
    """Set apart the trailing KEY=VALUE arguments of known keys, which a list flag would swallow."""
    actions = [action for each in parsers for action in each._actions]
    keys = {*SPELLINGS, *(action.dest for action in actions)}
    end = len(words)
    while end and _ASSIGNMENT.match(words[end - 1]) and spelled(re.split("[.=]", words[end - 1])[0]) in keys:
        end -= 1
    before = known.get(words[end - 1]) if end else None
    if any(action.nargs == argparse.REMAINDER for action in actions):
        return words, []
    if before is not None and before.nargs in ("*", "+"):
        return (words[:end], words[end:]) if isinstance(before, flags.Flag) else (words, [])
    if before is not None:
        end += before.nargs if isinstance(before.nargs, int) else 1
    return words[:end], words[end:]


@contextlib.contextmanager
def _watching(
    parsers: list[argparse.ArgumentParser], required: list[argparse.Action]
) -> Iterator[tuple[list[argparse.ArgumentParser], dict[str, list[list[str]]]]]:
    """Yield the parsers that get used and the words that get typed, both filled in during the parse.

    argparse has no public way to tell a typed value from a default, or to keep a flag from being abbreviated.
    """
    used = parsers[:1]
    typed: dict[str, list[list[str]]] = {}

    def watch(parser: argparse.ArgumentParser) -> None:
        get_values, get_matches = parser._get_values, parser._get_option_tuples

        def watched(action: argparse.Action, words: list[str]) -> Any:
            if isinstance(action, argparse._SubParsersAction) and words[:1] and words[0] in action.choices:
                used.append(action.choices[words[0]])
            if (words or action.option_strings) and not isinstance(action, flags.Flag):
                typed.setdefault(action.dest, []).append(list(words))
            return get_values(action, words)

        def abbreviated(word: str) -> Any:
            # The script's abbreviations keep working, now and when options are added.
            return [match for match in get_matches(word) if not isinstance(match[0], flags.Flag)]

        vars(parser).update(_get_values=watched, _get_option_tuples=abbreviated)

    for parser in parsers:
        watch(parser)
    for action in required:  # the config may give them
        action.required = False
    try:
        yield used, typed
    finally:
        for parser in parsers:
            del vars(parser)["_get_values"], vars(parser)["_get_option_tuples"]
        for action in required:
            action.required = True


def _with_subcommands(parser: argparse.ArgumentParser) -> list[argparse.ArgumentParser]:
    return [parser, *(each for subparser in flags.subparsers_of(parser) for each in _with_subcommands(subparser))]
