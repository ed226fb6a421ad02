"""Explanations of options and rules, and the JSON Schema, all derived from their declarations."""

from __future__ import annotations

import textwrap
from typing import Any, Mapping

from ipuopts.checker.rules.rule import BY_HAND, CONFIG, Rule
from ipuopts.diagnostics import Origin
from ipuopts.options import OPTIONS
from ipuopts.options.meta import IN_SECTION
from ipuopts.options.schema.option import FACT, KEPT, META, Option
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


def json_schema() -> dict[str, Any]:
    """Unknown keys belong to the application, so the schema allows them."""

    def described(option: Option) -> dict[str, Any]:
        schema = {"$ref": "#/definitions/section"} if option.name == "inference" else option.kind.schema()
        if option.name in ("application_keys", "data"):
            schema = {}
        default = {} if option.default in (None, ()) else {"default": option.default}
        return {"description": option.doc, "anyOf": [schema, {"type": "null"}], **default}

    properties = {name: described(option) for name, option in OPTIONS.items()}
    for option in OPTIONS.values():
        for alias in option.aliases:
            if not alias.convert and not alias.weak:
                properties[alias.name] = {
                    **properties[option.name],
                    "description": f"Another spelling of {option.name}.",
                }
    section = {
        name: {"$ref": f"#/properties/{name}"}
        for name in properties
        if name not in OPTIONS or OPTIONS[name].role != META or name in IN_SECTION
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "ipuopts config",
        "description": "One config, or a map of named entries.",
        "type": "object",
        "properties": properties,
        "if": {"propertyNames": {"not": {"enum": list(properties)}}, "additionalProperties": {"type": "object"}},
        "then": {"additionalProperties": {"$ref": "#/definitions/entry"}},
        "definitions": {
            "section": {"type": "object", "properties": section},
            "entry": {"type": "object", "properties": {name: {"$ref": f"#/properties/{name}"} for name in properties}},
        },
    }
