"""Explain an option, a PopART key or a rule. With no name, list them.

ipuopts explain gradient_accumulation
ipuopts explain popart.outlineThreshold
ipuopts explain pipeline-accumulation-too-small"""

from __future__ import annotations

import argparse
import sys
import textwrap

from ipuopts.checker.rules import every_rule
from ipuopts.checker.rules.unchecked import NEEDS
from ipuopts.options import OPTIONS, SPELLINGS
from ipuopts.options.maps import POPART
from ipuopts.report.reference import explain_option, explain_rule
from ipuopts.sdk.popart_keys import KEYS
from ipuopts.sources.native import spelled
from ipuopts.wording import shown, suggestion


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="an option, an alias, a PopART key or a rule")


def run(args: argparse.Namespace) -> int:
    name = (args.name or "").strip("[]")
    text = _explained(name) if name else _index()
    if text is None:
        hint = suggestion(name, [*SPELLINGS, *every_rule(), *NEEDS, *KEYS])
        args.parser.error(f"{shown(name)} is no option or rule{hint or '; `ipuopts explain` lists them'}")
    sys.stdout.write(str(text))
    return 0


def _explained(name: str) -> str | None:
    key = name[len("popart.") :] if name.startswith("popart.") else name
    if name in every_rule():
        return explain_rule(every_rule()[name])
    if name in NEEDS:
        return f"{name}\n\nA static check cannot find this. It needs {NEEDS[name]}\n"
    if spelled(name) in SPELLINGS:
        option = SPELLINGS[spelled(name)][0]
        return explain_option(option) + (_group("Keys", list(KEYS)) if option.name == "popart" else "")
    return _popart_key(key) if key in KEYS else None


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
    return "".join([*groups, _group("Rules", sorted(every_rule()))]).lstrip()
