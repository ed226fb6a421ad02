"""Explanations of options and rules, derived from their declarations."""

from __future__ import annotations

import textwrap
from typing import Mapping

from ipuopts.diagnostics import Origin
from ipuopts.options.schema.option import FACT, KEPT, Option
from ipuopts.rules.rule import BY_HAND, CONFIG, Rule
from ipuopts.sources.yaml_tree import parse_value
from ipuopts.wording import listed, shown


def _paragraph(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), 100)


def option_facts(option: Option) -> dict[str, str]:
    """Return what an option takes, its default and its other spellings, each under a heading."""
    facts = {"Takes": option.kind.expected}
    if option.default not in (None, ()):
        facts["Default"] = shown(option.default)
    if option.aliases:
        facts["Also spelled"] = listed(alias.name for alias in option.aliases)
    if option.scope != KEPT:
        facts["Inference"] = "drops it, unless the config has mode: inference or gives it under inference"
    return facts


def explain_option(option: Option) -> str:
    """Return what `explain` prints for an option."""
    facts = option_facts(option)
    if option.sets:
        facts["Sets"] = option.sets.lstrip("_")
    if option.role == FACT:
        facts["Role"] = "a fact: it changes no poptorch.Options"
    lines = [f"{name}: {value}" for name, value in facts.items()]
    return "\n".join([f"{option.name} ({option.topic})", "", _paragraph(option.doc), "", *lines]) + "\n"


def example_lines(rule: Rule, passing: bool) -> list[str]:
    """Return the lines of a rule's failing or passing example: YAML, or setter calls."""
    if rule.form != CONFIG:
        return (rule.good if passing else rule.bad).split("; ")
    lines = {}
    for text in (rule.bad, rule.good) if passing else (rule.bad,):
        flow = "{" + text + "}"
        keys = list(parse_value(flow, Origin("example")))
        ends = [key.column - 3 for key in keys[1:]] + [len(flow) - 1]
        lines.update({str(key): flow[key.column - 1 : end] for key, end in zip(keys, ends)})
    return [line for line in lines.values() if not line.endswith(": null")]


def example_environment(rule: Rule, passing: bool) -> Mapping[str, str]:
    """A passing example that changes no key passes by unsetting the variables."""
    return {} if passing and not rule.good else rule.environment or {}


def explain_rule(rule: Rule) -> str:
    """Return what `explain` prints for a rule: its reason, a failing and a passing example, and its source."""
    lines = [f"{rule.id} ({rule.severity}{f', in {rule.mode} mode' if rule.mode else ''})", "", _paragraph(rule.doc)]
    indent = "    opts." if rule.form == BY_HAND else "    "
    for title, passing in (("Reported", False), ("Passes", True)):
        variables = " ".join(f"{name}={value}" for name, value in example_environment(rule, passing).items())
        lines += ["", f"{title}{f', with {variables}' if variables else ''}:"]
        lines += [indent + line for line in example_lines(rule, passing)]
    if rule.source:
        lines += ["", f"Source: graphcore/{rule.source} (SDK 3.4)"]
    return "\n".join(lines) + "\n"
