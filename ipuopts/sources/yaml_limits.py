"""Hold YAML to its limits from the parser's events alone, which takes a third of the time of building it."""

from __future__ import annotations

from typing import Any, Iterable

import yaml

from ipuopts.diagnostics import ConfigError, Origin
from ipuopts.options.schema.nodes import NODES

MOST_DEPTH = 64
MOST_WRITTEN = 500_000
MOST_EXPANDED = 3_000_000
MOST_REPEATED = 20_000
TOO_DEEP = f"values are nested deeper than {MOST_DEPTH} levels"
_CHARACTERS_PER_VALUE = 16  # a long text that is aliased many times costs as much as many values


def may_pass_a_limit(text: str) -> bool:
    """Say whether a text needs `enforce_limits`. If not, only its depth remains to be watched."""
    return len(text) > MOST_WRITTEN // 4 or "*" in text  # no character makes more than four events


def repeats_too_much(values: Iterable[object], most: int = MOST_REPEATED) -> bool:
    """Say whether writing these nodes out would repeat more than `most` values, because of aliases."""
    seen: set[int] = set()
    stack, repeated = [value for value in values if isinstance(value, NODES)], 0
    while stack and repeated <= most:
        node = stack.pop()
        size = 1 + len(node) // _CHARACTERS_PER_VALUE if isinstance(node, str) else 1
        identity = hash(node) if isinstance(node, str) and size > 1 else id(node)  # an alias of a text is a copy of it
        repeated += size if identity in seen else 0
        seen.add(identity)
        if isinstance(node, dict):
            stack += [*node, *node.values()]
        elif isinstance(node, list):
            stack += node
    return repeated > most


def enforce_limits(events: Iterable[Any], origin: Origin) -> None:
    """Refuse too many values, too deep a nesting, and aliases that are circular or expand too far."""

    def refusal(message: str, rule: str = "input-too-large") -> ConfigError:
        mark = event.start_mark
        where = origin.replace(line=mark.line + 1, column=mark.column + 1) if origin.file else origin
        return ConfigError.at(where, rule, message)

    anchors: dict[str, tuple[int, int, bool] | None] = {}  # expanded size, height, is a map; None while open
    stack: list[list[Any]] = []  # each open collection: its anchor, the expanded size at its start, and its height
    written = expanded = 0
    previous: Any = None
    for event in events:
        kind = type(event)
        if kind is yaml.ScalarEvent:
            size = 1 + len(event.value) // _CHARACTERS_PER_VALUE
            expanded += size
            if event.anchor:
                anchors[event.anchor] = (size, 0, False)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if len(stack) == MOST_DEPTH:
                raise refusal(TOO_DEEP)
            if event.anchor:
                anchors[event.anchor] = None
            stack.append([event.anchor, expanded, 1])
            expanded += 1
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            anchor, start, height = stack.pop()
            if anchor and anchors[anchor] is None:  # unless a value inside took the name over
                anchors[anchor] = (expanded - start, height, kind is yaml.MappingEndEvent)
            if stack and stack[-1][2] <= height:
                stack[-1][2] = height + 1
        elif kind is yaml.AliasEvent:
            target = anchors.get(event.anchor, (0, 0, False))  # one with no anchor is a fault of syntax
            if target is None:
                raise refusal(f"the alias *{event.anchor} is inside its own anchor", "circular-reference")
            size, height, is_map = target
            expanded += size
            if expanded > MOST_EXPANDED:
                raise refusal(f"aliases expand to more than {MOST_EXPANDED:,} values")
            if len(stack) + height > MOST_DEPTH:
                raise refusal(f"aliases nest values deeper than {MOST_DEPTH} levels")
            is_merged = is_map and getattr(previous, "value", None) == "<<" and not previous.style
            if stack:
                stack[-1][2] = max(stack[-1][2], height + (not is_merged))
        else:
            continue
        previous = event
        written += 1  # a list or a map counts twice, as it costs twice
        if written > MOST_WRITTEN:
            raise refusal(f"the file holds more than {MOST_WRITTEN:,} values")
