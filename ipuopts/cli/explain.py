"""Explain an option, a PopART key, a rule or the outcome of a compile. With no name, list them.

ipuopts explain gradient_accumulation
ipuopts explain popart.outlineThreshold
ipuopts explain pipeline-accumulation-too-small
ipuopts explain out-of-memory"""

from __future__ import annotations

import argparse
import sys
import textwrap

from ipuopts.cli import FINE
from ipuopts.compile.levers import every_lever
from ipuopts.compile.results import MEANINGS
from ipuopts.options import OPTIONS, SPELLINGS
from ipuopts.options.maps import POPART
from ipuopts.report.reference import explain_option, explain_rule
from ipuopts.report.text import table
from ipuopts.rules import RULES
from ipuopts.rules.unchecked import NEEDS
from ipuopts.sdk.popart_keys import KEYS
from ipuopts.sources.native import spelled
from ipuopts.wording import shown, suggestion


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", nargs="?", metavar="NAME", help="an option, an alias, a PopART key, a rule or an outcome"
    )


def run(args: argparse.Namespace) -> int:
    name = (args.name or "").strip("[]")
    text = _explained(name) if name else _index()
    if text is None:
        hint = suggestion(name, [*SPELLINGS, *RULES, *NEEDS, *MEANINGS, *KEYS])
        args.parser.error(f"{shown(name)} is no option or rule{hint or '; `ipuopts explain` lists them'}")
    sys.stdout.write(str(text))
    return FINE


def _explained(name: str) -> str | None:
    key = name[len("popart.") :] if name.startswith("popart.") else name
    if name in RULES:
        return explain_rule(RULES[name])
    if name in MEANINGS:
        return _outcome(name)
    if name in NEEDS:
        return f"{name}\n\nA static check cannot find this. It needs {NEEDS[name]}\n"
    if spelled(name) in SPELLINGS:
        option = SPELLINGS[spelled(name)][0]
        return explain_option(option) + (_group("Keys", list(KEYS)) if option.name == "popart" else "")
    return _popart_key(key) if key in KEYS else None


def _outcome(name: str) -> str:
    text = f"{name} (an outcome of `compile` and `diagnose`)\n\n{textwrap.fill(MEANINGS[name], 100)}\n"
    if every_lever(name):
        text += "\nWhat can help, with what costs the least speed first:\n"
        text += table([(str(lever), lever.effect) for lever in every_lever(name)], indent="  ")
        text += "\n`ipuopts diagnose LOG SOURCE` lists only those that suit your job, with values.\n"
    return text


def _popart_key(key: str) -> str:
    kind = POPART.kind_of(key)
    lines = [f"popart.{key}", "", f"Takes: {kind.expected}"]
    if KEYS[key].default is not None:
        lines.append(f"Default: {shown(kind.from_sdk(KEYS[key].default))}")
    lines += [f"Also set by: {option.name}" for option in OPTIONS.values() if f"popart.{key}" in option.replaces]
    return "\n".join(lines) + "\n"


def _group(title: str, names: list[str]) -> str:
    text = textwrap.fill(", ".join(names), 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
    return f"\n{title}\n{text}\n"


def _index() -> str:
    topics: dict[str, list[str]] = {}
    for option in OPTIONS.values():
        topics.setdefault(option.topic, []).append(option.name)
    groups = [_group(topic, names) for topic, names in topics.items()]
    return "".join([*groups, _group("Rules", sorted(RULES)), _group("Outcomes of a compile", list(MEANINGS))]).lstrip()
