"""Run a script's parser, and note what was really typed."""

from __future__ import annotations

import argparse
import contextlib
import re
from typing import Any, Iterator, Sequence

from ipuopts.options import SPELLINGS
from ipuopts.sources.native import spelled
from ipuopts.sources.yaml_tree import parse_value
from ipuopts.training import flags

_ASSIGNMENT = re.compile(r"([A-Za-z_][\w-]*)[\w.-]*=")


class CommandLine:
    """`words` holds what was typed for each of the script's own arguments, `flagged` and `trailing` the rest."""

    def __init__(self, parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
        self.parser, self.args = parser, args
        self._parsers = _with_subcommands(parser)
        self._flags = {flag: action for each in self._parsers for flag, action in each._option_string_actions.items()}
        self.required = [action for action in parser._actions if action.required and action.option_strings]
        self.words: dict[str, list[list[str]]] = {}
        self.flagged: dict[str, Any] = {}
        self.trailing: dict[str, Any] = {}
        self.actions: dict[str, argparse.Action] = {}

    def parse(self, argv: Sequence[str]) -> None:
        words, assignments = self._split([self._respelled(word) for word in argv])
        used = [self.parser]
        with self._watching(used):
            rest = self.parser.parse_known_args(words, self.args)[1]
        unknown = [word for word in rest if not _ASSIGNMENT.match(word)]
        if unknown:
            self.parser.error(f"unrecognized arguments: {' '.join(unknown)}")
        held = vars(self.args)
        self.flagged = {key[len(flags.TYPED) :]: held.pop(key) for key in list(held) if key.startswith(flags.TYPED)}
        for key, _, text in (word.partition("=") for word in rest + assignments):
            self.trailing[key] = parse_value(text, flags.COMMAND_LINE)
            self.words.pop(spelled(key), None)
        own = (action for each in used for action in each._actions if not isinstance(action, flags.Flag))
        self.actions = {action.dest: action for action in own if action.dest not in (argparse.SUPPRESS, "help")}

    def _respelled(self, word: str) -> str:
        """Take `--replication-factor` and `--micro_batch_size` without listing them in the help."""
        flag, equals, value = word.partition("=")
        is_the_scripts = any(
            known.startswith(flag) and not isinstance(self._flags[known], flags.Flag) for known in self._flags
        )
        if not flag.startswith("--") or is_the_scripts or spelled(flag) not in SPELLINGS:
            return word
        option, alias = SPELLINGS[spelled(flag)]
        ours = flags.flag_of(option.name)
        is_ours = isinstance(self._flags.get(ours), flags.Flag) and not (alias and alias.convert)
        return ours + equals + value if is_ours else word

    def _split(self, words: list[str]) -> tuple[list[str], list[str]]:
        """Set apart the trailing KEY=VALUE arguments of known keys, which a list flag would swallow."""
        actions = [action for each in self._parsers for action in each._actions]
        keys = {*SPELLINGS, *(action.dest for action in actions)}
        end = len(words)
        while end and _ASSIGNMENT.match(words[end - 1]) and spelled(re.split("[.=]", words[end - 1])[0]) in keys:
            end -= 1
        before = self._flags.get(words[end - 1]) if end else None
        if any(action.nargs == argparse.REMAINDER for action in actions):
            return words, []
        if before is not None and before.nargs in ("*", "+"):
            return (words[:end], words[end:]) if isinstance(before, flags.Flag) else (words, [])
        if before is not None:
            end += before.nargs if isinstance(before.nargs, int) else 1
        return words[:end], words[end:]

    @contextlib.contextmanager
    def _watching(self, used: list[argparse.ArgumentParser]) -> Iterator[None]:
        """argparse has no public way to tell a typed value from a default, or to keep a flag from being abbreviated."""

        def watch(parser: argparse.ArgumentParser) -> None:
            get_values, get_matches = parser._get_values, parser._get_option_tuples

            def watched(action: argparse.Action, words: list[str]) -> Any:
                if isinstance(action, argparse._SubParsersAction) and words[:1] and words[0] in action.choices:
                    used.append(action.choices[words[0]])
                if (words or action.option_strings) and not isinstance(action, flags.Flag):
                    self.words.setdefault(action.dest, []).append(list(words))
                return get_values(action, words)

            def abbreviated(word: str) -> Any:
                # The script's abbreviations keep working, now and when options are added.
                return [match for match in get_matches(word) if not isinstance(match[0], flags.Flag)]

            vars(parser).update(_get_values=watched, _get_option_tuples=abbreviated)

        for parser in self._parsers:
            watch(parser)
        for action in self.required:  # the config may give them
            action.required = False
        try:
            yield
        finally:
            for parser in self._parsers:
                del vars(parser)["_get_values"], vars(parser)["_get_option_tuples"]
            for action in self.required:
                action.required = True


def _with_subcommands(parser: argparse.ArgumentParser) -> list[argparse.ArgumentParser]:
    return [parser, *(each for subparser in flags.subparsers_of(parser) for each in _with_subcommands(subparser))]
